"""The command line. Exit 0: done. 1: the thing checked or run failed. 2: wrong usage or config."""

import os
import signal
import sqlite3
import sys
import traceback
from typing import Any

import click

from aitai.cli.eval import evaluate
from aitai.cli.plugins import plugins
from aitai.cli.run import run
from aitai.cli.shared import echo
from aitai.cli.status import episodes, status
from aitai.errors import AitaiError, ConfigError, redact
from aitai.registry import installed
from aitai.run import logs

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


class Root(click.Group):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        # --verbose may stand anywhere, for the commands of plugins too.
        ctx.meta["verbose"] = "--verbose" in args
        return super().parse_args(ctx, [each for each in args if each != "--verbose"])

    def invoke(self, ctx: click.Context) -> Any:
        logs.configure(verbose=ctx.meta["verbose"])
        try:
            return super().invoke(ctx)
        except (click.ClickException, click.exceptions.Exit, click.Abort, BrokenPipeError):
            raise
        except (Exception, KeyboardInterrupt) as error:
            text = traceback.format_exc() if ctx.meta["verbose"] else ""
            notes = getattr(error, "__notes__", ())
            text += "\n".join([f"Error: {_explain(error)}", *notes])
            echo(redact(text), err=True)
            sys.exit(2 if isinstance(error, ConfigError) else 1)


def _explain(error: BaseException) -> str:
    if isinstance(error, KeyboardInterrupt):
        return "Stopped on request."
    if isinstance(error, AitaiError):
        return str(error)
    if isinstance(error, OSError | sqlite3.OperationalError):
        return f"{error}. Check the path, its permissions and the free space on its disk."
    return f"{type(error).__name__}: {error}\nThis is a bug. --verbose shows where it happened."


@click.group(cls=Root, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="aitai")
@click.option("--verbose", is_flag=True, expose_value=False, help="Show all logs, and tracebacks.")
def root() -> None:
    """Train an agent to write RL training jobs for smaller models."""


def _stop(*_: object) -> None:
    """The first signal interrupts the command, which cleans up. The second exits at once."""
    for each in STOP_SIGNALS:
        signal.signal(each, lambda *_: os._exit(1))
    os.write(2, b"\nStopping. Press Ctrl-C again to stop at once.\n")
    raise KeyboardInterrupt


def main() -> None:
    """The `aitai` command."""
    os.environ.setdefault("AITAI_PROGRESS", "1")
    for command in [*installed().commands, run, status, episodes, evaluate, plugins]:
        root.add_command(command)
    for each in STOP_SIGNALS:
        signal.signal(each, _stop)
    root(prog_name="aitai")
