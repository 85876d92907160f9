"""Shows, explains and ships runs: progress, alarms, trackers, reports and exports."""

import os
from collections.abc import Sequence

import click

from aitai import Alarm, Event, Job, Summary, Update, hookimpl
from aitai_report import alarms, commands
from aitai_report.outcome import show_outcome as show_outcome
from aitai_report.progress import ProgressDisplay
from aitai_report.trackers import Trackers

_trackers, _display = Trackers(), ProgressDisplay()


@hookimpl
def aitai_commands() -> list[click.Command]:
    return [commands.report, commands.retro, commands.compare, commands.export]


@hookimpl
def aitai_alarms(
    recent: Sequence[Summary], groups: Sequence[Sequence[Job | None]], update: Update | None
) -> list[Alarm]:
    found = alarms.find(recent, groups, update)
    return [Alarm(step=recent[-1].step, kind=kind, message=message) for kind, message in found]


@hookimpl
def aitai_event(event: Event) -> None:
    if os.environ.get("AITAI_PROGRESS") == "1":
        _display.watch(event)
    _trackers.watch(event)
