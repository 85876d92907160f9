"""What the executors share: the guard's command line, and a process that is sure to end."""

import asyncio
import contextlib
import math
import os
import signal
from asyncio.subprocess import Process, SubprocessStreamProtocol
from collections.abc import AsyncIterator, Mapping, Sequence
from pathlib import Path

from aitai import InfraError, SandboxLimits
from aitai_sandboxes.view import PYTHON

GUARD = Path(__file__).with_name("guard.py")
ENVIRONMENT = {
    "HOME": "/nonexistent",
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "PYTHONHASHSEED": "0",
    "PYTHONUTF8": "1",
    "TOKENIZERS_PARALLELISM": "false",
}


def unguardable() -> str | None:
    if not hasattr(os, "O_PATH"):
        return "It needs Linux."
    if os.uname().machine not in ("x86_64", "aarch64"):
        return "It needs an x86-64 or ARM64 processor."
    return None


def guarded(
    guard: Path, program: Path, folder: Path, packages: Path, limits: SandboxLimits
) -> list[str]:
    """Paths are as the sandbox sees them. -S keeps out site-packages and its .pth files."""
    command = [PYTHON, "-SPB", guard, program, folder, packages]
    return [*map(str, command), *guard_limits(limits)]


def guard_limits(limits: SandboxLimits) -> list[str]:
    return [str(math.ceil(limits.seconds)), str(limits.memory_mb << 20)]


@contextlib.asynccontextmanager
async def spawn(
    command: Sequence[str], environment: Mapping[str, str] = ENVIRONMENT, folder: Path = Path("/")
) -> AsyncIterator[Process]:
    """Run a command in its own session, where a terminal's Ctrl-C does not reach it.

    A sandbox must not start in the job's folder: with an empty entry in a library path, it would
    load the job's own libraries before it is confined.
    """
    loop = asyncio.get_running_loop()
    try:
        transport, protocol = await loop.subprocess_exec(
            lambda: SubprocessStreamProtocol(2**16, loop),
            *command,
            cwd=folder,
            env=environment,
            start_new_session=True,
        )
    except OSError as error:
        raise InfraError(f"The sandbox could not start {command[0]}: {error}.") from error
    process = Process(transport, protocol, loop)
    try:
        yield process
    finally:
        if process.returncode is None:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)
        # asyncio waits for the pipes too, and one that is full of unread output never ends.
        for number in range(3):
            if pipe := transport.get_pipe_transport(number):
                pipe.close()
        try:
            await process.wait()
        finally:
            transport.close()


@contextlib.asynccontextmanager
async def lifeline(command: Sequence[str]) -> AsyncIterator[None]:
    """Run a command on leaving, or when this process dies, even by SIGKILL."""
    watcher = await asyncio.create_subprocess_exec(
        *["/bin/sh", "-c", 'read -r _; "$@"', "sh", *command],
        stdin=asyncio.subprocess.PIPE,
        stdout=asyncio.subprocess.DEVNULL,
        stderr=asyncio.subprocess.DEVNULL,
        start_new_session=True,
    )
    try:
        yield
    finally:
        assert watcher.stdin
        watcher.stdin.write(b"\n")
        watcher.stdin.close()
        await _in_spite_of_stops(watcher)


async def _in_spite_of_stops(process: Process) -> None:
    """Wait for it to end. A cancellation that comes meanwhile is raised afterwards."""
    try:
        await process.wait()
    except asyncio.CancelledError:
        await _in_spite_of_stops(process)
        raise
