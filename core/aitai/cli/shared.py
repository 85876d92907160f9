"""Options and output that the commands have in common."""

import asyncio
import json
import os
import signal
import sys
from collections.abc import Coroutine, Iterable, Sequence
from pathlib import Path
from typing import Any, TypeVar

import click
from rich.console import Console
from rich.table import Table
from rich.text import Text

from aitai.errors import AitaiError
from aitai.logs import printable

T = TypeVar("T")

PATH = click.Path(path_type=Path)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
set_option = click.option(
    "--set", "settings", multiple=True, metavar="KEY=VALUE", help="Override a config key."
)
level_option = click.option(
    "--level", type=click.Choice(["small", "full"]), help="The task's size.  [default: small]"
)
seed_option = click.option("--seed", default=0, show_default=True, help="Picks the task.")


def print_json(document: object) -> None:
    click.echo(json.dumps(document, default=str))


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    table = Table(*header, box=None, pad_edge=False)
    for row in rows:
        table.add_row(*(Text(printable(str(cell))) for cell in row))
    Console(width=None if sys.stdout.isatty() else 1000).print(table)


def number(value: float | None, form: str = ".3f") -> str:
    return "-" if value is None else format(value, form)


def until_stopped(work: Coroutine[Any, Any, T]) -> T:
    """The first Ctrl-C or SIGTERM cancels the work, which cleans up. The second exits at once."""

    async def main() -> T:
        task, loop = asyncio.ensure_future(work), asyncio.get_running_loop()

        def stop(*_: object) -> None:
            for each in previous:
                signal.signal(each, lambda *_: os._exit(1))
            os.write(2, b"\nStopping. Press Ctrl-C again to stop at once.\n")
            loop.call_soon_threadsafe(task.cancel)

        previous = {each: signal.getsignal(each) for each in (signal.SIGINT, signal.SIGTERM)}
        for each in previous:
            signal.signal(each, stop)
        try:
            return await task
        except asyncio.CancelledError:
            raise AitaiError("Stopped on request.") from None
        finally:
            for each, handler in previous.items():
                signal.signal(each, handler)

    return asyncio.run(main())
