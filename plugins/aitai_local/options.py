"""The `[policy]` and `[backend]` tables of the local plugins."""

from typing import Literal

import attrs
from attrs.validators import ge, gt

Device = Literal["auto", "cpu", "cuda"]


@attrs.frozen(kw_only=True)
class PolicyOptions:
    model: str = "HuggingFaceTB/SmolLM2-135M-Instruct"
    mode: Literal["guided", "free"] = "guided"
    lr: float = attrs.field(default=5e-4, validator=gt(0))
    rank: int = attrs.field(default=8, validator=ge(1))
    layers: int = attrs.field(default=8, validator=ge(1))
    """How many of the top layers get LoRA weights."""
    adapter: str | None = None
    """A PEFT adapter of `model`, or a checkpoint, to start from. It has its own rank and layers."""
    temperature: float = attrs.field(default=1.0, validator=gt(0))
    device: Device = "auto"


@attrs.frozen(kw_only=True)
class BackendOptions:
    device: Device = "auto"
