"""From what a job did to the agent's reward, and from a group's rewards to advantages."""

import math
import statistics
from collections.abc import Sequence
from typing import Literal

import attrs
from attrs.validators import ge, le

from aitai.events import JobResult, Reward

FLAT = 1e-9
TILT = 0.1
"""To the risk-seeking algorithm, a reward that is higher by this is worth e times as much."""
SPREAD = 0.8
"""Its advantages stay above minus this, so that one bad episode never rules an option out."""
Algorithm = Literal["grpo", "risk-seeking", "rest-em"]


@attrs.frozen(kw_only=True)
class RewardWeights:
    validation: float = attrs.field(default=0.35, validator=ge(0))
    quality: float = attrs.field(default=0.60, validator=ge(0))
    speed: float = attrs.field(default=0.05, validator=ge(0))
    post: float = attrs.field(default=0.25, validator=ge(0))
    uplift: float = attrs.field(default=0.75, validator=ge(0))
    compute: float = attrs.field(default=0.05, validator=ge(0))
    """What a research episode loses by spending all its compute."""
    retry_factor: float = attrs.field(default=0.7, validator=[ge(0), le(1)])
    """Each refused submission multiplies the validation term by this."""


def reward(
    job: JobResult, submissions: int, seconds: float, weights: RewardWeights, compute: float = 0.0
) -> Reward | None:
    """None for an episode that could not be scored. `seconds` is the task's time limit."""
    if job.status == "infra_failed":
        return None
    validation = 0.0 if job.status == "invalid" else weights.retry_factor ** (submissions - 1)
    quality = lift = speed = 0.0
    if job.pre is not None and job.post is not None:
        lift = uplift(job.pre, job.post)
        quality = weights.post * job.post + weights.uplift * lift
        if job.gain > 0 and (taken := job.nominal_seconds or job.seconds) is not None:
            speed = max(0.0, 1 - taken / seconds)
    total = weights.validation * validation + weights.quality * quality + weights.speed * speed
    total -= weights.compute * compute
    return Reward(
        total=total,
        validation=validation,
        quality=quality,
        uplift=lift,
        speed=speed,
        compute=compute,
    )


def uplift(pre: float, post: float) -> float:
    """0.5 for no change, 1 for a perfect model, 0 for one that lost everything."""
    if post == pre:
        return 0.5
    return 0.5 + 0.5 * (post - pre) / (1 - pre if post > pre else pre)


def advantages(rewards: Sequence[float]) -> list[float]:
    """Each reward less its group's mean, and exactly 0 throughout a flat group.

    Flatness is judged by the range: equal rewards can leave a rounding residue about their mean,
    which Adam would scale up to a full step.
    """
    if not rewards or max(rewards) - min(rewards) <= FLAT * max(map(abs, rewards)):
        return [0.0] * len(rewards)
    mean = statistics.fmean(rewards)
    return [each - mean for each in rewards]


def credit(rewards: Sequence[float], algorithm: Algorithm) -> list[float]:
    """The weight of each episode of a group in the update.

    The risk-seeking algorithm is GRPO on the exponential of the reward, so that a rare good job
    outweighs the step from an invalid job to a useless one.

    ReST-EM imitates the best episodes and ignores the rest. On fresh samples, a weight of 1 in the
    importance-sampling loss gives the gradient of supervised learning.
    """
    relative = advantages(rewards)
    if algorithm == "grpo" or not any(relative):
        return relative
    if algorithm == "risk-seeking":
        worth = [math.exp((each - max(rewards)) / TILT) for each in rewards]
        return [SPREAD * (each / statistics.fmean(worth) - 1) for each in worth]
    return [float(0 < each == max(relative)) for each in relative]
