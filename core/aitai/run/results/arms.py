"""Compares arms: runs that differ only in their seed. The seed is the unit of every interval."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

import attrs

from aitai.run.results import analysis
from aitai.run.results.analysis import MEASURES, Measure
from aitai.run.results.intervals import Interval, bootstrap, difference
from aitai.run.results.status import Run
from aitai.store.reader import checksum
from aitai.store.writer import INPUTS
from aitai.types.events import Episode

Verdict = Literal["first", "same", "higher", "lower", "noise", "too_few_seeds"]
BySeed = Mapping[int, Sequence[Episode]]
NO_EFFECT = ("seed", "budget_usd", "keep", "sandbox")


@attrs.frozen(kw_only=True)
class Scores:
    reward: Interval
    gain: Interval
    difference: Interval | None
    """In reward, from the first arm, seed by seed. None if the two share no seed."""
    gain_difference: Interval | None
    verdict: Verdict
    """On `difference`, or on `gain_difference` if the arms have different rewards."""
    same_tasks: bool


@attrs.frozen(kw_only=True)
class Arm(Scores):
    """Its own scores are those of the last third of its steps."""

    name: str
    seeds: tuple[int, ...]
    runs: tuple[Path, ...]
    stalled: tuple[int, ...]
    """The seeds on which `patience` cut it short."""
    same_as: str | None
    """The first earlier arm that has the same settings."""
    same_reward: bool
    """Whether it is rewarded as the first arm is."""
    held_out: Scores | None
    """Those of the evaluation after the last step, if every run has one."""


def settings(run: Run) -> dict[str, Any]:
    """All that makes a run the experiment that it is, but for its seed."""
    keys = {k: v for k, v in run.config.items() if k.partition(".")[0] not in NO_EFFECT}
    files = checksum(run.folder / INPUTS)
    return keys | {INPUTS: sorted(v for k, v in files.items() if not k.endswith(".pyc"))}


def group(runs: Sequence[Run]) -> list[list[Run]]:
    """Runs with the same settings are one arm. A seed that comes again begins another."""
    arms: list[tuple[dict[str, Any], dict[int, Run]]] = []
    for run in runs:
        own, seed = settings(run), run.config["seed"]
        arm = next((each for keys, each in arms if keys == own and seed not in each), {})
        if not arm:
            arms.append((own, arm))
        arm[seed] = run
    return [list(each.values()) for _, each in arms]


def over_seeds(seeds: Sequence[Sequence[Episode]], measure: Measure) -> Interval:
    return bootstrap([analysis.mean(each, measure) for each in seeds], measure.within(seeds[0][0]))


def compare(arms: Mapping[str, Sequence[Run]]) -> list[Arm]:
    """Each arm against the first. Every run must have late episodes."""
    keys = {name: settings(runs[0]) for name, runs in arms.items()}
    (first, base), found = next(iter(arms.items())), []
    for name, runs in arms.items():
        twin = next(each for each in arms if keys[each] == keys[name])
        same_reward = _reward(runs[0]) == _reward(base[0])
        known: Verdict | None = "first" if name == first else "same" if twin == first else None
        late, held_out = (
            _scores(_by_seed(runs, part), _by_seed(base, part), known, same_reward)
            for part in (analysis.late, _last_evaluation)
        )
        assert late
        found.append(
            Arm(
                **attrs.asdict(late, recurse=False),
                name=name,
                seeds=tuple(run.config["seed"] for run in runs),
                runs=tuple(run.folder for run in runs),
                stalled=tuple(run.config["seed"] for run in runs if run.state == "stalled"),
                same_as=None if twin == name else twin,
                same_reward=same_reward,
                held_out=held_out,
            )
        )
    return found


def _reward(run: Run) -> dict[str, Any]:
    return {key: value for key, value in run.config.items() if key.startswith("reward.")}


def _last_evaluation(run: Run) -> list[Episode]:
    return [e for e in run.episodes if e.held_out and e.reward and e.step == len(run.steps)]


def _by_seed(runs: Sequence[Run], part: Callable[[Run], list[Episode]]) -> BySeed:
    """Nothing, unless every run has some: the seeds that got so far may be the good ones."""
    found = {run.config["seed"]: part(run) for run in runs}
    return found if all(found.values()) else {}


def _scores(own: BySeed, first: BySeed, known: Verdict | None, same_reward: bool) -> Scores | None:
    if not own:
        return None
    pairs = [(own[seed], first[seed]) for seed in own if seed in first]
    reward, gain = (_difference(pairs, MEASURES[name]) for name in ("reward", "gain"))
    return Scores(
        reward=over_seeds(list(own.values()), MEASURES["reward"]),
        gain=over_seeds(list(own.values()), MEASURES["gain"]),
        difference=reward,
        gain_difference=gain,
        verdict=known or _verdict(reward if same_reward else gain),
        same_tasks=all(_tasks(one) == _tasks(other) for one, other in pairs),
    )


def _tasks(episodes: Sequence[Episode]) -> set[object]:
    return {(e.task_seed, *analysis.versions(e).items()) for e in episodes}


def _difference(
    pairs: Sequence[tuple[Sequence[Episode], Sequence[Episode]]], measure: Measure
) -> Interval | None:
    if not pairs:
        return None
    means = [(analysis.mean(one, measure), analysis.mean(other, measure)) for one, other in pairs]
    within, others = (measure.within(each[0]) for each in pairs[0])
    # Means of whole runs do not tie by chance, so the interval of an exact tie is not widened.
    is_tie = all(one == other for one, other in means)
    return difference(means, within if within == others and not is_tie else None)


def _verdict(found: Interval | None) -> Verdict:
    if not found or found.low is None or found.high is None:
        return "too_few_seeds"
    return "higher" if found.low > 0 else "lower" if found.high < 0 else "noise"
