"""Explains runs: reports, rankings and trackers."""

import click

from aitai import Event, hookimpl
from aitai_report import commands
from aitai_report.trackers import Trackers

_trackers = Trackers()


@hookimpl
def aitai_commands() -> list[click.Command]:
    return [commands.report, commands.retro, commands.compare]


@hookimpl
def aitai_event(event: Event) -> None:
    _trackers.watch(event)
