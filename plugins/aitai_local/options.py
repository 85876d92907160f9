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
    epochs: int = attrs.field(default=1, validator=ge(1))
    """Optimizer steps on each batch. Above 1, they fit the odds that the advantages ask for."""
    rank: int = attrs.field(default=8, validator=ge(1))
    layers: int = attrs.field(default=8, validator=ge(1))
    """How many of the top layers get LoRA weights."""
    adapter: str | None = None
    """A PEFT adapter of `model`, or a checkpoint, to start from. It has its own rank and layers."""
    temperature: float = attrs.field(validator=gt(0))
    device: Device = "auto"

    @temperature.default
    def _temperature(self) -> float:
        """A grammar keeps any sample well formed. At 1, a group's jobs are too alike to rank."""
        return 2.0 if self.mode == "guided" else 1.0


@attrs.frozen(kw_only=True)
class BackendOptions:
    device: Device = "auto"
    jobs: int = attrs.field(default=0, validator=ge(0))
    """The most jobs that train at once on a CPU. 0 is one for each core, if memory allows.

    With 1, not even the rounding in a job depends on other jobs.
    """
    precision: Literal["auto", "float32"] = "auto"
    """With "auto", a CPU that has instructions for bfloat16 does its large products in that."""
