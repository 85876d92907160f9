"""The reward that was reported for ai-trains-ai, the system that aitai reproduces."""

import attrs
from attrs.validators import ge, le

from aitai import Reward, RewardRequest


@attrs.frozen(kw_only=True)
class WeightedReward:
    """A weighted sum of validation, quality and speed. Its fields are the `[reward]` table."""

    validation: float = attrs.field(default=0.35, validator=ge(0))
    quality: float = attrs.field(default=0.60, validator=ge(0))
    speed: float = attrs.field(default=0.05, validator=ge(0))
    post: float = attrs.field(default=0.25, validator=ge(0))
    uplift: float = attrs.field(default=0.75, validator=ge(0))
    compute: float = attrs.field(default=0.05, validator=ge(0))
    """What a research episode loses by spending all its compute."""
    retry_factor: float = attrs.field(default=0.7, validator=[ge(0), le(1)])
    """Each refused submission multiplies the validation term by this."""

    def reward(self, request: RewardRequest) -> Reward:
        job, retries = request.episode.job, request.episode.submissions - 1
        validation = 0.0 if job.status == "invalid" else self.retry_factor**retries
        quality = lift = speed = 0.0
        if job.pre is not None and job.post is not None:
            lift = uplift(job.pre, job.post)
            quality = self.post * job.post + self.uplift * lift
            if job.gain > 0 and (taken := job.nominal_seconds or job.seconds) is not None:
                speed = max(0.0, 1 - taken / request.task.limits.seconds)
        total = self.validation * validation + self.quality * quality + self.speed * speed
        return Reward(
            total=total - self.compute * request.compute,
            validation=validation,
            quality=quality,
            uplift=lift,
            speed=speed,
            compute=request.compute,
        )


def uplift(pre: float, post: float) -> float:
    """0.5 for no change, 1 for a perfect model, 0 for one that lost everything."""
    if post == pre:
        return 0.5
    return 0.5 + 0.5 * (post - pre) / (1 - pre if post > pre else pre)
