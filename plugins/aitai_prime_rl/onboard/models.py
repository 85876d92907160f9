"""Downloads a base model, and speaks its chat template."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jinja2

from . import weights
from .protocol import Chat, Fault


@dataclass(frozen=True)
class Model:
    name: str
    folder: Path
    """prime-rl is given this in place of the name, so that no job waits on the Hub."""
    tokenizer: Any
    layers: weights.Layers
    stops: list[int]
    context: int

    def encode(self, chat: Chat, lead_in: str) -> list[int]:
        try:
            text = self.tokenizer.apply_chat_template(
                chat, add_generation_prompt=True, enable_thinking=False, tokenize=False
            )
        except jinja2.TemplateError as error:
            message = f"The model's chat template refuses a prompt: {error}"
            raise Fault("job", message, "taskset.py") from error
        return self._tokens(text + lead_in)

    def encode_reply(self, text: str) -> list[int]:
        end = self.tokenizer.eos_token_id
        return [*self._tokens(text), self.stops[0] if end is None else end]

    def _tokens(self, text: str) -> list[int]:
        return list(self.tokenizer.encode(text, add_special_tokens=False, verbose=False))

    def decode(self, reply: list[int]) -> str:
        tokens = reply[:-1] if reply and reply[-1] in self.stops else reply
        return str(self.tokenizer.decode(tokens, clean_up_tokenization_spaces=False))


def fetch(name: str) -> Model:
    import huggingface_hub
    import transformers

    folder = Path(name).absolute()
    if not folder.is_dir():
        try:
            unused = ["onnx/*", "runs/*", "*.bin", "*.gguf", "*.pth"]
            folder = Path(huggingface_hub.snapshot_download(name, ignore_patterns=unused))
        except Exception as error:
            raise Fault("machine", f"Could not download the model {name}: {error}") from error
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    layers = weights.linear_layers(folder)
    if not (tokenizer.chat_template and layers):
        message = f"The model {name} needs a chat template and safetensors weights. Choose another."
        raise Fault("setup", message)
    settings = json.loads((folder / "config.json").read_bytes())
    if (generation := folder / "generation_config.json").exists():
        settings |= json.loads(generation.read_bytes())
    ends = settings.get("eos_token_id")
    stops = {tokenizer.eos_token_id, *(ends if isinstance(ends, list) else [ends])} - {None}
    context = settings["max_position_embeddings"]
    return Model(name, folder, tokenizer, layers, sorted(stops), context)
