"""Time limits that a pause does not use up, whether by Ctrl-Z or by a closed laptop."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Callable, Iterator

TICK_SECONDS = 0.1

Clock = Callable[[], float]


class Stopwatch:
    """A clock that is read at every tick. A longer gap was a pause, and counts for little."""

    def __init__(self) -> None:
        self._seconds, self._read_at, self._running = 0.0, time.monotonic(), True

    def __call__(self) -> float:
        before, self._read_at = self._read_at, time.monotonic()
        self._seconds += self._running * min(self._read_at - before, 2 * TICK_SECONDS)
        return self._seconds

    @contextlib.contextmanager
    def stopped(self) -> Iterator[None]:
        self()
        self._running = False
        try:
            yield
        finally:
            self()
            self._running = True


@contextlib.asynccontextmanager
async def time_limit(seconds: float, clock: Clock | None = None) -> AsyncIterator[None]:
    """Like `asyncio.timeout`, less any time in which this process could not run."""
    loop, read = asyncio.get_running_loop(), clock or Stopwatch()
    timer: asyncio.Handle

    def tick() -> None:
        nonlocal timer
        if read() < seconds:
            timer = loop.call_later(TICK_SECONDS, tick)
        else:
            limit.reschedule(loop.time())

    async with asyncio.timeout(None) as limit:
        timer = loop.call_soon(tick)
        try:
            yield
        finally:
            timer.cancel()
