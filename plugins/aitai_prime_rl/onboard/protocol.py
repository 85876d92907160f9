"""What the orchestrator and a machine say to each other, as one JSON object a line.

A request is `{"call": NAME, ...fields}`, and an empty line is a heartbeat. The machine answers with
any number of `{"step": N, "reward": R}`, and then `{"result": {...}}` or `{"fault": {...}}`.

While it trains, the machine begins a rollout with `{"rollout": ID, "task": N}` and continues it
with `{"rollout": ID, "reply": TEXT}`, where null ends the rollout. Each of those is answered with
`{"rollout": ID, "result": R}`: the chat to reply to, the reward, or null if the job's code failed.
"""

from dataclasses import dataclass
from typing import Literal

PRIME_RL = "0.8.0"
MAX_LINE_BYTES = 2**31

Chat = list[dict[str, str]]


@dataclass(frozen=True)
class Spec:
    """The fields of `aitai.JobSpec`."""

    model: str
    max_steps: int
    seq_len: int
    lr: float
    weight_decay: float
    max_norm: float
    rank: int
    alpha: float
    target_modules: list[str]
    """The full name of each layer that the job's patterns match."""
    batch_size: int
    group_size: int
    temperature: float
    max_completion_tokens: int


@dataclass(frozen=True)
class Survey:
    """What a machine can enforce."""

    watched: bool
    """Whether a watchdog will end the machine when the heartbeats stop."""


class Fault(Exception):
    """`blame` is the job, a passing failure of the machine, or the way that it is set up."""

    def __init__(
        self,
        blame: Literal["job", "machine", "setup"],
        message: str,
        file: str | None = None,
        line: int | None = None,
    ) -> None:
        super().__init__(message)
        self.blame, self.message, self.file, self.line = blame, message, file, line
