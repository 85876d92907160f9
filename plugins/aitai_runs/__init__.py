"""The commands over aitai's Python API: `aitai run`, `status`, `episodes` and `eval`."""

import click

from aitai import hookimpl
from aitai_runs import eval, run, status


@hookimpl
def aitai_commands() -> list[click.Command]:
    return [run.run, status.status, status.episodes, eval.evaluate]
