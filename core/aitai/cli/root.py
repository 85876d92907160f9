"""The command line. Exit 0: done. 1: the thing checked or run failed. 2: wrong usage or config."""

import contextlib
import os
import re
import signal
import sqlite3
import stat
import sys
import traceback
from typing import Any

import click

from aitai import logs
from aitai.cli import (
    calibrate,
    doctor,
    eval,
    export,
    family,
    job,
    plugins,
    run,
    sandbox,
    smoke,
    status,
    sweep,
    worker,
)
from aitai.cli.shared import echo
from aitai.errors import AitaiError, ConfigError, redact
from aitai.registry import installed

COMMANDS = (
    *(run.run, status.status, status.episodes, eval.evaluate, job.job, family.family),
    *(export.export, doctor.doctor, smoke.smoke, calibrate.calibrate),
    *(sweep.sweep, sandbox.sandbox, plugins.plugins, plugins.plugin, worker.worker),
)
NO_MEMORY = re.compile(r"MemoryError|allocate memory|out of memory")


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
    if NO_MEMORY.search(f"{error!r}"):
        return "The machine ran out of memory. Close other programs, or choose a smaller model."
    if isinstance(error, OSError | sqlite3.OperationalError):
        return f"{error}. Check the path, its permissions and the free space on its disk."
    # A package that is damaged for aitai is so for the libraries that aitai imports, too.
    cause = " ".join(installed().faults) or "This is a bug."
    return f"{type(error).__name__}: {error}\n{cause} --verbose shows where it happened."


@click.group(cls=Root, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="aitai")
@click.option("--verbose", is_flag=True, expose_value=False, help="Show all logs, and tracebacks.")
@click.pass_context
def root(context: click.Context) -> None:
    """Train an agent to write RL training jobs for smaller models."""
    for notice in installed().collect("aitai_notices", command=context.invoked_subcommand):
        echo(redact(f"warning: {notice}"), err=True)


def _stop(number: int, frame: object) -> None:
    """The first signal interrupts the command, which cleans up. A second one exits at once."""
    for each in (signal.SIGINT, signal.SIGTERM):
        signal.signal(each, lambda *_: os._exit(1))
    # A terminal that closes may send this twice, and a write to it would stop the cleaning up.
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    for stream in (1, 2) if number == signal.SIGHUP else ():
        if stat.S_ISCHR(os.fstat(stream).st_mode):
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
    with contextlib.suppress(OSError):
        os.write(2, b"\nStopping. Press Ctrl-C again to stop at once.\n")
    raise KeyboardInterrupt


def main() -> None:
    """The `aitai` command."""
    os.environ.setdefault("AITAI_PROGRESS", "1")
    # As with any name, the first plugin to offer a command keeps it.
    for command in [*reversed(installed().commands), *COMMANDS]:
        root.add_command(command)
    for each in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT):
        # `nohup` asks for the command to go on.
        if (each, signal.getsignal(each)) != (signal.SIGHUP, signal.SIG_IGN):
            signal.signal(each, _stop)
    root(prog_name="aitai")
