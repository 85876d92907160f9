"""The `[policy]` and `[backend]` tables of the local plugins."""

from typing import Any, Literal

import attrs
from attrs.validators import ge, gt, le, optional

from aitai_local.agent import builtin

Device = Literal["auto", "cpu", "cuda"]
Precision = Literal["auto", "float32"]
"""With "auto", the base model's products take 16-bit inputs on a CPU where that is quicker."""

UNSET: Any = None
# A grammar keeps any sample well formed. At temperature 1, a group's jobs are too alike to rank.
GUIDED = {"mode": "guided", "lr": 5e-4, "epochs": 1, "rank": 8, "layers": 8, "temperature": 2.0}
GUIDED |= {"min_p": 0.0}
FREE = GUIDED | {"mode": "free", "temperature": 1.0}
WARM = FREE | {"lr": 1e-3, "epochs": 8, "layers": 1, "temperature": 0.8, "max_tokens": 1200}
WARM |= {"min_p": 0.02}
"""The defaults for an agent that has had a warm start."""


@attrs.frozen(kw_only=True)
class PolicyOptions:
    """With no `mode`, `rank` or `adapter`, the default model starts from `builtin:start`."""

    model: str = builtin.MODEL
    mode: Literal["guided", "free"] = UNSET
    lr: float = attrs.field(default=UNSET, validator=optional(gt(0)))
    epochs: int = attrs.field(default=UNSET, validator=optional(ge(1)))
    """Optimizer steps on each batch. Above 1, they fit the odds that the advantages ask for."""
    rank: int = attrs.field(default=UNSET, validator=optional(ge(1)))
    layers: int = attrs.field(default=UNSET, validator=optional(ge(1)))
    """How many of the top layers are trained. An adapter with no warm start trains all its own."""
    adapter: str | None = None
    """A PEFT adapter of `model`, or a checkpoint, to start from. It has its own rank."""
    temperature: float = attrs.field(default=UNSET, validator=optional(gt(0)))
    min_p: float = attrs.field(default=UNSET, validator=optional([ge(0), le(1)]))
    """Leaves out tokens under this share of the likeliest one's odds.

    In a job they are slips, and an update would teach any that stood in a group's best episode.
    """
    max_tokens: int | None = attrs.field(default=None, validator=optional(ge(1)))
    """Ends an episode sooner than `episode.max_tokens`. A small agent that rambles never stops."""
    device: Device = "auto"
    precision: Precision = "auto"

    def __attrs_post_init__(self) -> None:
        if self.model == builtin.MODEL and not (self.mode or self.rank or self.adapter):
            object.__setattr__(self, "adapter", builtin.START)
        defaults = FREE if self.mode == "free" else GUIDED
        if self.mode != "guided" and self.adapter and builtin.is_warm(self.adapter):
            defaults = WARM
        for name, value in defaults.items():
            if getattr(self, name) is None:
                object.__setattr__(self, name, value)


@attrs.frozen(kw_only=True)
class BackendOptions:
    device: Device = "auto"
    jobs: int = attrs.field(default=0, validator=ge(0))
    """The most jobs that train at once on a CPU. 0 is one for each core, if memory allows."""
    precision: Precision = "auto"
