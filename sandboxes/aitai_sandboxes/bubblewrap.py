"""An executor with its own mounts, process ids and network, made by bubblewrap."""

import contextlib
import shutil
from asyncio.subprocess import Process
from collections.abc import AsyncIterator
from pathlib import Path

from aitai import SandboxLimits
from aitai_sandboxes.launch import spawn, unguardable
from aitai_sandboxes.mounts import layout


def unavailable() -> str | None:
    missing = None if shutil.which("bwrap") else "Install it: `apt install bubblewrap`."
    return unguardable() or missing


class Bubblewrap:
    @contextlib.asynccontextmanager
    async def start(
        self, program: Path, folder: Path, limits: SandboxLimits
    ) -> AsyncIterator[Process]:
        async with layout(program, folder, limits) as inside:
            command = [shutil.which("bwrap") or "bwrap", "--unshare-all", "--die-with-parent"]
            for path, real in inside.mounts.items():
                command += ["--ro-bind", str(real), str(path)]
            command += ["--dev", "/dev", "--remount-ro", "/"]
            async with spawn([*command, "--", *inside.command]) as process:
                yield process
