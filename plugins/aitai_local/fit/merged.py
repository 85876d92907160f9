"""Writes a trained model as an ordinary one, which needs neither PEFT nor aitai.

A classifier on an encoder becomes a BERT for sequence classification. One on a chat model stays a
chat model, with the same answers and probabilities. It gains a last layer whose queries and keys
are zero, so that its attention is the mean over the tokens, and whose values are the head. Each
label becomes a token, and no other token can be chosen.
"""

import copy
import json
import math
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import peft
import tokenizers
import torch
import transformers

from aitai import ConfigError
from aitai_local import models
from aitai_local.fit.bodies import frame
from aitai_local.fit.classifier import Classifier
from aitai_local.fit.writer import Writer
from aitai_local.verify import verify

GAIN = 2.0**15
"""It drowns what the last layer is given, and still fits in half precision."""
ANCHOR = 32.0
"""The state's length, times this, fills the rest of the last state. The final norm divides by it.

llama.cpp adds up a text's values in half precision, so a much larger one would overflow.
"""
NEVER = -100.0
SHRINK = 2.0**-8
"""An encoder's last state is scaled by this, to where tanh is a straight line."""


def merge_adapter(adapter: Path, out: Path) -> None:
    """The adapter's base model with the adapter added in, and its own chat template."""
    verify(adapter)
    model = models.load(
        peft.PeftConfig.from_pretrained(str(adapter)).base_model_name_or_path, "cpu"
    )
    with warnings.catch_warnings(action="ignore"):
        peft.PeftModel.from_pretrained(model.network, adapter).merge_and_unload().save_pretrained(
            out
        )
    model.tokenizer.save_pretrained(out)


def write_merged(learner: Classifier | Writer, out: Path, tokens: int) -> None:
    if isinstance(learner, Classifier) and learner.model.is_encoder:
        _write_bert(learner, out)
    else:
        _write_chat_model(learner, out, tokens)


@torch.no_grad()
def _write_bert(classifier: Classifier, out: Path) -> None:
    """BERT's pooler is made to do nothing: the head has no need of it, and llama.cpp drops it."""
    model, head = classifier.model, classifier.head.folded()
    config = copy.deepcopy(model.network.config)
    config.id2label = dict(enumerate(classifier.labels))
    config.label2id = {label: number for number, label in enumerate(classifier.labels)}
    config.problem_type = "single_label_classification"
    network: Any = transformers.BertForSequenceClassification(config)
    pooler = {"pooler.dense.weight": torch.eye(config.hidden_size)}
    pooler["pooler.dense.bias"] = torch.zeros(config.hidden_size)
    network.bert.load_state_dict(model.network.state_dict() | pooler)
    for each in network.bert.encoder.layer[-1].output.LayerNorm.parameters():
        each.mul_(SHRINK)
    network.classifier.load_state_dict({"weight": head[:, :-1] / SHRINK, "bias": head[:, -1]})
    network.save_pretrained(out)
    model.tokenizer.model_max_length = model.context
    model.tokenizer.save_pretrained(out)


def _write_chat_model(learner: Classifier | Writer, out: Path, tokens: int) -> None:
    """Its chat template puts the last message where the learner puts a text."""
    network, tokenizer = learner.model.network, learner.model.tokenizer
    around = learner.frame if isinstance(learner, Writer) else frame(learner.model)
    before, after = (json.dumps(each, ensure_ascii=False) for each in around)
    tokenizer.chat_template = f"{{{{ {before} + (messages[-1]['content'] | trim) + {after} }}}}"
    tokenizer.save_pretrained(out)
    settings = {"eos_token_id": sorted(learner.model.stops), "max_new_tokens": tokens}
    if isinstance(learner, Classifier):
        numbers = _add_tokens(out / "tokenizer.json", learner.labels)
        _add_head(network, learner, numbers)
        stop = [[[number, learner.model.end], -10 * NEVER] for number in numbers]
        settings |= {"max_new_tokens": 1, "sequence_bias": stop}
    network.generation_config = transformers.GenerationConfig(
        pad_token_id=learner.model.end, **settings
    )
    network.save_pretrained(out)


def _add_tokens(path: Path, labels: Sequence[str]) -> list[int]:
    """Each label's token. A new one has no merge that makes it, so texts are split as before."""
    table = json.loads(path.read_bytes())
    if table["model"]["type"] != "BPE":
        raise ConfigError("Only a classifier whose base model has a BPE tokenizer can be merged.")
    spelled, vocabulary = list(labels), table["model"]["vocab"]
    if "ByteLevel" in json.dumps(table["decoder"]):
        as_bytes = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
        spelled = [as_bytes.pre_tokenize_str(label)[0][0] for label in labels]
    # Left outside the vocabulary, the special tokens would be numbered after the labels.
    vocabulary |= {each["content"]: each["id"] for each in table["added_tokens"]}
    numbers = [vocabulary.setdefault(each, max(vocabulary.values()) + 1) for each in spelled]
    path.write_text(json.dumps(table, ensure_ascii=False), "utf-8")
    return numbers


@torch.no_grad()
def _add_head(network: Any, classifier: Classifier, numbers: Sequence[int]) -> None:
    body, config, count = network.model, network.config, len(numbers)
    layer = copy.deepcopy(body.layers[-1])
    attention, width = layer.self_attn, config.hidden_size
    if count >= (room := min(attention.v_proj.out_features, width)):
        raise ConfigError(
            f"A merged {classifier.model.name} has room for {room - 1} labels, and this model has "
            f"{count}. Use `aitai predict` or its predict.py, or train a larger --model."
        )
    for weight in layer.parameters():
        weight.zero_()
    layer.input_layernorm.weight.fill_(1)
    values = torch.cat([classifier.head.folded(), ANCHOR * classifier.head.direction[None]])
    attention.v_proj.weight[: count + 1] = values
    for row in range(count + 1):
        # Of the query heads that share a value head, the first passes it on.
        head, place = divmod(row, attention.head_dim)
        column = head * attention.num_key_value_groups * attention.head_dim + place
        attention.o_proj.weight[row if row < count else slice(count, None), column] = GAIN
    body.layers.append(layer)
    body.norm.weight.fill_(1)

    size = max(config.vocab_size, max(numbers) + 1)
    embeddings = torch.nn.functional.pad(
        body.embed_tokens.weight, (0, 0, 0, size - config.vocab_size)
    )
    output = torch.zeros_like(embeddings)
    output[:, count] = NEVER
    output[numbers] = ANCHOR * math.sqrt(1 - count / width) * torch.eye(count, width)
    body.embed_tokens.weight = torch.nn.Parameter(embeddings)
    network.lm_head.weight = torch.nn.Parameter(output)
    config.vocab_size, config.tie_word_embeddings = size, False
    if getattr(config, "layer_types", None):
        config.layer_types = config.layer_types[:1] * len(body.layers)
    config.num_hidden_layers = len(body.layers)
