"""Where a run stands."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import attrs

from aitai.config.run import to_keys, to_table
from aitai.store.reader import RunReader
from aitai.types.events import Alarm, Episode, Summary


@attrs.frozen(kw_only=True)
class RunStatus:
    """How far a run is: what `aitai status` shows."""

    folder: Path
    state: str
    """running, finished, stopped, paused, out_of_budget, stalled, failed or crashed."""
    error: str | None
    mode: str | None
    """Whether the agent was guided or free, for a trainer that has both modes."""
    planned_steps: int
    updates: int
    checkpoint: Path | None
    spent_usd: float
    spent_on: Mapping[str, float]
    steps: tuple[Summary, ...]
    held_out: tuple[Summary, ...]
    alarms: tuple[Alarm, ...]


@attrs.frozen(kw_only=True)
class Run(RunStatus):
    """All that a run's database holds. Transcripts and jobs are in `folder`/episodes/ID."""

    id: str
    config: Mapping[str, Any]
    """By dotted key, such as "policy.lr"."""
    episodes: tuple[Episode, ...]
    spent_by_step: Mapping[int, float]
    config_table: Mapping[str, Any] = attrs.Factory(dict)
    """The config in nested tables, as its TOML file has it."""
    checkpoints: Mapping[int, Path] = attrs.Factory(dict)
    """Those that are still kept, by step."""
    packages: Mapping[str, str] = attrs.Factory(dict)
    """The version of each package that was installed when the run began."""
    starts: tuple[Mapping[str, Any], ...] = ()
    """For its start and each resume: the time, aitai's commit and the hardware."""
    models: Mapping[str, Mapping[str, str | None]] = attrs.Factory(dict)
    """The `revision` of each base model, and a digest of its `weights`, where they are known."""


def read_run(folder: str | os.PathLike[str]) -> Run:
    """Read a run, live or not."""
    status = read_status(folder)
    with RunReader(status.folder) as run:
        return Run(
            **attrs.asdict(status, recurse=False),
            id=run.fact("id"),
            config=to_keys(run.config()),
            episodes=tuple(run.episodes()),
            spent_by_step=run.spending_by_step(),
            config_table=to_table(run.config()),
            checkpoints=run.checkpoints(),
            packages=run.fact("packages"),
            starts=tuple(run.fact("starts") or ()),
            models=run.fact("models") or {},
        )


def read_status(folder: str | os.PathLike[str]) -> RunStatus:
    """Read where a run stands, without loading its episodes."""
    with RunReader(Path(folder)) as run:
        config = run.config()
        return RunStatus(
            folder=run.folder,
            state=run.state(),
            error=run.fact("error"),
            mode=config.policy.options.get("mode"),
            planned_steps=config.steps,
            updates=run.updates(),
            checkpoint=next(reversed(run.checkpoints().values()), None),
            spent_usd=run.spent_usd(),
            spent_on=run.spending(),
            steps=tuple(run.summaries(held_out=False)),
            held_out=tuple(run.summaries(held_out=True)),
            alarms=tuple(run.alarms()),
        )
