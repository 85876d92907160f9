"""Checks an adapter that is to leave aitai, and merges one into its base model."""

import warnings
from pathlib import Path

import peft
import safetensors
import torch
import transformers

from aitai import AitaiError
from aitai_local.model import lora, models


def verify(folder: Path) -> None:
    """That PEFT will use all of it: it only warns of a tensor that it passes over."""
    try:
        with safetensors.safe_open(folder / lora.WEIGHTS, "pt") as file:
            saved = {name: file.get_slice(name).get_shape() for name in file.keys()}  # noqa: SIM118
        settings = peft.PeftConfig.from_pretrained(str(folder))
    except (OSError, ValueError, TypeError, safetensors.SafetensorError) as error:
        raise AitaiError(f"The adapter's files cannot be read ({error}).") from error
    base = settings.base_model_name_or_path
    wanted = _wanted(settings)
    if unused := sorted(name for name in saved if saved[name] != wanted.get(name)):
        raise AitaiError(
            f"{base} would not use {len(unused)} of the adapter's {len(saved)} tensors, such as "
            f"{unused[0]}, so it would not behave as it was trained."
        )
    if absent := sorted(wanted.keys() - saved.keys()):
        raise AitaiError(f"The adapter lacks {len(absent)} of its tensors, such as {absent[0]}.")


def _wanted(settings: peft.PeftConfig) -> dict[str, list[int]]:
    """The names and shapes that PEFT looks for. On the meta device, no weight is loaded."""
    base = settings.base_model_name_or_path
    config = models.config(base)
    try:
        with torch.device("meta"), warnings.catch_warnings(action="ignore"):
            network = transformers.AutoModelForCausalLM.from_config(config)
            adapted = peft.get_peft_model(network, settings)
            tensors = peft.get_peft_model_state_dict(adapted, save_embedding_layers=False)
    except ValueError as error:
        raise AitaiError(f"The adapter does not fit {base}: {str(error)[:300]}") from error
    return {name: list(tensor.shape) for name, tensor in tensors.items()}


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
