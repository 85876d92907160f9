"""The outer algorithms. Each gives every episode of a flat group a weight of 0."""

import math
import statistics
from collections.abc import Sequence

from aitai.types.method import advantages

TILT = 0.1
"""To the risk-seeking algorithm, a reward that is higher by this is worth e times as much."""
SPREAD = 0.8
"""Its advantages stay above minus this, so that one bad episode never rules an option out."""


class Grpo:
    def advantages(self, rewards: Sequence[float]) -> Sequence[float]:
        return advantages(rewards)


class RiskSeeking:
    """GRPO on the exponential of the reward.

    A rare good job then outweighs the step from an invalid job to a useless one.
    """

    def advantages(self, rewards: Sequence[float]) -> Sequence[float]:
        if not any(relative := advantages(rewards)):
            return relative
        worth = [math.exp((each - max(rewards)) / TILT) for each in rewards]
        return [SPREAD * (each / statistics.fmean(worth) - 1) for each in worth]


class RestEm:
    """Imitates the best episodes of each group, and ignores the rest.

    On fresh samples, a weight of 1 in the importance-sampling loss gives the gradient of supervised
    learning.
    """

    def advantages(self, rewards: Sequence[float]) -> Sequence[float]:
        relative = advantages(rewards)
        return [float(0 < each == max(relative)) for each in relative]
