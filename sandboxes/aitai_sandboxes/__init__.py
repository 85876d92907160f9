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
        # Last, because it downloads an image and is slow to start. On a Mac it is the only one.
        Plugin(
            "container",
            "A Podman or Docker container, with seccomp.",
            lambda _: container.create(),
            unavailable=container.unavailable,
            priority=5,
        ),
        Plugin("host", "No sandbox. Only for job code that you trust.", lambda _: host.Host()),
    ]


@hookimpl
def aitai_commands() -> list[click.Command]:
    return [container.commands]
