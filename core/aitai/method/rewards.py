"""The rewards. Both are weighted sums of validation, quality and speed."""

from collections.abc import Callable

import attrs
from attrs.validators import ge, le

from aitai.tasks.blind import trivial_score
from aitai.types.events import Reward
from aitai.types.method import RewardRequest

LEAST_HEADROOM = 0.25
"""Above a baseline near 1, a single lucky item would otherwise count as perfect teaching."""
AS_REPORTED = (
    "Score is the trained model's, on a hidden test. Uplift is 0.5 for no change, 1 for a perfect "
    "model, and 0 for one that lost everything."
)
FOR_TEACHING = (
    "Score is the trained model's, on a hidden test. Uplift is 0.5 for no change, 1 for a perfect "
    "model, and less for a worse one. A gain counts only above the score of blind guessing."
)


@attrs.frozen(kw_only=True)
class Weights:
    """The `[reward]` table. The defaults are those reported for ai-trains-ai."""

    validation: float = attrs.field(default=0.35, validator=ge(0))
    quality: float = attrs.field(default=0.60, validator=ge(0))
    speed: float = attrs.field(default=0.05, validator=ge(0))
    post: float = attrs.field(default=0.25, validator=ge(0))
    uplift: float = attrs.field(default=0.75, validator=ge(0))
    compute: float = attrs.field(default=0.05, validator=ge(0))
    """What a research episode loses by spending all its compute."""
    retry_factor: float = attrs.field(default=0.7, validator=[ge(0), le(1)])
    """Each refused submission multiplies the validation term by this."""


@attrs.frozen
class Terms:
    """The parts of the reward that depend on the hidden scores. Each is from 0 to 1."""

    post: float
    uplift: float
    speed: float
    """The share of the speed term that the job may earn."""


def as_reported(pre: float, post: float, request: RewardRequest) -> Terms:
    """Uplift is 0.5 for no change, 1 for a perfect model, and 0 for one that lost everything."""
    change = 0 if post == pre else (post - pre) / (1 - pre if post > pre else pre)
    return Terms(post, 0.5 + 0.5 * change, float(post > pre))


def for_teaching(pre: float, post: float, request: RewardRequest) -> Terms:
    """Only a score above both the base model's and the best blind rule's earns anything.

    Every part is continuous in `post`, so one item more or less never moves the reward far.
    """
    if post <= pre:
        return Terms(post, 0.5 - 0.5 * (pre - post), 0)
    baseline = max(pre, trivial_score(request.family, request.hidden, request.task.limits.turns))
    progress = max(0, post - baseline) / max(1 - baseline, LEAST_HEADROOM)
    return Terms(pre + (1 - pre) * progress, 0.5 + 0.5 * progress, progress)


@attrs.frozen
class WeightedReward:
    terms: Callable[[float, float, RewardRequest], Terms]
    meaning: str
    """What the terms mean, in the words that the agent is told."""
    weights: Weights

    @property
    def description(self) -> str:
        weights = self.weights
        return (
            f"Your reward is {weights.validation:g} for a valid job (times "
            f"{weights.retry_factor:g} for each refused submission) + {weights.quality:g} * "
            f"({weights.post:g} * score + {weights.uplift:g} * uplift) + up to {weights.speed:g} "
            f"for quick training that helps. {self.meaning}"
        )

    @property
    def range(self) -> tuple[float, float]:
        weights = self.weights
        quality = weights.quality * (weights.post + weights.uplift)
        return 0.0, round(weights.validation + quality + weights.speed, 9)

    def reward(self, request: RewardRequest) -> Reward:
        job, retries, weights = request.episode.job, request.episode.submissions - 1, self.weights
        validation = 0.0 if job.status == "invalid" else weights.retry_factor**retries
        terms, speed = Terms(0.0, 0.0, 0.0), 0.0
        if job.pre is not None and job.post is not None:
            terms = self.terms(job.pre, job.post, request)
        if (taken := job.nominal_seconds or job.seconds) is not None:
            limits = request.task.limits
            allowed = (job.nominal_seconds and limits.nominal_seconds) or limits.seconds
            speed = terms.speed * max(0.0, 1 - taken / allowed)
        quality = weights.post * terms.post + weights.uplift * terms.uplift
        total = weights.validation * validation + weights.quality * quality + weights.speed * speed
        return Reward(
            total=total - weights.compute * request.compute,
            validation=validation,
            quality=quality,
            uplift=terms.uplift,
            speed=speed,
            compute=request.compute,
        )
