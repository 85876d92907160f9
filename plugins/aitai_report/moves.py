"""Which of the agent's choices moved during a run, and what each move was worth.

A group shares a task and its agent's weights, so the group is the unit of every test.
"""

import collections
import contextlib
import statistics
from collections.abc import Mapping, Sequence

import attrs
from scipy import stats

from aitai import Episode, Interval, Run, bootstrap
from aitai.run.results import analysis
from aitai_report.choices import ABSENT

LEAST_TREND, LEAST_HINT = 0.15, 0.3
"""The least rise of a share that is told: if it is beyond the noise, and if it may not be."""
FALSE_ALARMS, FEWEST_GROUPS = 0.05, 3

Chosen = Mapping[str, Mapping[str, str]]
"""By episode, then by setting."""
Group = Sequence[tuple[str, Episode]]
"""The valid jobs for one task, each with its value of one setting."""


@attrs.frozen(kw_only=True)
class Move:
    setting: str
    value: str
    """The one whose share rose most, or a range of numbers."""
    before: float
    after: float
    is_trend: bool
    """Whether a line through the shares of all the groups rises beyond the noise."""
    instead_of: str
    """The one whose share fell most."""
    edge: Interval | None
    """How much more a job with the value gained than one without it, on the same task."""

    @property
    def has_worth(self) -> bool:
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
    causes: Mapping[str, tuple[float, float]]
    """The share of episodes that had each cause of failure, the commonest first."""


def learned(run: Run, chosen: Chosen) -> Learned | None:
    """None for a run that is too short to tell."""
    early, late = analysis.early(run), analysis.late(run)
    if min(len({e.task_seed for e in part}) for part in (early, late)) < FEWEST_GROUPS:
        return None
    parts = early, late, analysis.training(run)
    settings = dict.fromkeys(setting for each in chosen.values() for setting in each)
    groups = {s: [_groups(part, chosen, s) for part in parts] for s in settings}
    options = {s: _options({v for group in g[-1] for v, _ in group}) for s, g in groups.items()}
    # With this many options, some would seem to move by chance: Bonferroni's correction.
    level = FALSE_ALARMS / (sum(len(each) for each in options.values() if len(each) > 1) or 1)
    moves = filter(None, (_move(s, options[s], level, *groups[s]) for s in settings))
    return Learned(
        means={
            name: (analysis.mean(early, measure), analysis.mean(late, measure))
            for name, measure in analysis.MEASURES.items()
        },
        moves=sorted(moves, key=lambda m: (not m.is_trend, not m.has_worth, -abs(m.worth))),
        causes={
            cause: (_share(early, cause), _share(late, cause))
            for cause, _ in collections.Counter(map(_cause, [*early, *late])).most_common()
            if cause
        },
    )


def _cause(episode: Episode) -> str | None:
    return episode.job.diagnosis.cause if episode.job.status == "ok" else episode.job.status


def _share(episodes: Sequence[Episode], cause: str) -> float:
    return statistics.fmean(_cause(each) == cause for each in episodes)


def _groups(episodes: Sequence[Episode], chosen: Chosen, setting: str) -> list[Group]:
    """A job without the setting's stage is left out, since "stages" tells of that choice."""
    groups = collections.defaultdict(list)
    for episode in episodes:
        if (value := chosen.get(episode.id, {}).get(setting)) not in (None, *ABSENT):
            groups[episode.family, episode.task_seed].append((str(value), episode))
    return list(groups.values())


def _options(values: set[str]) -> dict[str, set[str]]:
    """Each value. For numbers also each range, since a rise may be spread over several."""
    options = {value: {value} for value in sorted(values)}
    with contextlib.suppress(ValueError):
        numbers = sorted(values, key=float)
        for place, value in enumerate(numbers[1:-1], 1):
            options[f"{value} or more"] = set(numbers[place:])
            options[f"{value} or less"] = set(numbers[: place + 1])
    return options


def _move(
    setting: str,
    options: Mapping[str, set[str]],
    level: float,
    early: Sequence[Group],
    late: Sequence[Group],
    everything: Sequence[Group],
) -> Move | None:
    if min(len(early), len(late)) < FEWEST_GROUPS:
        return None
    shares = {
        name: [statistics.fmean(_shares(part, values)) for part in (early, late)]
        for name, values in options.items()
    }
    rises = {name: round(after - before, 9) for name, (before, after) in shares.items()}
    best = max(rises, key=rises.__getitem__)
    if rises[best] < LEAST_TREND:
        return None
    steps = [group[0][1].step for group in everything]
    is_trend = bool(
        stats.linregress(steps, _shares(everything, options[best]), alternative="greater").pvalue
        < level
    )
    if not is_trend and rises[best] < LEAST_HINT:
        return None
    others = sorted(set.union(*options.values()) - options[best])
    return Move(
        setting=setting,
        value=best,
        before=shares[best][0],
        after=shares[best][1],
        is_trend=is_trend,
        instead_of=min(others, key=rises.__getitem__),
        edge=_edge(everything, options[best]),
    )


def _shares(groups: Sequence[Group], values: set[str]) -> list[float]:
    return [statistics.fmean(own in values for own, _ in group) for group in groups]


def _edge(groups: Sequence[Group], values: set[str]) -> Interval | None:
    edges = []
    for group in groups:
        gains = [[e.job.gain for v, e in group if (v in values) == has] for has in (True, False)]
        if all(gains):
            edges.append(statistics.fmean(gains[0]) - statistics.fmean(gains[1]))
    return bootstrap(edges) if edges else None
