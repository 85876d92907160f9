"""Ranks agents by their evaluations, on the tasks that all of them played."""

import json
import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import attrs

from aitai import ConfigError, Interval, bootstrap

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
        return _rank({folder: _read(folder) for folder in folders})
    except (KeyError, TypeError) as error:
        raise ConfigError(f"One {REPORT} was not written by `aitai eval` ({error!r}).") from error


def _read(folder: Path) -> Any:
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
                reward=bootstrap(column(folder, "reward")),
                behind_best=bootstrap([own - best for own, best in pairs]) if standings else None,
                gain=bootstrap(column(folder, "gain")),
                valid_rate=statistics.fmean(column(folder, "valid_rate")),
                tokens_per_episode=statistics.fmean(each["tokens"] for each in episodes),
                usd_per_episode=reports[folder]["spent_usd"] / len(episodes),
            )
        )
    return standings
