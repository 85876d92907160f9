"""The options that `aitai train`, `teach` and `predict` share."""

from pathlib import Path
from typing import TypeVar

import click

T = TypeVar("T")

PATH = click.Path(path_type=Path)
encoding_option = click.option(
    "--encoding", metavar="NAME", help="Encoding of a text file.  [default: detected]"
)
sheet_option = click.option(
    "--sheet", metavar="NAME", help="Sheet of a workbook.  [default: the one with the columns]"
)
agent_option = click.option(
    "--agent", metavar="AGENT", help="A run, checkpoint, adapter, URL or command:..."
)
jobs_option = click.option(
    "--jobs",
    type=click.IntRange(0),
    default=2,
    help="Jobs for the agent to write.  [default: 2 if an agent is named, or else 0]",
)


def only_one(_: click.Context, option: click.Parameter, values: tuple[T, ...]) -> T | None:
    """For an option that looks as if it could be repeated. click would keep the last, silently."""
    if len(values) > 1:
        raise click.UsageError(
            f"{option.opts[0]} is given {len(values)} times, and a model has only one. Run the "
            "command once for each."
        )
    return values[0] if values else None
