"""Where a run stands."""

from collections.abc import Mapping
from pathlib import Path

import attrs

from aitai.events import Alarm, Summary
from aitai.store.reader import RunReader


@attrs.frozen(kw_only=True)
class RunStatus:
    folder: Path
    state: str
    """running, finished, stopped, paused, out_of_budget, failed or crashed."""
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


def read_status(folder: Path) -> RunStatus:
    with RunReader(folder) as run:
        config = run.config()
        return RunStatus(
            folder=folder,
            state=run.state(),
            error=run.fact("error"),
            mode=config.policy.options.get("mode"),
            planned_steps=config.steps,
            updates=run.updates(),
            checkpoint=run.checkpoint(),
            spent_usd=run.spent_usd(),
            spent_on=run.spending(),
            steps=tuple(run.summaries(held_out=False)),
            held_out=tuple(run.summaries(held_out=True)),
            alarms=tuple(run.alarms()),
        )
