"""The stop rule: a run stops when its reward has not risen beyond the noise.

The rise is measured from the run's first step. A window of recent steps would also stop a run that
rests between two rises, such as that of valid jobs and that of good ones.
"""

import collections
import math
import statistics
from collections.abc import Iterable

import attrs

from aitai.store.reader import GroupReward
from aitai.types.events import Alarm

KIND = "stalled"
CHANCE = 0.05
"""That with which a flat run passes for a rising one, at any one step."""
ROUNDING_DIGITS = 9


@attrs.frozen
class Rise:
    """Of a straight line through the steps' rewards, from the first step to the last."""

    size: float
    noise: float
    """What a flat run's rise would stay under, all but `CHANCE` of the time."""


def is_due(step: int, patience: int | None, alarms: Iterable[Alarm]) -> bool:
    """A run that resumes after it stalled is given as many steps again."""
    stalled = max((each.step for each in alarms if each.kind == KIND), default=0)
    return patience is not None and step >= stalled + patience


def stall(step: int, groups: Iterable[GroupReward]) -> Alarm | None:
    """The alarm that stops a run after this step, given its training groups so far."""
    if not (found := rise(groups)) or found.size > found.noise:
        return None
    return Alarm(
        step=step,
        kind=KIND,
        message=f"In {step} steps the reward changed by {found.size:+.3f}, and noise explains up "
        f"to {found.noise:+.3f}. See why with `aitai report` before you spend more.",
    )


def rise(groups: Iterable[GroupReward]) -> Rise | None:
    """None with too few steps to tell. Steps are the unit, since their groups share an agent."""
    from scipy.special import stdtrit

    families, steps = collections.defaultdict(list), collections.defaultdict(list)
    for group in groups:
        families[group.family].append(group)
    # Which families a step happened to draw says nothing about the agent.
    for members in families.values():
        usual = statistics.fmean(each.reward for each in members)
        for each in members:
            steps[each.step].append(round(each.reward - usual, ROUNDING_DIGITS))
    if len(steps) < 3:
        return None
    means = list(map(statistics.fmean, steps.values()))
    slope, start = statistics.linear_regression(list(steps), means)
    scatter = sum((mean - start - slope * n) ** 2 for n, mean in zip(steps, means, strict=True))
    middle, freedom = statistics.fmean(steps), len(steps) - 2
    error = math.sqrt(scatter / freedom / sum((n - middle) ** 2 for n in steps))
    span = max(steps) - min(steps)
    return Rise(slope * span, float(stdtrit(freedom, 1 - CHANCE)) * error * span)
