"""Which model to train, and what can be known of it without PyTorch."""

import functools
import json
import re
import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import attrs

from aitai import ConfigError
from aitai_table.reading.read import Row
from aitai_table.wording import Wording

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
FULL_MODEL = "Qwen/Qwen3-0.6B"
ENCODER = "sentence-transformers/all-MiniLM-L12-v2"
MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
ENCODER_TYPES = ("bert", "roberta", "xlm-roberta", "camembert", "mpnet", "distilbert", "electra")
TOKENIZER_FILES = ("tokenizer.json", "vocab.txt", "vocab.json", "*.model")
ENCODER_TOKENS, SAMPLE_ROWS = 512, 2000
MOST_UNREAD, MOST_FOREIGN = 0.05, 0.15
"""Shares of the rows."""
FEWEST_KNOWN = 0.65
"""The share of words that are one token. It is 0.75 to 0.97 in English, and under 0.45 in German,
French, Spanish, Dutch and the like."""


@attrs.frozen
class Size:
    layers: int
    weights: float
    """Of all the layers, without the embeddings."""


SIZES = {
    MODEL: Size(30, 106e6),
    FULL_MODEL: Size(28, 352e6),
    ENCODER: Size(12, 21e6),
    MULTILINGUAL: Size(12, 21e6),
}


def choose_model(named: str | None, rows: Sequence[Row], wording: Wording, in_process: bool) -> str:
    """The model of the built-in training. Unless one is named, the first that can read the rows."""
    if named:
        _require_fit(named, wording, in_process)
        return named
    if not (wording.labels and in_process):
        return MODEL
    sample = rows[:SAMPLE_ROWS]
    # With no tokenizer to judge by, loading the model will say what is wrong.
    if not (english := _tokenizer(ENCODER)) or (
        _can_read(english, sample) and _knows_the_words(english, sample)
    ):
        return ENCODER
    multilingual = _tokenizer(MULTILINGUAL)
    return MULTILINGUAL if multilingual and _can_read(multilingual, sample) else MODEL


def _require_fit(model: str, wording: Wording, in_process: bool) -> None:
    require_tokenizer(model)
    kind = _config(model).get("model_type", "")
    if "bert" in kind and kind not in ENCODER_TYPES:
        raise ConfigError(
            f"{model} is an encoder of the type {kind}, which aitai cannot train. Give a chat "
            f"model, or an encoder of one of these types: {', '.join(ENCODER_TYPES)}."
        )
    if is_encoder(model) and not wording.labels:
        raise ConfigError(
            f"{model} is an encoder, which can only pick a label, and the targets count as free "
            "text. Leave out --model, or add --answers labels."
        )
    if is_encoder(model) and not in_process:
        raise ConfigError(
            f"{model} is an encoder, which only the `local` backend trains. Leave out --model."
        )


def require_tokenizer(model: str) -> None:
    """Without its files, transformers makes a tokenizer that knows no word."""
    folder = Path(model)
    if (folder / "config.json").is_file() and not any(any(folder.glob(x)) for x in TOKENIZER_FILES):
        raise ConfigError(
            f"{model} has no tokenizer. Copy tokenizer.json (or vocab.txt) and "
            "tokenizer_config.json into it, from the model that its weights came from."
        )


def _can_read(tokenizer: Any, rows: Sequence[Row]) -> bool:
    """Whether nearly every row has no unknown token, fits, and differs from other labels' rows."""
    unknown = {tokenizer.token_to_id(each) for each in ("[UNK]", "<unk>")}
    read = [tuple(each.ids) for each in tokenizer.encode_batch([row.input for row in rows])]
    targets = {tokens: row.target for tokens, row in zip(read, rows, strict=True)}
    unread = (
        not unknown.isdisjoint(tokens) or len(tokens) > ENCODER_TOKENS or targets[tokens] != target
        for tokens, target in zip(read, (row.target for row in rows), strict=True)
    )
    return statistics.fmean(unread) <= MOST_UNREAD


def _knows_the_words(tokenizer: Any, rows: Sequence[Row]) -> bool:
    """A tokenizer spells out the words of another language in pieces."""

    @functools.cache
    def is_known(word: str) -> bool:
        return len(tokenizer.encode(word, add_special_tokens=False)) == 1

    known = [list(map(is_known, re.findall(r"\b[^\W\d_]{3,}\b", row.input))) for row in rows]
    foreign = statistics.fmean(len(each) > 2 and 2 * sum(each) < len(each) for each in known)
    return foreign <= MOST_FOREIGN and sum(map(sum, known)) >= FEWEST_KNOWN * sum(map(len, known))


def is_encoder(model: str) -> bool:
    if model in SIZES:
        return model in (ENCODER, MULTILINGUAL)
    return _config(model).get("model_type") in ENCODER_TYPES


def size(model: str) -> Size | None:
    if model in SIZES:
        return SIZES[model]
    config = _config(model)
    try:
        layers, width = int(config["num_hidden_layers"]), config["hidden_size"]
        inner = config["intermediate_size"]
    except KeyError:
        return None
    weights = 2 * width * (2 * width + inner) if is_encoder(model) else 3 * width * (width + inner)
    return Size(layers, layers * weights)


@functools.cache
def _config(model: str) -> dict[str, Any]:
    """Empty where it cannot be had. Loading the model then says why."""
    try:
        return dict(json.loads(_file(model, "config.json").read_bytes()))
    except Exception:
        return {}


@functools.cache
def _tokenizer(model: str) -> Any:
    import tokenizers

    try:
        tokenizer = tokenizers.Tokenizer.from_file(str(_file(model, "tokenizer.json")))
    except Exception:
        return None
    tokenizer.no_padding()
    tokenizer.no_truncation()
    return tokenizer


def _file(model: str, name: str) -> Path:
    import huggingface_hub as hub

    if Path(model).is_dir():
        return Path(model, name)
    cached = hub.try_to_load_from_cache(model, name)
    return Path(cached if isinstance(cached, str) else hub.hf_hub_download(model, name))
