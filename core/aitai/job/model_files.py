"""What a base model's small files say of it. This loads neither the weights nor PyTorch."""

import contextlib
import functools
import json
from pathlib import Path
from typing import Any

import attrs
import huggingface_hub as hub
import jinja2
import structlog
import tokenizers
from jinja2.sandbox import ImmutableSandboxedEnvironment

from aitai.errors import JobError

log = structlog.get_logger()

ARCHITECTURES = ("llama", "mistral", "qwen2", "qwen3")
PARTS = [f"self_attn.{each}_proj" for each in "qkvo"]
PARTS += [f"mlp.{each}_proj" for each in ("gate", "up", "down")]


@attrs.frozen
class Shape:
    depth: int
    layer_weights: int
    head_weights: int

    @property
    def linear_layers(self) -> list[str]:
        return [f"model.layers.{number}.{part}" for number in range(self.depth) for part in PARTS]


def shape(model: str) -> Shape | None:
    """None for an architecture whose layers are not known here."""
    config = read_json(model, "config.json")
    if config.get("model_type") not in ARCHITECTURES:
        return None
    width, heads = config["hidden_size"], config["num_attention_heads"]
    all_heads = heads + (config.get("num_key_value_heads") or heads)
    attention = 2 * all_heads * (config.get("head_dim") or width // heads)
    layer = width * (attention + 3 * config["intermediate_size"])
    return Shape(config["num_hidden_layers"], layer, width * config["vocab_size"])


@functools.cache
def _text(model: str, name: str) -> str:
    """Empty if the model has no such file, or cannot be fetched."""
    try:
        path: Any = Path(model, name) if Path(model).is_dir() else None
        # The cache also remembers that a file does not exist.
        path = path or hub.try_to_load_from_cache(model, name) or hub.hf_hub_download(model, name)
        return Path(path).read_text("utf-8")
    except Exception as error:
        log.debug("a model's file was not read", model=model, file=name, error=type(error).__name__)
        return ""


def read_json(model: str, name: str) -> dict[str, Any]:
    with contextlib.suppress(ValueError, TypeError):
        return dict(json.loads(_text(model, name)))
    return {}


@functools.cache
def tokenizer(model: str) -> tokenizers.Tokenizer | None:
    if not (text := _text(model, "tokenizer.json")):
        return None
    made = tokenizers.Tokenizer.from_str(text)
    made.no_truncation()
    made.no_padding()
    return made


@functools.cache
def template(model: str) -> jinja2.Template | None:
    def refuse(message: str) -> None:
        raise JobError(message)

    config = read_json(model, "tokenizer_config.json")
    source = config.get("chat_template") or _text(model, "chat_template.jinja")
    given: dict[str, Any] = {key: value for key, value in config.items() if isinstance(value, str)}
    given |= {"add_generation_prompt": True, "enable_thinking": False, "raise_exception": refuse}
    environment = ImmutableSandboxedEnvironment(trim_blocks=True, lstrip_blocks=True)
    with contextlib.suppress(jinja2.TemplateError):
        return (
            environment.from_string(source, given) if source and isinstance(source, str) else None
        )
    return None
