"""What a sandbox executor must do."""

from asyncio.subprocess import Process
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import Protocol

import attrs


@attrs.frozen(kw_only=True)
class SandboxLimits:
    """The most that a program and all its children may use. An executor may allow less."""

    seconds: float
    """Processor time. Waiting is free: the caller keeps the wall clock."""
    memory_mb: int = 2048
    processes: int = 64
    disk_mb: int = 64


class SandboxExecutor(Protocol):
    """Runs hostile Python."""

    def start(
        self, program: Path, folder: Path, limits: SandboxLimits
    ) -> AbstractAsyncContextManager[Process]:
        """Run the Python file `program`, confined, with `folder` as its read-only directory.

        The program can import verifiers, has PYTHONHASHSEED=0, and has pipes for its three
        standard streams. Leaving the context, or dying, ends it and all that it started.
        """
