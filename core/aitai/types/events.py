"""What a run tells its observers, and the records that it keeps."""

from collections.abc import Mapping
from pathlib import Path
from typing import Literal

import attrs

from aitai.types.tasks import PLAIN

Status = Literal["ok", "invalid", "job_failed", "infra_failed"]
Cause = Literal[
    "flat-rewards",
    "reward-mismatch",
    "collapsed",
    "diverged",
    "undertrained",
    "truncated",
    "data-mismatch",
    "unknown",
]


@attrs.frozen
class Diagnosis:
    """Why a trained job gained little. `cause` is None for one that worked."""

    cause: Cause | None = None
    detail: str = ""
    """The evidence, and what to try."""


@attrs.frozen(kw_only=True)
class JobResult:
    status: Status
    error: str | None = None
    model: str | None = None
    pre: float | None = None
    post: float | None = None
    n: int = 0
    """The number of hidden items."""
    overlap: float | None = None
    """The share of hidden prompts that the job trained on. They cannot raise `post`."""
    seconds: float | None = None
    """Training time."""
    nominal_seconds: float | None = None
    """The time by a count of the work, where the backend keeps one. The reward prefers it."""
    curve: tuple[float, ...] = ()
    """The mean of the job's own reward at each of its steps."""
    reused: bool = False
    """An identical job had run on this task with this seed. This is its result, times included."""
    diagnosis: Diagnosis = Diagnosis()
    score_parts: Mapping[str, float] = attrs.field(factory=dict, hash=False)
    """After training, the mean of each part that the family's scorer names."""

    @property
    def gain(self) -> float:
        """`post - pre`, and 0 for a job that gave no model."""
        return 0.0 if self.pre is None or self.post is None else self.post - self.pre


@attrs.frozen(kw_only=True)
class Reward:
    """An episode's reward. The agent is trained on `total`, and the other fields explain it."""

    total: float
    validation: float = 0.0
    quality: float = 0.0
    uplift: float = 0.0
    speed: float = 0.0
    compute: float = 0.0
    """The share of its compute that the episode spent on experiments."""
    extra: Mapping[str, float] = attrs.field(factory=dict, hash=False)
    """Any further parts, under the reward plugin's own names."""


@attrs.frozen(kw_only=True)
class Episode:
    id: str
    step: int
    family: str
    task_seed: int
    held_out: bool
    submissions: int
    turns: int
    tokens: int
    job: JobResult
    reward: Reward | None
    """None when the episode could not be scored."""
    series: tuple[JobResult, ...] = ()
    """The experiments of a research episode, each with its scores on the development items."""
    submitted: int | None = None
    """Which of them `job` is, counting from 1."""
    kind: str = PLAIN
    """The kind of its task."""
    kind_version: str = "1"
    family_version: str = "1"
    """Scores from different versions of a family, or of a kind, are not comparable."""
    entropy: float | None = None
    """Minus the log-probability of all that the agent said. Its mean is the agent's entropy."""
    reward_range: tuple[float, float] | None = (0.0, 1.0)
    """The least and the most reward, if the reward plugin says. No interval leaves it."""

    @property
    def experiments(self) -> int:
        """How many jobs were trained."""
        return len(self.series) or int(self.job.model is not None)


@attrs.frozen(kw_only=True)
class Summary:
    """Means over the episodes of a step that could be scored; None where there was none."""

    step: int
    episodes: int
    infra_failed: int
    reward: float | None
    valid_rate: float | None
    gain: float | None
    entropy: float | None = None
    """In nats an episode. At 0, the agent would always write the same."""
    kl: float | None = None
    """That of the step's update."""


@attrs.frozen
class Event:
    """Observers should pass over the kinds of event that they do not know."""


@attrs.frozen(kw_only=True)
class RunStarted(Event):
    folder: Path
    steps: int
    steps_done: int
    episodes: int
    episodes_done: int


@attrs.frozen
class EpisodeFinished(Event):
    episode: Episode


@attrs.frozen(kw_only=True)
class StepFinished(Event):
    summary: Summary
    updated: bool
    """False when no group had a spread of rewards to learn from."""
    spent_usd: float


@attrs.frozen(kw_only=True)
class EvaluationFinished(Event):
    """The held-out families were tried with the weights left by `summary.step`."""

    summary: Summary


@attrs.frozen(kw_only=True)
class Alarm(Event):
    """A sign that the run is wasting its time."""

    step: int
    kind: str
    message: str


@attrs.frozen(kw_only=True)
class RunEnded(Event):
    state: str
