"""Explains and ships runs: reports, rankings, trackers and exports."""

import click

from aitai import Event, hookimpl
from aitai_report import commands
from aitai_report.trackers import Trackers

_trackers = Trackers()


@hookimpl
def aitai_commands() -> list[click.Command]:
    return [commands.report, commands.retro, commands.compare, commands.export]


@hookimpl
def aitai_event(event: Event) -> None:
    _trackers.watch(event)
