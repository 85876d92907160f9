"""Runs a coroutine from ordinary code, even while an event loop is running, as in a notebook."""

import asyncio
import contextlib
import contextvars
from collections.abc import Coroutine
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any, TypeVar

T = TypeVar("T")


def block_on(work: Coroutine[Any, Any, T]) -> T:
    """The work has a loop and a thread of its own. An interrupt cancels it, and is raised once it
    has cleaned up. A second interrupt is raised at once, and the cleaning goes on behind it.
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
        while not wait([future], 0.2).done:
            pass
    except BaseException:
        with contextlib.suppress(RuntimeError):
            loop.call_soon_threadsafe(task.cancel)
        wait([future])
        raise
    finally:
        thread.shutdown(wait=False)
    return future.result()
