"""Which of the agent's choices moved during a run, and what each move was worth.

A group shares a task and its agent's weights, so the group is the unit of every test.
"""

import collections
import math
import statistics
from collections.abc import Mapping, Sequence

import attrs
from scipy import stats

from aitai import Episode, Interval, Run, bootstrap
from aitai.run.results import analysis
from aitai_report.choices import ABSENT

LEAST_MOVE, FALSE_ALARMS = 0.15, 0.05

Chosen = Mapping[str, Mapping[str, str]]
"""By episode, then by setting."""
Group = Sequence[tuple[str, Episode]]
"""The valid jobs for one task, each with its value of one setting."""


@attrs.frozen(kw_only=True)
class Move:
    setting: str
    value: str
    """The one whose share rose most."""
    before: float
    after: float
    instead_of: str
    """The one whose share fell most."""
    edge: Interval | None
    """How much more a job with the value gained than one without it, on the same task."""

    @property
    def is_clear(self) -> bool:
        edge = self.edge
        return bool(
            edge and edge.n >= analysis.FEWEST_TASKS and (edge.low or 0) * (edge.high or 0) > 0
        )

    @property
    def worth(self) -> float:
        """What the move added to the mean gain, if the edge is the value's own doing."""
        return (self.after - self.before) * self.edge.mean if self.edge else 0.0


@attrs.frozen(kw_only=True)
class Learned:
    """From the first third of the steps to the last."""

    means: Mapping[str, tuple[float, float]]
    moves: Sequence[Move]


def learned(run: Run, chosen: Chosen) -> Learned | None:
    """None for a run that is too short to tell."""
    early, late = analysis.early(run), analysis.late(run)
    tasks = [{(each.family, each.task_seed) for each in part} for part in (early, late)]
    if min(map(len, tasks)) < analysis.FEWEST_TASKS:
        return None
    everything = analysis.training(run)
    settings = dict.fromkeys(setting for each in chosen.values() for setting in each)
    groups = {s: [_groups(part, chosen, s) for part in (early, late, everything)] for s in settings}
    values = {s: sorted({v for group in each[2] for v, _ in group}) for s, each in groups.items()}
    # With this many values, some would seem to move by chance: Bonferroni's correction.
    level = FALSE_ALARMS / (sum(len(each) for each in values.values() if len(each) > 1) or 1)
    moves = [_move(setting, values[setting], level, *groups[setting]) for setting in settings]
    return Learned(
        means={
            name: (analysis.mean(early, measure), analysis.mean(late, measure))
            for name, measure in analysis.MEASURES.items()
        },
        moves=sorted(filter(None, moves), key=lambda each: (not each.is_clear, -abs(each.worth))),
    )


def _groups(episodes: Sequence[Episode], chosen: Chosen, setting: str) -> list[Group]:
    """A job without the setting's stage is left out, since "stages" tells of that choice."""
    groups = collections.defaultdict(list)
    for episode in episodes:
        if (value := chosen.get(episode.id, {}).get(setting)) not in (None, *ABSENT):
            groups[episode.family, episode.task_seed].append((str(value), episode))
    return list(groups.values())


def _move(
    setting: str,
    values: Sequence[str],
    level: float,
    early: Sequence[Group],
    late: Sequence[Group],
    everything: Sequence[Group],
) -> Move | None:
    if min(len(early), len(late)) < analysis.FEWEST_TASKS:
        return None
    shares = {value: (_shares(early, value), _shares(late, value)) for value in values}
    rises = {v: statistics.fmean(new) - statistics.fmean(old) for v, (old, new) in shares.items()}
    value = max(rises, key=rises.__getitem__)
    if rises[value] < LEAST_MOVE or _chance(*shares[value]) > level:
        return None
    before, after = map(statistics.fmean, shares[value])
    return Move(
        setting=setting,
        value=value,
        before=before,
        after=after,
        instead_of=min(rises, key=rises.__getitem__),
        edge=_edge(everything, value),
    )


def _shares(groups: Sequence[Group], value: str) -> list[float]:
    return [statistics.fmean(own == value for own, _ in group) for group in groups]


def _chance(old: Sequence[float], new: Sequence[float]) -> float:
    """The p-value of Welch's test, for shares whose means differ."""
    sides = [(statistics.fmean(each), statistics.stdev(each), len(each)) for each in (old, new)]
    found = float(stats.ttest_ind_from_stats(*sides[0], *sides[1], equal_var=False).pvalue)
    return 0.0 if math.isnan(found) else found


def _edge(groups: Sequence[Group], value: str) -> Interval | None:
    edges = []
    for group in groups:
        gains = [[e.job.gain for own, e in group if (own == value) == has] for has in (True, False)]
        if all(gains):
            edges.append(statistics.fmean(gains[0]) - statistics.fmean(gains[1]))
    return bootstrap(edges) if edges else None
