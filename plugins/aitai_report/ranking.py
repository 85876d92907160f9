"""Ranks agents by their evaluations, on the tasks that all of them played."""

import itertools
import json
import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import attrs

from aitai import ConfigError, Interval, bootstrap
from aitai.run.results.intervals import difference

REPORT = "eval.json"


@attrs.frozen(kw_only=True)
class Standing:
    evaluation: Path
    agent: str
    reward: Interval
    behind_best: Interval | None
    """The difference in reward from the first agent, task by task."""
    gain: Interval
    valid_rate: float
    tokens_per_episode: float
    usd_per_episode: float


def rank(folders: Sequence[Path]) -> list[Standing]:
    """The highest mean reward first."""
    try:
        return _rank({folder: read(folder) for folder in folders})
    except (KeyError, TypeError) as error:
        raise ConfigError(f"One {REPORT} was not written by `aitai eval` ({error!r}).") from error


def read(folder: Path) -> Any:
    if not (folder / REPORT).is_file():
        raise ConfigError(
            f"{folder} has no {REPORT}. Compare only runs, or only finished evaluations. To rank "
            "a run's agent beside others, score it first with `aitai eval`."
        )
    try:
        return json.loads((folder / REPORT).read_bytes())
    except ValueError as error:
        raise ConfigError(f"{folder / REPORT} is damaged ({error}). Evaluate again.") from error


def _form(episode: Any) -> tuple[str, ...]:
    """With another kind, or another version of it or of the family, a seed gives another task."""
    versions = (episode.get(each, "1") for each in ("kind_version", "family_version"))
    return episode.get("kind", "examples"), *versions


def _require_alike(conditions: dict[Path, Any]) -> None:
    """Of two evaluations on one task. A key that came with either agent is not recorded."""
    (one, ours), (other, theirs) = conditions.items()
    if not (ours or theirs):
        return
    if not (ours and theirs):
        raise ConfigError(
            f"{other if ours else one} is from an earlier aitai, which drew other hidden items. "
            "Evaluate its agent again."
        )
    if differing := [key for key in ours if theirs.get(key, ours[key]) != ours[key]]:
        lines = "".join(f"\n  {key}: {ours[key]} and {theirs[key]}" for key in differing)
        raise ConfigError(
            f"{one} and {other} cannot be ranked, since they were scored differently. Evaluate "
            f"them with the same settings, families and AITAI_HIDDEN_SEED.{lines}"
        )


def _rank(reports: dict[Path, Any]) -> list[Standing]:
    tasks = {
        folder: {
            (report["level"], task["family"], task["task_seed"], *_form(task["episodes"][0])): task
            for task in report["tasks"]
            if task["reward"] is not None
        }
        for folder, report in reports.items()
    }
    if not (shared := sorted(set.intersection(*map(set, tasks.values())))):
        raise ConfigError(
            "These evaluations have no task in common. Give each the same families, level, kind of "
            "task and seed, and make them with the same version of aitai."
        )

    for key, (one, other) in itertools.product(shared, itertools.combinations(tasks, 2)):
        _require_alike({folder: tasks[folder][key].get("conditions") for folder in (one, other)})
    within = next(iter(tasks.values()))[shared[0]]["episodes"][0].get("reward_range", (0, 1))

    def column(folder: Path, name: str) -> list[float]:
        return [tasks[folder][key][name] for key in shared]

    order = sorted(reports, key=lambda folder: -sum(column(folder, "reward")))
    standings: list[Standing] = []
    for folder in order:
        episodes = [each for task in reports[folder]["tasks"] for each in task["episodes"]]
        pairs = zip(column(folder, "reward"), column(order[0], "reward"), strict=True)
        standings.append(
            Standing(
                evaluation=folder,
                agent=reports[folder]["agent"],
                reward=bootstrap(column(folder, "reward"), within),
                behind_best=difference(pairs, within) if standings else None,
                gain=bootstrap(column(folder, "gain"), (-1, 1)),
                valid_rate=statistics.fmean(column(folder, "valid_rate")),
                tokens_per_episode=statistics.fmean(each["tokens"] for each in episodes),
                usd_per_episode=reports[folder]["spent_usd"] / len(episodes),
            )
        )
    return standings
