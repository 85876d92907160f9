"""The method of the outer loop: from an episode to its reward, and from rewards to advantages."""

import statistics
from collections.abc import Sequence
from typing import Protocol

import attrs

from aitai.types.events import Episode, Reward
from aitai.types.tasks import Family, Item, Task

FLAT = 1e-9


@attrs.frozen(kw_only=True)
class RewardRequest:
    episode: Episode
    """It has no reward yet. An episode that was lost to the infrastructure never gets one."""
    task: Task
    family: Family
    hidden: Sequence[Item]
    """The items on which the job was scored."""
    compute: float = 0.0
    """The share of its compute that the episode spent on experiments."""


class RewardFunction(Protocol):
    """If it has a `description`, the agent's brief gives that text as how it is rewarded.

    If it has a `range`, the least and the most total, intervals stay within that.
    """

    def reward(self, request: RewardRequest) -> Reward:
        """Score a finished episode. The total must be finite."""


class Algorithm(Protocol):
    def advantages(self, rewards: Sequence[float]) -> Sequence[float]:
        """The weight in the update of each episode of a group. A weight of 0 leaves it out."""


def advantages(rewards: Sequence[float]) -> list[float]:
    """Each reward less its group's mean, and exactly 0 throughout a flat group.

    Flatness is judged by the range: equal rewards can leave a rounding residue about their mean,
    which Adam would scale up to a full step.
    """
    if not rewards or max(rewards) - min(rewards) <= FLAT * max(map(abs, rewards)):
        return [0.0] * len(rewards)
    mean = statistics.fmean(rewards)
    return [each - mean for each in rewards]
