"""No sandbox at all: job code can do whatever the user can."""

import contextlib
import os
import sys
from asyncio.subprocess import Process
from collections.abc import AsyncIterator
from pathlib import Path

from aitai import SandboxLimits
from aitai_sandboxes.launch import ENVIRONMENT, lifeline, spawn


class Host:
    unconfined = True
    """A config that names it is warned, and it is not checked. "auto" would check it, and fail."""

    @contextlib.asynccontextmanager
    async def start(
        self, program: Path, folder: Path, limits: SandboxLimits
    ) -> AsyncIterator[Process]:
        command = [sys.executable, "-PB", str(program.resolve())]
        async with (
            spawn(command, {**os.environ, **ENVIRONMENT}, folder) as process,
            lifeline(["kill", "-KILL", f"-{process.pid}"]),
        ):
            yield process
