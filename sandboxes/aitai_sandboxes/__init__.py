"""The bundled sandbox executors."""

from aitai import Plugin, SandboxExecutor, hookimpl
from aitai_sandboxes import host, landlock


@hookimpl
def aitai_sandbox_executors() -> list[Plugin[SandboxExecutor]]:
    return [
        Plugin(
            "landlock",
            "Landlock and seccomp: needs no root and nothing installed.",
            lambda _: landlock.Landlock(),
            unavailable=landlock.unavailable,
        ),
        Plugin("host", "No sandbox. Only for job code that you trust.", lambda _: host.Host()),
    ]
