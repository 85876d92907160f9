"""Turns weights on Tinker into a PEFT adapter. Everything here blocks."""

import json
import os
import shutil
import tempfile
from pathlib import Path

import huggingface_hub
import numpy as np
import safetensors.numpy
from tinker_cookbook import weights

from aitai import AitaiError


def write_adapter(state: str, model: str, out: Path, base_url: str | None) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        raw, built = Path(scratch, "raw"), Path(scratch, "built")
        base = model if Path(model).is_dir() else _outline(model, Path(scratch, "base"))
        weights.download(tinker_path=state, output_dir=str(raw), base_url=base_url)
        weights.build_lora_adapter(base_model=base, adapter_path=str(raw), output_path=str(built))
        config = built / "adapter_config.json"
        settings = json.loads(config.read_bytes()) | {"base_model_name_or_path": model}
        config.write_text(json.dumps(settings, indent=2) + "\n")
        shutil.copytree(built, out, dirs_exist_ok=True)


def _outline(model: str, folder: Path) -> str:
    """The base model with every tensor empty.

    The cookbook reads only the names and leading sizes of its tensors, but would download them
    all for that: 70 GB for a model of 35B.
    """
    hub = huggingface_hub.HfApi(endpoint=os.environ.get("HF_ENDPOINT"))
    try:
        hub.hf_hub_download(model, "config.json", local_dir=folder)
        shards = hub.get_safetensors_metadata(model).files_metadata.values()
    except Exception as error:
        raise AitaiError(
            f"The layers of {model} could not be read from Hugging Face. Check the network, and "
            f"HF_TOKEN if the model is gated. {str(error)[:300]}"
        ) from error
    empty = {
        name: np.empty((*tensor.shape, 0), np.float16)
        for shard in shards
        for name, tensor in shard.tensors.items()
    }
    safetensors.numpy.save_file(empty, folder / "model.safetensors")
    return str(folder)
