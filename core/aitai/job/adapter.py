"""Checks what training left behind, before any model loads it."""

import json
import re
from pathlib import Path

import safetensors

from aitai.errors import InfraError, JobError
from aitai.types.backend import JobSpec

WEIGHTS, CONFIG = "adapter_model.safetensors", "adapter_config.json"
MAX_BYTES = 2 * 2**30
_KEY = re.compile(r"(base_model\.model\..+)\.lora_([AB])\.weight")
# A float is infinite or NaN when all the bits of its exponent are set. numpy has no bfloat16.
_EXPONENTS = {"F32": ("<u4", 0x7F800000), "F16": ("<u2", 0x7C00), "BF16": ("<u2", 0x7F80)}


def check_adapter(folder: Path, spec: JobSpec) -> None:
    """Whether the keys and widths fit the base model is for the backend to check as it loads."""
    found = sorted(path.name for path in folder.iterdir())
    if found != [CONFIG, WEIGHTS] or any(path.is_symlink() for path in folder.iterdir()):
        raise _malformed(f"it must be the plain files {CONFIG} and {WEIGHTS}, not {found}")
    if (folder / WEIGHTS).stat().st_size > MAX_BYTES:
        raise _malformed(f"it is over {MAX_BYTES:,} bytes")
    try:
        config = json.loads((folder / CONFIG).read_bytes())
        settings = (config["r"], config["lora_alpha"])
        tensors = safetensors.deserialize((folder / WEIGHTS).read_bytes())  # type: ignore[no-untyped-call]
    except (ValueError, KeyError, TypeError, safetensors.SafetensorError) as error:
        raise _malformed(f"it cannot be read ({type(error).__name__}: {error})") from error
    if settings != (spec.rank, spec.alpha):
        raise _malformed(f"its rank and alpha are {settings}, not the job's")
    # Imported late, since every command would otherwise pay for it as it starts.
    import numpy as np

    halves: dict[str, set[str]] = {}
    for name, tensor in tensors:
        key, shape = _KEY.fullmatch(name), tensor["shape"]
        if not key or tensor["dtype"] not in _EXPONENTS:
            raise _malformed(f"{name[:200]} is not a floating-point LoRA weight")
        if len(shape) != 2 or shape["AB".index(key[2])] != spec.rank:
            raise _malformed(f"{name} has shape {shape}, which is not of rank {spec.rank}")
        halves.setdefault(key[1], set()).add(key[2])
        kind, exponent = _EXPONENTS[tensor["dtype"]]
        if ((np.frombuffer(tensor["data"], kind) & exponent) == exponent).any():
            raise JobError("Training diverged: a weight is not finite. Lower trainer.optim.lr.")
    if not halves or any(len(pair) != 2 for pair in halves.values()):
        raise _malformed("each layer needs both lora_A and lora_B")


def _malformed(reason: str) -> InfraError:
    return InfraError(f"The backend returned a bad adapter: {reason}.")
