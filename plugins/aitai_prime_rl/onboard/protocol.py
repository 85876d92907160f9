"""What the orchestrator and a machine say to each other, as one JSON object a line.

A request is `{"id": N, "call": NAME, ...fields}`, and an empty line is a heartbeat. The answer is
`{"id": N, "result": ...}` or `{"id": N, "fault": {...}}`. A new request cancels the one before it.
"""

from dataclasses import dataclass
from typing import Literal, TypedDict

PRIME_RL = "v0.7.1.dev102"
"""The tag of the default image. A machine may have any version that passes `features`."""
MOST_MISMATCH = 0.1
"""Of the KL divergence from the sampler to the trainer, in nats a token, at temperature 1."""
MAX_LINE_BYTES = 2**31
DIVERGED = "Training diverged: the model's numbers are not finite. Lower trainer.optim.lr."

Chat = list[dict[str, str]]


class Said(TypedDict):
    """The fields of an `aitai.Completion`."""

    text: str
    prompt_tokens: int
    tokens: int
    truncated: bool


@dataclass(frozen=True)
class Spec:
    """What a machine needs of an `aitai.JobSpec` as the job begins."""

    model: str
    max_steps: int
    """Of both stages."""
    seq_len: int
    rank: int
    alpha: float
    target_modules: list[str]
    """The full name of each layer that the job's patterns match."""
    temperature: float
    max_completion_tokens: int


@dataclass(frozen=True)
class Step:
    """The optimizer's settings for one step."""

    lr: float
    weight_decay: float
    max_norm: float


class Fault(Exception):
    """`blame` is the job, a passing failure of the machine, or the way that it is set up."""

    def __init__(
        self, blame: Literal["job", "machine", "setup"], message: str, file: str | None = None
    ) -> None:
        super().__init__(message)
        self.blame, self.message, self.file = blame, message, file
