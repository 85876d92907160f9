"""Opens a `Link` to this machine's own GPUs, with no SSH."""

import asyncio
import contextlib
import os
from asyncio.subprocess import PIPE, Process
from collections.abc import AsyncIterator, Sequence

from aitai_prime_rl.link import Link, open_link
from aitai_prime_rl.onboard import gpus
from aitai_prime_rl.onboard.protocol import MAX_LINE_BYTES, Fault


def hosts(wanted: Sequence[str]) -> list[str]:
    """A host for each entry of `backend.gpus`, or else for each visible GPU."""
    if not wanted and (visible := os.environ.get("CUDA_VISIBLE_DEVICES")):
        wanted = visible.split(",")
    # With no GPU to name, the machine's survey says what is wrong.
    with contextlib.suppress(Fault):
        wanted = wanted or list(gpus.listed())
    return [f"this machine#{each}" for each in wanted] or ["this machine"]


@contextlib.asynccontextmanager
async def link_to(host: str, python: str, silence: float) -> AsyncIterator[Link]:
    async with contextlib.AsyncExitStack() as stack:

        async def spawn(command: list[str]) -> Process:
            # In a session of its own, where a terminal's Ctrl-C does not reach it.
            process = await asyncio.create_subprocess_exec(
                *command,
                stdin=PIPE,
                stdout=PIPE,
                stderr=PIPE,
                limit=MAX_LINE_BYTES,
                start_new_session=True,
            )
            stack.push_async_callback(_end, process)
            return process

        async with open_link(host, spawn, python, silence) as link:
            yield link


async def _end(process: Process) -> None:
    with contextlib.suppress(ProcessLookupError):
        process.kill()
    await process.wait()
