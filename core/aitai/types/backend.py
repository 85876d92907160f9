"""What passes between the outer loop and a GPU backend."""

# `_key` makes a field, not a default.
# ruff: noqa: RUF009

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, Protocol

import attrs

from aitai.types.money import Context
from aitai.types.policy import Message


def _key(path: str, default: Any = attrs.NOTHING, low: float = 0, high: float | str = 1e6) -> Any:
    """`high` is a number, or the name of one of the task's limits."""
    return attrs.field(default=default, metadata={"key": path, "low": low, "high": high})


@attrs.frozen(kw_only=True)
class Scheduler:
    """How the learning rate changes over a stage."""

    type: Literal["constant", "linear", "cosine"] = _key("type", "constant")
    warmup_steps: int = _key("warmup_steps", 10)
    decay_steps: int = _key("decay_steps", 10)
    min_lr: float = _key("min_lr", 0.0, high=1)

    def rate(self, lr: float, step: int, steps: int) -> float:
        """prime-rl's learning rate at `step` of `steps`, counted from 0, for a peak of `lr`."""
        height, warmup = 1.0, self.warmup_steps
        if self.type != "constant" and step < warmup:
            height = step / warmup
        elif self.type == "cosine":
            height = (1 + math.cos(math.pi * (step - warmup) / (steps - warmup))) / 2
        elif self.type == "linear" and self.decay_steps > 1:
            height = min(1.0, (steps - 1 - step) / (self.decay_steps - 1))
        return lr if height == 1 else self.min_lr + (lr - self.min_lr) * height


@attrs.frozen(kw_only=True)
class SftSpec:
    """A supervised stage: cross-entropy on `Taskset.completions`, with an optimizer of its own."""

    max_steps: int = _key("max_steps", low=1, high="max_steps")
    batch_size: int = _key("data.batch_size", low=1, high="batch_size")
    lr: float = _key("optim.lr", 1e-6, high=1)
    weight_decay: float = _key("optim.weight_decay", 0.01, high=1)
    max_norm: float = _key("optim.max_norm", 1.0, low=1e-6)
    scheduler: Scheduler = _key("scheduler", Scheduler())


@attrs.frozen(kw_only=True)
class JobSpec:
    """A checked `job.toml`. Defaults are prime-rl's. `max_steps` is 0 in a job without RL.

    A backend honours every field, but gets `sft` and `scheduler` only if its `Plugin.job_tables`
    names them.
    """

    model: str = _key("model.name")
    max_steps: int = _key("max_steps", low=1, high="max_steps")
    seq_len: int = _key("seq_len", low=2, high="seq_len")
    lr: float = _key("trainer.optim.lr", 1e-6, high=1)
    weight_decay: float = _key("trainer.optim.weight_decay", 0.01, high=1)
    max_norm: float = _key("trainer.optim.max_norm", 1.0, low=1e-6)
    rank: int = _key("trainer.model.lora.rank", 16, low=1, high="lora_rank")
    alpha: float = _key("trainer.model.lora.alpha", 32.0, high=1024)
    target_modules: tuple[str, ...] | None = _key("trainer.model.lora.target_modules", None)
    """Names of path components, or patterns searched for in a path. None is every linear layer."""
    batch_size: int = _key("orchestrator.batch_size", low=2, high="batch_size")
    group_size: int = _key("orchestrator.group_size", low=2, high="batch_size")
    temperature: float = _key("orchestrator.train.sampling.temperature", 1.0, low=0.01, high=2)
    max_completion_tokens: int = _key(
        "orchestrator.train.sampling.max_completion_tokens", low=1, high="max_completion_tokens"
    )
    scheduler: Scheduler = _key("trainer.scheduler", Scheduler())
    sft: SftSpec | None = _key("sft", None)
    """It comes before RL, which goes on with the same adapter."""


@attrs.frozen
class Job:
    """A job that passed validation."""

    files: Mapping[str, bytes]
    spec: JobSpec
    warnings: tuple[str, ...] = ()
    """Signs, found in validation, that it will teach nothing."""
    seconds: float | None = None
    """About the most that its training takes, on a backend that has measured its speed."""
    nominal_seconds: float | None = None
    """The same by a count of its arithmetic, as in `Limits`."""


@attrs.frozen(kw_only=True)
class TrainRequest:
    episode: str
    job: Job
    lead_in: str
    turns: int = 1
    """The most replies in a rollout. `Taskset.play` runs rollouts of any length."""
    seconds: float
    """The limit on training time. Waiting for a machine does not count."""
    nominal_seconds: float = 0
    """That of `Limits`, for a backend that counts them."""
    seed: int
    adapter: Path
    """An empty folder, for `adapter_model.safetensors` and `adapter_config.json`."""


@attrs.frozen
class Completion:
    """A sampled reply, less the lead-in, with what a job's rewards may ask about it."""

    text: str
    prompt_tokens: int = attrs.field(kw_only=True)
    tokens: int = attrs.field(kw_only=True)
    """Those that were sampled, with the stop token."""
    truncated: bool = attrs.field(kw_only=True)
    """It met the limit on tokens before any stop token."""


@attrs.frozen
class Rollout:
    """One play of one of a job's own tasks. Each reply in the chat starts with the lead-in."""

    chat: tuple[Message, ...]
    reward: float


@attrs.frozen(kw_only=True)
class RlStep:
    flat: float
    """The share of its groups whose rewards were all equal."""
    cut: float
    """The share of its replies that met the limit on tokens."""
    parts: Mapping[str, float] = attrs.field(factory=dict, hash=False)
    """The mean of each of the job's named rewards, times its weight."""


@attrs.frozen(kw_only=True)
class SampledGroup:
    """The rollouts of one of a job's own tasks in one step, with long texts cut short."""

    step: int
    prompt: str
    replies: tuple[str, ...]
    """The last of each rollout, less the lead-in."""
    rewards: tuple[float, ...]
    values: tuple[str, ...] = ()
    """Short texts from the task's own data. Its answer is likely to be among them."""


@attrs.frozen(kw_only=True)
class Trained:
    """What training saw. `run_inner_loop` fills in all of it."""

    seconds: float
    rewards: tuple[float, ...]
    """The mean of the job's own reward at each step."""
    prompts: tuple[str, ...]
    """The text of every prompt that was trained on, to be compared with the hidden ones."""
    nominal_seconds: float | None = None
    """The time by a count of the work done. Unlike the clock's, it is the same at every run."""
    samples: tuple[Rollout, ...] = ()
    """Some rollouts from the end of training, for an agent that reads its results."""
    losses: tuple[float, ...] = ()
    """The mean loss of a completion's token at each supervised step, if the backend knows it."""
    steps: tuple[RlStep, ...] = ()
    groups: tuple[SampledGroup, ...] = ()
    """A few from the start, the middle and the end."""
    printed: str = ""
    """The start and the end of what the job's code printed."""
    crash: str = ""
    """If that code raised: the traceback, with the prompt and the reply that it was given."""


@attrs.frozen(kw_only=True)
class GenerateRequest:
    episode: str
    model: str
    adapter: Path | None
    chats: tuple[tuple[Message, ...], ...]
    """Each ends with a user message. An earlier reply in one starts with the lead-in."""
    lead_in: str
    max_tokens: int
    by_agent: bool = False
    """The agent wrote the chats, and may time the reply: share no work with hidden prompts."""


class Backend(Protocol):
    """Trains jobs and runs small models. Calls overlap, and wait their turn in order of arrival.

    A fault of the job is a `JobError`; any other passing fault is an `InfraError`.
    """

    async def open(self, context: Context) -> None: ...

    async def train(self, request: TrainRequest) -> Trained:
        """Train the job. None of its code may still be running when this returns."""

    async def generate(self, request: GenerateRequest) -> Sequence[str]:
        """The greedy reply to each chat, less the lead-in. A bad adapter is an error."""

    async def close(self) -> None:
        """Release everything. Called even when `open` failed."""
