"""A sandbox executor for a shared machine: a bundled one, at low priority and with less memory."""

import contextlib
import os
from asyncio.subprocess import Process
from collections.abc import AsyncIterator
from pathlib import Path

import attrs

import aitai


@attrs.frozen(kw_only=True)
class PoliteOptions:
    niceness: int = 5
    """How far below aitai's own priority."""
    memory_mb: int = 1536


class Polite:
    def __init__(self, options: PoliteOptions) -> None:
        self._options = options
        self._inner: aitai.SandboxExecutor = aitai.create_plugin("sandbox_executor", "landlock")

    @contextlib.asynccontextmanager
    async def start(
        self, program: Path, folder: Path, limits: aitai.SandboxLimits
    ) -> AsyncIterator[Process]:
        limits = attrs.evolve(limits, memory_mb=min(limits.memory_mb, self._options.memory_mb))
        async with self._inner.start(program, folder, limits) as process:
            with contextlib.suppress(ProcessLookupError):
                os.setpriority(os.PRIO_PROCESS, process.pid, os.nice(0) + self._options.niceness)
            yield process
