"""Downloads a base model, and speaks its chat template."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from . import weights
from .protocol import Fault


@dataclass(frozen=True)
class Model:
    name: str
    tokenizer: Any
    layers: weights.Layers
    context: int

    def template_arguments(self, lead_in: str) -> dict[str, Any]:
        """For `apply_chat_template`. prime-rl's renderer is given the same ones."""
        # Jinja drops a template's last newline, but would keep it once something follows.
        template = self.tokenizer.get_chat_template().removesuffix("\n")
        return {
            "chat_template": template + "{% if add_generation_prompt %}{{ lead_in }}{% endif %}",
            "lead_in": lead_in,
            "enable_thinking": False,
        }

    def encode(self, chat: list[dict[str, str]], lead_in: str) -> list[int]:
        return list(
            self.tokenizer.apply_chat_template(
                chat,
                add_generation_prompt=True,
                tokenize=True,
                return_dict=False,
                **self.template_arguments(lead_in),
            )
        )


def fetch(name: str) -> Model:
    import huggingface_hub
    import transformers

    folder = Path(name)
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
    context = json.loads((folder / "config.json").read_bytes())["max_position_embeddings"]
    return Model(name, tokenizer, layers, context)
