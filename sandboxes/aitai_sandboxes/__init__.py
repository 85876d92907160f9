"""The bundled sandbox executors."""

import click

from aitai import Plugin, SandboxExecutor, hookimpl
from aitai_sandboxes import bubblewrap, container, host, landlock


@hookimpl
def aitai_sandbox_executors() -> list[Plugin[SandboxExecutor]]:
    return [
        Plugin(
            "container",
            "A Podman or Docker container, with seccomp.",
            lambda _: container.Container(container.engine_with_image()),
            unavailable=container.unavailable,
        ),
        Plugin(
            "bubblewrap",
            "Namespaces made by bubblewrap, with seccomp.",
            lambda _: bubblewrap.Bubblewrap(),
            unavailable=bubblewrap.unavailable,
        ),
        Plugin(
            "landlock",
            "Landlock and seccomp: needs no root and nothing installed.",
            lambda _: landlock.Landlock(),
            unavailable=landlock.unavailable,
        ),
        Plugin("host", "No sandbox. Only for job code that you trust.", lambda _: host.Host()),
    ]


@hookimpl
def aitai_commands() -> list[click.Command]:
    return [container.commands]
