"""Writes a trained model as an ordinary one, which needs neither PEFT nor aitai.

A classifier on an encoder becomes one for sequence classification. One on a chat model stays a
chat model, with the same answers and probabilities. It gains a last layer whose queries and keys
are zero, so that its attention is the mean over the tokens, and whose values are the head. Each
label becomes a token, and no other token can be chosen.
"""

import copy
import json
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import tokenizers
import torch
import transformers
from tokenizers import Regex, normalizers

from aitai import ConfigError
from aitai_local.model import models
from aitai_table.fit.bodies import frame
from aitai_table.fit.classifier import Classifier
from aitai_table.fit.writer import Writer

GAIN = 2.0**15
"""It drowns what the last layer is given, and still fits in half precision."""
ANCHOR = 32.0
"""The state's length, times this, fills the rest of the last state. The final norm divides by it.

llama.cpp adds up a text's values in half precision, so a much larger one would overflow.
"""
NEVER = -100.0
SHRINK = 2.0**-8
"""An encoder's last state is scaled by this, to where tanh is a straight line."""
SHIFT = 32.0
"""Or it is raised by this, to where ReLU and GELU are."""

Cut = tuple[int, int] | None
"""The characters that are kept of a long text's start and of its end."""


def write_merged(learner: Classifier | Writer, out: Path, cut: Cut) -> None:
    """The model tidies, cuts and escapes a text by itself, as `aitai predict` does."""
    if isinstance(learner, Classifier) and learner.model.is_encoder:
        _write_encoder(learner, out)
        _write_encoder_tokenizer(learner.model, out, cut)
    else:
        _write_chat_model(learner, out, cut)


@torch.no_grad()
def _write_encoder(classifier: Classifier, out: Path) -> None:
    """The layer that each architecture has between its state and its head is made to do nothing."""
    model, head = classifier.model, classifier.head.folded()
    config = copy.deepcopy(model.network.config)
    config.id2label = dict(enumerate(classifier.labels))
    config.label2id = {label: number for number, label in enumerate(classifier.labels)}
    config.problem_type = "single_label_classification"
    network: Any = transformers.AutoModelForSequenceClassification.from_config(config)
    body, weight, bias = network.base_model, head[:, :-1], head[:, -1]
    body.load_state_dict(body.state_dict() | model.network.state_dict())
    *_, between, last = (each for each in network.modules() if isinstance(each, torch.nn.Linear))
    between.weight.copy_(torch.eye(len(between.weight)))
    between.bias.zero_()
    if config.model_type in ("distilbert", "electra"):
        between.bias.fill_(SHIFT)
        bias = bias - SHIFT * weight.sum(1)
    else:
        # It is the last norm that shrinks, since llama.cpp drops BERT's pooler.
        *_, norm = (each for each in body.modules() if isinstance(each, torch.nn.LayerNorm))
        for each in norm.parameters():
            each.mul_(SHRINK)
        weight = weight / SHRINK
    last.load_state_dict({"weight": weight, "bias": bias})
    network.save_pretrained(out)


def _write_encoder_tokenizer(model: models.Model, out: Path, cut: Cut) -> None:
    ends = r"[\s\x1c-\x1f]*[\x00\x{200b}]*[\s\x1c-\x1f]*"
    rules = {r"\r\n?": "\n", r"\x{a0}": " ", rf"\A{ends}": "", rf"(?=[\s\S]){ends}\z": ""}
    if cut:
        rules |= {rf"(?m)\A.{{{cut[0]}}}\K.+(?=.{{{cut[1]}}}\z)": " ", r"\s+\z": ""}
    steps = [normalizers.Replace(Regex(pattern), text) for pattern, text in rules.items()]
    kept = {
        key: getattr(model.tokenizer, key) for key in ("split_special_tokens", "model_input_names")
    }
    kept |= model.tokenizer.special_tokens_map
    _write_tokenizer(_core(model, steps), out, model_max_length=model.context, **kept)


def _core(model: models.Model, steps: Sequence[Any] = ()) -> Any:
    """A copy of the model's tokenizer, which first composes accents and takes these steps."""
    core = tokenizers.Tokenizer.from_str(model.tokenizer.backend_tokenizer.to_str())
    own = [core.normalizer] if core.normalizer is not None else []
    core.normalizer = normalizers.Sequence([normalizers.NFC(), *steps, *own])
    core.no_truncation()
    core.no_padding()
    return core


def _write_tokenizer(core: Any, out: Path, **settings: Any) -> None:
    """Under the general class, since a model's own would build its normalizer afresh."""
    transformers.PreTrainedTokenizerFast(tokenizer_object=core, **settings).save_pretrained(out)
    path = out / "tokenizer_config.json"
    # Every version of transformers knows this name.
    named = json.loads(path.read_bytes()) | {"tokenizer_class": "PreTrainedTokenizerFast"}
    path.write_text(json.dumps(named, indent=2), "utf-8")


def _write_chat_model(learner: Classifier | Writer, out: Path, cut: Cut) -> None:
    model, network = learner.model, learner.model.network
    table = json.loads(_core(model).to_str())
    # Programs drop special tokens from a reply, and `aitai predict` drops only the stop.
    for each in table["added_tokens"]:
        each["special"] = each["id"] in model.stops
    end = model.tokenizer.convert_ids_to_tokens(model.end)
    wording = {"eos_token": end, "pad_token": end, "chat_template": _template(learner, cut)}
    settings: dict[str, Any] = {"eos_token_id": sorted(model.stops), "pad_token_id": model.end}
    if isinstance(learner, Classifier):
        numbers = _add_tokens(table, learner.labels)
        _add_head(network, learner, numbers)
        # The other tokens are at -NEVER for a text so odd that its state's length is below zero.
        bias = [[[number], -10 * NEVER] for number in numbers]
        bias += [[[number, model.end], -100 * NEVER] for number in numbers]
        settings |= {"max_new_tokens": 1, "sequence_bias": bias}
    else:
        settings |= {"max_new_tokens": learner.tokens}
        wording |= {"model_max_length": learner.prompt_tokens, "truncation_side": "left"}
    _write_tokenizer(tokenizers.Tokenizer.from_str(json.dumps(table)), out, **wording)
    # A pipeline samples unless it is told not to.
    network.generation_config = transformers.GenerationConfig(do_sample=False, **settings)
    network.save_pretrained(out)


def _template(learner: Classifier | Writer, cut: Cut) -> str:
    """It puts the last message where the learner puts a text."""

    def quoted(text: str) -> str:
        return json.dumps(text, ensure_ascii=False)

    def replacing(pairs: Mapping[str, str]) -> str:
        return "".join(f".replace({quoted(a)}, {quoted(b)})" for a, b in pairs.items())

    tidy = replacing({"\r\n": "\n", "\r": "\n", "\xa0": " "})
    # llama.cpp strips bytes, not characters, so a space of no width is one byte while it goes.
    bare = "text.replace('\u200b', '\x7f').strip('\x7f').replace('\x7f', '\u200b').strip()"
    steps = [f"messages[-1]['content']{tidy}.strip()", f"{bare} if '\u200b' in text else text"]
    if cut:
        kept = f"(text[:{cut[0]}] + ' ' + text[(text | length) - {cut[1]} :]).rstrip()"
        steps.append(f"{kept} if (text | length) > {sum(cut)} else text")
    steps += [f"text{replacing({token: spelling})}" for token, spelling in learner.escapes.items()]
    before, after = learner.frame if isinstance(learner, Writer) else frame(learner.model)
    program = "".join(f"{{% set text = {each} %}}" for each in steps)
    return f"{program}{{{{ {quoted(before)} + text + {quoted(after)} }}}}"


def _add_tokens(table: dict[str, Any], labels: Sequence[str]) -> list[int]:
    """Each label's token. A new one has no merge that makes it, so texts are split as before."""
    if table["model"]["type"] != "BPE":
        raise ConfigError("Only a classifier whose base model has a BPE tokenizer can be merged.")
    spelled, vocabulary = list(labels), table["model"]["vocab"]
    if "ByteLevel" in json.dumps(table["decoder"]):
        as_bytes = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
        spelled = [as_bytes.pre_tokenize_str(label)[0][0] for label in labels]
    # Left outside the vocabulary, the special tokens would be numbered after the labels.
    vocabulary |= {each["content"]: each["id"] for each in table["added_tokens"]}
    return [vocabulary.setdefault(each, max(vocabulary.values()) + 1) for each in spelled]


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
