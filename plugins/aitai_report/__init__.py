"""Explains runs: reports, rankings and trackers."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import click

from aitai import Event, hookimpl, read_run
from aitai_report import commands
from aitai_report.trackers import Trackers

_trackers = Trackers()


@hookimpl
def aitai_commands() -> list[click.Command]:
    return [commands.report, commands.retro, commands.compare]


@hookimpl
def aitai_figures(arms: Mapping[str, Sequence[Path]], folder: Path) -> list[Path]:
    from aitai_report import curves

    return curves.write({name: [*map(read_run, runs)] for name, runs in arms.items()}, folder)


@hookimpl
def aitai_event(event: Event) -> None:
    _trackers.watch(event)
