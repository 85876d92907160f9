"""The bundled sandbox executors."""

import click

from aitai import Plugin, SandboxExecutor, hookimpl
from aitai_sandboxes import bubblewrap, container, host, landlock
from aitai_sandboxes.program import no_program_sandbox, start_program

__all__ = ["no_program_sandbox", "start_program"]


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
    return [container.commands]
