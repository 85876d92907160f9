"""Reads and renames safetensors files by their headers, without torch."""

import json
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from .protocol import Fault

WEIGHTS, CONFIG = "adapter_model.safetensors", "adapter_config.json"
PREFIX = "base_model.model."

Layers = Mapping[str, tuple[int, int]]
"""The outputs and inputs of each linear layer."""


def _split(data: bytes) -> tuple[dict[str, Any], memoryview]:
    end = 8 + int.from_bytes(data[:8], "little")
    header = json.loads(data[8:end])
    header.pop("__metadata__", None)
    return header, memoryview(data)[end:]


def linear_layers(model: Path) -> Layers:
    """The layers that can take an adapter. prime-rl fuses the output layer into its loss."""
    layers = {}
    for path in sorted(model.glob("*.safetensors")):
        with path.open("rb") as file:
            size = file.read(8)
            header, _ = _split(size + file.read(int.from_bytes(size, "little")))
        for key, entry in header.items():
            if len(entry["shape"]) == 2 and ".layers." in key:
                layers[key.removesuffix(".weight")] = (entry["shape"][0], entry["shape"][1])
    return layers


def with_peft_keys(adapter: bytes) -> bytes:
    """prime-rl leaves PEFT's prefix off the adapters that it hands to its sampler."""
    header, body = _split(adapter)
    renamed = json.dumps({PREFIX + key.removeprefix(PREFIX): v for key, v in header.items()})
    renamed += " " * (-len(renamed) % 8)
    return len(renamed).to_bytes(8, "little") + renamed.encode() + body


def tensors(adapter: bytes) -> Iterator[tuple[str, Any]]:
    header, body = _split(adapter)
    for key, entry in header.items():
        raw = body[slice(*entry["data_offsets"])]
        if entry["dtype"] == "BF16":
            yield key, (np.frombuffer(raw, "<u2").astype("<u4") << 16).view("<f4")
        else:
            yield key, np.frombuffer(raw, {"F16": "<f2", "F32": "<f4"}[entry["dtype"]])


def is_finite(adapter: bytes) -> bool:
    return all(np.isfinite(values).all() for _, values in tensors(adapter))


def rank_of(adapter: Path, layers: Layers) -> int:
    """Also checks the fit: vLLM passes over unknown keys, and would answer as the base model."""
    try:
        rank = int(json.loads((adapter / CONFIG).read_bytes())["r"])
        header, _ = _split((adapter / WEIGHTS).read_bytes())
        for key, entry in header.items():
            parts = re.fullmatch(rf"{re.escape(PREFIX)}(.+)\.lora_([AB])\.weight", key)
            if not parts or parts[1] not in layers:
                raise ValueError(f"the model has no layer for {key}")
            outputs, inputs = layers[parts[1]]
            if entry["shape"] != ([rank, inputs] if parts[2] == "A" else [outputs, rank]):
                raise ValueError(f"{key} has the shape {entry['shape']}")
        if not header:
            raise ValueError("it has no weights")
    except (ValueError, KeyError, TypeError) as error:
        raise Fault("setup", f"The adapter does not fit its base model: {error}.") from error
    return rank
