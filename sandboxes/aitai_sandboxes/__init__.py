"""The bundled sandbox executors, and the checks that every executor must pass."""

from collections.abc import AsyncIterator

import click
import structlog

from aitai import Check, Plugin, SandboxExecutor, hookimpl
from aitai_sandboxes import bubblewrap, commands, conformance, container, host, landlock
from aitai_sandboxes.program import no_program_sandbox, start_program

__all__ = ["no_program_sandbox", "start_program"]

log = structlog.get_logger()


@hookimpl
def aitai_sandbox_executors() -> list[Plugin[SandboxExecutor]]:
    return [
        Plugin(
            "container",
            "A Podman or Docker container, with seccomp.",
            lambda _: container.Container(container.engine_with_image()),
            unavailable=container.unavailable,
            priority=30,
        ),
        Plugin(
            "bubblewrap",
            "Namespaces made by bubblewrap, with seccomp.",
            lambda _: bubblewrap.Bubblewrap(),
            unavailable=bubblewrap.unavailable,
            priority=20,
        ),
        Plugin(
            "landlock",
            "Landlock and seccomp: needs no root and nothing installed.",
            lambda _: landlock.Landlock(),
            unavailable=landlock.unavailable,
            priority=10,
        ),
        Plugin("host", "No sandbox. Only for job code that you trust.", lambda _: host.Host()),
    ]


@hookimpl
def aitai_commands() -> list[click.Command]:
    return [commands.sandbox, container.commands]


@hookimpl
async def aitai_checks(kind: str, subject: SandboxExecutor, quick: bool) -> AsyncIterator[Check]:
    if kind != "sandbox_executor":
        return
    if not quick:
        for each in conformance.ALL:
            yield await conformance.run(subject, each)
    elif type(subject) is host.Host:
        log.warning("no sandbox: job code can read your files and keys", sandbox="host")
        yield Check("no sandbox was asked for", passed=True)
    else:
        for check in await conformance.run_quick(subject):
            yield check
