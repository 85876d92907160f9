"""What a sandbox executor must do."""

from asyncio.subprocess import Process
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import Protocol

import attrs


@attrs.frozen(kw_only=True)
class SandboxLimits:
    seconds: float
    memory_mb: int = 2048
    processes: int = 64
    disk_mb: int = 64


class SandboxExecutor(Protocol):
    """Runs hostile Python."""

    def start(
        self, program: Path, folder: Path, limits: SandboxLimits
    ) -> AbstractAsyncContextManager[Process]:
        """Run the Python file `program`, confined, with `folder` as its read-only directory.

        The program can import verifiers, and has pipes for its three standard streams. Leaving
        the context ends it and all that it started.
        """
