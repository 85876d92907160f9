"""Shows, explains and ships runs: progress, trackers, `report`, `retro`, `compare` and `export`."""

import os

import click

from aitai import Event, hookimpl
from aitai_report import commands
from aitai_report.progress import ProgressDisplay
from aitai_report.trackers import Trackers

_trackers, _display = Trackers(), ProgressDisplay()


@hookimpl
def aitai_commands() -> list[click.Command]:
    return [commands.report, commands.retro, commands.compare, commands.export]


@hookimpl
def aitai_event(event: Event) -> None:
    if os.environ.get("AITAI_PROGRESS") == "1":
        _display.watch(event)
    _trackers.watch(event)
