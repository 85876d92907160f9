"""Runs coroutines from ordinary code, even where a loop is running, as in a notebook."""

import asyncio
import contextlib
import contextvars
import itertools
from collections.abc import Coroutine, Iterable
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any, TypeVar

import structlog

log = structlog.get_logger()

T = TypeVar("T")
TICKS_A_MINUTE = 300


def block_on(work: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine to its end, in a loop and a thread of its own.

    An interrupt cancels it, and is raised once it has cleaned up. A second interrupt is raised at
    once, and the cleaning goes on behind it.
    """
    loop = asyncio.new_event_loop()
    task = loop.create_task(work, context=contextvars.copy_context())

    def main() -> T:
        with asyncio.Runner(loop_factory=lambda: loop):
            return loop.run_until_complete(task)

    thread = ThreadPoolExecutor(1, "aitai")
    future = thread.submit(main)
    try:
        # In short waits, since a signal that another thread receives wakes nobody.
        for ticks in itertools.count(1):
            if wait([future], 0.2).done:
                break
            if ticks % TICKS_A_MINUTE == 0:
                log.debug("still working", minutes=ticks // TICKS_A_MINUTE)
    except BaseException as interrupt:
        with contextlib.suppress(RuntimeError):
            loop.call_soon_threadsafe(task.cancel)
        if isinstance(error := future.exception(), Exception):
            interrupt.add_note(str(error))
        raise
    finally:
        thread.shutdown(wait=False)
    return future.result()


async def together(work: Iterable[Coroutine[Any, Any, T]]) -> list[T]:
    """The result of each coroutine. The first error stops the rest, and is raised as itself."""
    try:
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(each) for each in work]
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from None
    return [each.result() for each in tasks]
