"""All that SkyRL's JAX backend uses of peft, which cannot be imported without PyTorch."""

import json
from pathlib import Path


class LoraConfig(dict):
    def save_pretrained(self, folder):
        Path(folder, "adapter_config.json").write_text(json.dumps(self))
