"""Options and output that the commands have in common."""

import json
import sys
from collections.abc import Iterable, Sequence

import click
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from aitai.errors import printable
from aitai.types.events import Episode

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
set_option = click.option(
    "--set", "settings", multiple=True, metavar="KEY=VALUE", help="Override a config key."
)
level_option = click.option(
    "--level", type=click.Choice(["small", "full"]), help="Size of the tasks.  [default: small]"
)
kind_option = click.option(
    "--kind",
    "kinds",
    multiple=True,
    help="Kind of task, such as write, messy or repair.  [default: examples]",
)
seed_option = click.option("--seed", default=0, show_default=True, help="Seed that picks the task.")


def task_settings(level: str | None, kinds: Sequence[str]) -> tuple[str, ...]:
    """What `level_option` and `kind_option` were given, in the form of `set_option`'s values."""
    flags = {"tasks.level": level, "tasks.kinds": kinds}
    return tuple(f"{key}={json.dumps(value)}" for key, value in flags.items() if value)


def echo(text: str, *, err: bool = False) -> None:
    """Print text that may come from a job or an agent, and so must not drive the terminal."""
    click.echo(printable(text), err=err)


def print_json(document: object) -> None:
    click.echo(json.dumps(document, default=str))


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    table = Table(*(Column(Text(printable(each))) for each in header), box=None, pad_edge=False)
    for row in rows:
        table.add_row(*(Text(printable(str(cell))) for cell in row))
    Console(width=None if sys.stdout.isatty() else 1000).print(table)


def describe_episode(episode: Episode) -> str:
    """One line, for showing progress."""
    job = episode.job
    detail = printable(job.error or "").split("\n")[0][:100]
    if job.status == "ok":
        detail = f"{job.pre:.2f} -> {job.post:.2f} in {job.seconds:.0f} s"
    total = f"{episode.reward.total:.3f}" if episode.reward else "-"
    return f"{episode.id:<12} {episode.family:<10} reward {total}  {job.status}  {detail}"
