"""Real architectures with a few thousand random weights, and a tokenizer to match."""

import string

import tokenizers
import torch
import transformers

from aitai import create_plugin
from aitai_families import reference

TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n"
    # Like Qwen3's, this template drops the thinking of earlier turns.
    "{{ m.content.split('</think>')[-1] }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


def make_tokenizer():
    core = tokenizers.Tokenizer(tokenizers.models.BPE())
    core.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    core.decoder = tokenizers.decoders.ByteLevel()
    families = [create_plugin("task_family", name) for name in ("triage", "multi-hop")]
    texts = [each.task(0, "small").files["train.jsonl"] for each in families]
    texts += [reference.JOB, reference.TASKSET, " yes no"] * 20
    trainer = tokenizers.trainers.BpeTrainer(
        vocab_size=700,
        special_tokens=["<|endoftext|>", "<|im_start|>", "<|im_end|>"],
        initial_alphabet=tokenizers.pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    core.train_from_iterator(texts, trainer)
    core.add_tokens(["<tool_call>", "</tool_call>"])
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=core,
        eos_token="<|im_end|>",
        pad_token="<|endoftext|>",
        chat_template=TEMPLATE,
    )


def make_encoder(folder, kind="bert"):
    """An encoder that reads about 48 tokens, and knows the words of the tests' tickets."""
    letters = [*string.ascii_lowercase, *string.digits]
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "bill", "app", "parcel", "login"]
    words += [*letters, *(f"##{each}" for each in letters)]
    sizes = {"hidden_size": 32, "intermediate_size": 64, "max_position_embeddings": 48}
    sizes |= {"num_hidden_layers": 2, "num_attention_heads": 4, "initializer_range": 0.15}
    sizes |= {"hidden_dim": 64} if kind == "distilbert" else {}
    torch.manual_seed(0)
    if kind in ("roberta", "mpnet"):
        # Their padding is token 1, as in the real ones.
        words[:2] = words[1::-1]
        sizes["pad_token_id"] = 1
    transformers.BertTokenizer({word: n for n, word in enumerate(words)}).save_pretrained(folder)
    config = transformers.AutoConfig.for_model(kind, vocab_size=len(words), **sizes)
    transformers.AutoModel.from_config(config).save_pretrained(folder)
    return str(folder)


def make_models(folder):
    tokenizer = make_tokenizer()
    # As in real models, the output layer is wider than the tokenizer.
    common = {"vocab_size": len(tokenizer) + 2, "eos_token_id": 2, "bos_token_id": 1}
    common["initializer_range"] = 0.15
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "head_dim": 8}
    sizes |= {"num_attention_heads": 4, "num_key_value_heads": 2, "max_position_embeddings": 8192}
    configs = {
        "llama": transformers.LlamaConfig(**common, **sizes),
        "qwen3": transformers.Qwen3Config(**common, **sizes, tie_word_embeddings=True),
        "deep": transformers.LlamaConfig(**common, **sizes | {"num_hidden_layers": 6}),
        "gpt2": transformers.GPT2Config(**common, n_embd=32, n_layer=2, n_head=4),
    }
    for name, config in configs.items():
        torch.manual_seed(0)
        transformers.AutoModelForCausalLM.from_config(config).save_pretrained(folder / name)
        tokenizer.save_pretrained(folder / name)
    # As real models are published, so that our own kernels run it. Qwen2 has biases.
    half = transformers.AutoModelForCausalLM.from_config(
        transformers.Qwen2Config(**common, **sizes | {"head_dim": 16})
    )
    for name, weight in half.named_parameters():
        if name.endswith("bias"):
            torch.nn.init.normal_(weight, std=0.1)
    half.bfloat16().save_pretrained(folder / "16-bit")
    tokenizer.save_pretrained(folder / "16-bit")
    return {name: str(folder / name) for name in [*configs, "16-bit"]}
