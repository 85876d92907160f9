"""The `[policy]` and `[backend]` tables of the local plugins."""

from collections.abc import Mapping
from typing import Any, Literal

import attrs
from attrs.validators import ge, gt, le, optional

from aitai_local.agent import builtin

Device = Literal["auto", "cpu", "cuda"]
Precision = Literal["auto", "float32"]
"""With "auto", the base model's products take 16-bit inputs on a CPU where that is quicker."""

UNSET: Any = None
DEFAULTS: Mapping[str, Any] = {
    "adapter": builtin.START,
    "mode": "free",
    "loss": "grpo",
    "lr": 4e-4,
    "epochs": 1,
    "layers": 4,
    "temperature": 1.0,
    "min_p": 0.02,
    "max_tokens": 1200,
}
"""They suit an agent that writes jobs unaided, and has only to learn which of them work."""
SELF_DISTILLATION: Mapping[str, Any] = {"lr": 1e-3, "epochs": 8, "layers": 1, "temperature": 0.8}
FROM_SCRATCH: Mapping[str, Any] = {"lr": 5e-4, "layers": 8, "min_p": 0.0, "max_tokens": 0}
RANK = 8


def ruled_out(given: Mapping[str, Any], *, research: bool = False) -> tuple[dict[str, Any], str]:
    """What stands in for those defaults that the `given` options rule out, and why."""
    reason, changes = "", dict[str, Any]()
    if given.get("model", builtin.MODEL) != builtin.MODEL:
        reason = f"{builtin.START} is an adapter of {builtin.MODEL}"
    elif given.get("rank", RANK) not in (RANK, builtin.RANK):
        reason = f"{builtin.START} has rank {builtin.RANK}"
    elif research:
        reason = f"{builtin.START} was not taught to run experiments"
    elif given.get("mode") == "guided":
        reason = f"{builtin.START} writes without a grammar"
    reasons = [reason] if reason and "adapter" not in given else []
    if reasons or given.get("adapter") is False:
        changes = {"adapter": False, "mode": "guided", **FROM_SCRATCH}
        reasons.append("an agent with no adapter has not been taught the form of a job")
    if given.get("mode", changes.get("mode")) == "guided":
        # A grammar keeps any sample well formed. At 1, a group's jobs are too alike to rank.
        changes |= {**FROM_SCRATCH, "temperature": 2.0}
        reasons = reasons or ["the defaults are for an agent that writes without a grammar"]
    elif given.get("loss") == "self-distillation" and not changes:
        changes, reasons = {**SELF_DISTILLATION}, ["self-distillation takes many steps on a batch"]
    return {key: changes[key] for key in changes if key not in given}, ", and ".join(reasons)


@attrs.frozen(kw_only=True)
class PolicyOptions:
    """What is left unset comes from `DEFAULTS`, unless it is `ruled_out`."""

    model: str = builtin.MODEL
    adapter: Literal[False] | str = UNSET
    """A PEFT adapter of `model`, or a checkpoint, to start from. With false, a new one is made."""
    mode: Literal["guided", "free"] = UNSET
    loss: Literal["self-distillation", "grpo"] = UNSET
    lr: float = attrs.field(default=UNSET, validator=optional(gt(0)))
    epochs: int = attrs.field(default=UNSET, validator=optional(ge(1)))
    """Optimizer steps on each batch."""
    rank: int = attrs.field(default=RANK, validator=ge(1))
    """That of a new adapter. One that is given has its own."""
    layers: int = attrs.field(default=UNSET, validator=optional(ge(0)))
    """How many of the top layers are trained. 0 is all on which the adapter has weights."""
    temperature: float = attrs.field(default=UNSET, validator=optional(gt(0)))
    min_p: float = attrs.field(default=UNSET, validator=optional([ge(0), le(1)]))
    """Leaves out tokens under this share of the likeliest one's probability.

    In a job they are errors, and an update would teach any that stood in a group's best episode.
    """
    max_tokens: int = attrs.field(default=UNSET, validator=optional(ge(0)))
    """Unless 0, ends an episode before `episode.max_tokens`. A small agent may never stop."""
    device: Device = "auto"
    precision: Precision = "auto"

    def __attrs_post_init__(self) -> None:
        given = attrs.asdict(self, filter=lambda _, value: value is not UNSET)
        for name, value in {**DEFAULTS, **ruled_out(given)[0], **given}.items():
            object.__setattr__(self, name, value)


@attrs.frozen(kw_only=True)
class BackendOptions:
    device: Device = "auto"
    jobs: int = attrs.field(default=0, validator=ge(0))
    """The most jobs that train at once on a CPU. 0 is one for each core, if memory allows."""
    precision: Precision = "auto"
