"""Evaluations of other agents, as levels to draw across a run's curves."""

import collections
import statistics
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import attrs

from aitai import ConfigError, Episode, Run
from aitai_report import ranking


@attrs.frozen(kw_only=True)
class Baseline:
    agent: str
    held_out: bool
    """Whether it stands beside the held-out curve, or the training one."""
    levels: Mapping[str, float]
    """Its mean reward and gain, with the families mixed as in that curve."""


def read_baselines(folders: Sequence[Path], run: Run) -> list[Baseline]:
    found = []
    for folder in folders:
        if not (folder / ranking.REPORT).is_file():
            raise ConfigError(
                f"{folder} is no finished evaluation. Make a baseline with a command such as "
                "`aitai eval rival:reference --out DIR`."
            )
        try:
            found += _beside(folder, ranking.read(folder), run)
        except (KeyError, TypeError) as error:
            raise ConfigError(f"{folder} was not written by `aitai eval` ({error!r}).") from error
    return found


def _beside(folder: Path, report: Any, run: Run) -> list[Baseline]:
    _require_alike(folder, report, run)
    scores = {name: each for name, each in report["families"].items() if each}
    found, wanted = [], []
    for held_out in (False, True):
        if not (mix := _mix([e for e in run.episodes if e.held_out == held_out])):
            continue
        wanted.append(" ".join(f"--family {family}" for family in mix))
        # An evaluation knows a family's file by its name alone.
        own = [scores.get(family) or scores.get(Path(family).name) for family in mix]
        if len(known := [each for each in own if each]) == len(mix):
            levels = {
                name: statistics.fmean([each[name]["mean"] for each in known], list(mix.values()))
                for name in ("reward", "gain")
            }
            found.append(Baseline(agent=str(report["agent"]), held_out=held_out, levels=levels))
    if wanted and not found:
        raise ConfigError(
            f"{folder} has other families than the curves of {run.folder}. Evaluate it with "
            f"{', or with '.join(wanted)}."
        )
    return found


def _mix(episodes: Sequence[Episode]) -> Mapping[str, int]:
    return collections.Counter(each.family for each in episodes)


def _require_alike(folder: Path, report: Any, run: Run) -> None:
    conditions = report["tasks"][0].get("conditions") or {}
    theirs = {key: value for key, value in conditions.items() if key.startswith("reward.")}
    theirs["tasks.level"] = report["level"]
    differing = [key for key, value in theirs.items() if run.config.get(key, value) != value]
    if "sft" in conditions.get("limits.job_tables", ()) and "sft" not in run.config["tasks.stages"]:
        differing.append("tasks.stages")
    if differing:
        keys = "".join(f"\n  {key} = {run.config[key]!r}" for key in differing)
        raise ConfigError(
            f"{folder} was scored differently from {run.folder}. Evaluate it again, and --set "
            f"these as the run has them:{keys}"
        )
