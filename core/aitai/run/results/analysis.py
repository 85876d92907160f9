"""What a run's episodes say. The task, not the episode, is the unit of every interval."""

import collections
import math
import re
import statistics
from collections.abc import Callable, Iterable, Mapping, Sequence

import attrs

from aitai.run.results.intervals import Interval, bootstrap, difference
from aitai.run.results.status import Run
from aitai.types.events import Episode


@attrs.frozen
class Measure:
    of: Callable[[Episode], float]
    within: Callable[[Episode], tuple[float, float] | None]
    """The least and the most that it can be."""


MEASURES: Mapping[str, Measure] = {
    "reward": Measure(lambda e: e.reward.total if e.reward else math.nan, lambda e: e.reward_range),
    "valid rate": Measure(lambda e: float(e.job.status != "invalid"), lambda _: (0, 1)),
    "gain": Measure(lambda e: e.job.gain, lambda _: (-1, 1)),
}
WINDOWS = 10
FEWEST_TASKS = 5


def training(run: Run) -> list[Episode]:
    """The scored episodes of the finished steps."""
    done = len(run.steps)
    return [e for e in run.episodes if e.reward and not e.held_out and e.step <= done]


def early(run: Run) -> list[Episode]:
    """Those of the first third of the steps."""
    return [each for each in training(run) if each.step <= len(run.steps) / 3]


def late(run: Run) -> list[Episode]:
    """Those of the last third of the steps."""
    return [each for each in training(run) if each.step > len(run.steps) * 2 / 3]


def by_step(episodes: Iterable[Episode]) -> dict[int, list[Episode]]:
    steps = collections.defaultdict(list)
    for episode in episodes:
        steps[episode.step].append(episode)
    return dict(sorted(steps.items()))


def by_window(episodes: Sequence[Episode]) -> dict[int, list[Episode]]:
    """Steps pooled into ten windows at most, each under its last step."""
    steps = by_step(episodes)
    numbers, size = list(steps), math.ceil(len(steps) / WINDOWS) or 1
    windows = [numbers[start : start + size] for start in range(0, len(numbers), size)]
    return {each[-1]: [episode for step in each for episode in steps[step]] for each in windows}


def by_task(episodes: Iterable[Episode], measure: Measure) -> dict[tuple[str, int], float]:
    values = collections.defaultdict(list)
    for episode in episodes:
        values[episode.family, episode.task_seed].append(measure.of(episode))
    return {task: statistics.fmean(each) for task, each in values.items()}


def mean(episodes: Iterable[Episode], measure: Measure) -> float:
    return statistics.fmean(by_task(episodes, measure).values())


def interval(episodes: Sequence[Episode], measure: Measure) -> Interval:
    return bootstrap(list(by_task(episodes, measure).values()), measure.within(episodes[0]))


@attrs.frozen
class Change:
    """One measure on the held-out tasks that both the first and the last evaluation scored."""

    before: float
    after: float
    difference: Interval

    @property
    def clear(self) -> bool:
        """Fewer than five tasks cannot show anything, whatever their interval."""
        low, high = self.difference.low, self.difference.high
        is_enough = self.difference.n >= FEWEST_TASKS
        return is_enough and low is not None and high is not None and low * high > 0


@attrs.frozen
class NewVersion:
    """From `step` on, a family or a kind made other tasks, as in a resume after an upgrade."""

    step: int
    maker: str
    """Either "family" or "kind"."""
    name: str
    old: str
    new: str


def versions(episode: Episode) -> dict[tuple[str, str], str]:
    """Those of the family and the kind that made its task."""
    return {
        ("family", episode.family): episode.family_version,
        ("kind", episode.kind): episode.kind_version,
    }


def new_versions(run: Run) -> list[NewVersion]:
    found, seen = [], collections.defaultdict[tuple[str, str], list[str]](list)
    for episode in run.episodes:
        for maker, version in versions(episode).items():
            if version not in (earlier := seen[maker]):
                found += [NewVersion(episode.step, *maker, old, version) for old in earlier[-1:]]
                earlier.append(version)
    return found


def held_out_pairs(run: Run) -> list[tuple[Episode, Episode]]:
    """Each held-out task's episode in the first evaluation, and in the last.

    Only the latest versions count: another made other tasks from the same seeds.
    """
    replaced = {((each.maker, each.name), each.old) for each in new_versions(run)}
    held = [e for e in run.episodes if e.held_out and replaced.isdisjoint(versions(e).items())]
    if len(steps := list(by_step(each for each in held if each.reward).values())) < 2:
        return []
    first, last = ({(e.family, e.task_seed): e for e in each} for each in (steps[0], steps[-1]))
    return [(first[task], last[task]) for task in first if task in last]


def typical(pairs: Sequence[tuple[Episode, Episode]]) -> tuple[Episode, Episode]:
    """The pair whose change in gain is nearest the mean, so that no lucky one stands for all."""
    usual = statistics.fmean(after.job.gain - before.job.gain for before, after in pairs)
    return min(pairs, key=lambda pair: abs(pair[1].job.gain - pair[0].job.gain - usual))


def held_out_change(run: Run) -> dict[str, Change]:
    changes, episodes = {}, held_out_pairs(run)
    for name, measure in MEASURES.items() if episodes else ():
        pairs = [(measure.of(new), measure.of(old)) for old, new in episodes]
        after, before = map(statistics.fmean, zip(*pairs, strict=True))
        changes[name] = Change(before, after, difference(pairs, measure.within(episodes[0][1])))
    return changes


@attrs.frozen
class Failure:
    status: str
    cause: str
    episodes: Sequence[Episode]


def failures(run: Run) -> list[Failure]:
    """The commonest first. Errors that differ only in numbers or quoted text are one cause."""
    groups = collections.defaultdict(list)
    for episode in run.episodes:
        if episode.job.status != "ok":
            line = (episode.job.error or "").split("\n")[0][:300]
            cause = re.sub(r"(?<!\w)'[^']*'|\b\d+(\.\d+)?", "…", re.sub(r":\d+:", ":", line))
            groups[episode.job.status, cause].append(episode)
    found = [Failure(status, cause, each) for (status, cause), each in groups.items()]
    return sorted(found, key=lambda each: -len(each.episodes))
