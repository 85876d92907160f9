"""Shares this machine's cores between jobs and the agent, and keeps the event loop free.

Small products gain little from a second thread, so a job on each core does more than one job on
all of them. Whoever holds a lane gets an equal share of the cores: all of them, when alone.
"""

import asyncio
import contextlib
import contextvars
import ctypes
import functools
import threading
import time
import weakref
from collections.abc import AsyncIterator, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import attrs
import torch

from aitai import InfraError

T = TypeVar("T")


@attrs.define(eq=False)
class _Lane:
    """The right to compute, on a thread of its own."""

    pool: "_Pool"
    number: int
    seconds: float = 0.0
    """The time for which it was busy, times its share of the cores."""


class _Pool:
    def __init__(self) -> None:
        self.cores = torch.get_num_threads()
        self.free, self.turn = asyncio.Semaphore(self.cores), asyncio.Lock()
        self.held: set[int] = set()
        self._busy: set[_Lane] = set()
        self._changing, self._changed = threading.Lock(), time.monotonic()

    @property
    def threads(self) -> int:
        return self.cores // max(len(self._busy), 1)

    def mark(self, lane: _Lane, *, busy: bool | None = None) -> None:
        """Bring the clocks up to date, then note whether `lane` is computing."""
        with self._changing:
            before, self._changed = self._changed, time.monotonic()
            for each in self._busy:
                each.seconds += (self._changed - before) * self.threads / self.cores
            if busy is not None:
                (self._busy.add if busy else self._busy.discard)(lane)


_pools: weakref.WeakKeyDictionary[object, _Pool] = weakref.WeakKeyDictionary()
_lane: contextvars.ContextVar[_Lane | None] = contextvars.ContextVar("lane", default=None)
_cancelled: contextvars.ContextVar[threading.Event] = contextvars.ContextVar("cancelled")


def _pool() -> _Pool:
    if (loop := asyncio.get_running_loop()) not in _pools:
        _pools[loop] = _Pool()
    return _pools[loop]


@functools.cache
def _thread(lane: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(1, f"aitai-local-{lane}")


@contextlib.asynccontextmanager
async def lane() -> AsyncIterator[None]:
    """Held for a whole piece of work. There are as many lanes as cores."""
    pool = _pool()
    async with pool.free:
        mine = _Lane(pool, min(set(range(pool.cores)) - pool.held))
        pool.held.add(mine.number)
        pool.mark(mine, busy=True)
        token = _lane.set(mine)
        try:
            yield
        finally:
            _lane.reset(token)
            pool.mark(mine, busy=False)
            pool.held.remove(mine.number)
            if not pool.held and pool.cores > 1:
                # A new thread starts with the number that was last set on any thread.
                torch.set_num_threads(pool.cores)


@contextlib.asynccontextmanager
async def lock() -> AsyncIterator[None]:
    """A lane for work that takes turns: the agent's, and whatever needs a whole GPU."""
    async with _pool().turn, lane():
        yield


@contextlib.asynccontextmanager
async def timeout(seconds: float) -> AsyncIterator[None]:
    """A limit on a lane's time. On half of the cores, its clock runs at half speed."""
    mine, loop = _lane.get(), asyncio.get_running_loop()
    assert mine
    timer: asyncio.TimerHandle

    def look() -> None:
        nonlocal timer
        mine.pool.mark(mine)
        if mine.seconds < end:
            timer = loop.call_later(max(end - mine.seconds, 0.01), look)
        else:
            limit.reschedule(loop.time())

    mine.pool.mark(mine)
    end = mine.seconds + seconds
    async with asyncio.timeout(None) as limit:
        timer = loop.call_later(seconds, look)
        try:
            yield
        finally:
            timer.cancel()


@contextlib.contextmanager
def holding(mutex: threading.Lock) -> Iterator[None]:
    """Take `mutex`. A lane that has to wait for it lends its cores, and its clock stops."""
    if not mutex.acquire(blocking=False):
        if mine := _lane.get():
            mine.pool.mark(mine, busy=False)
        mutex.acquire()
        if mine:
            mine.pool.mark(mine, busy=True)
    try:
        yield
    finally:
        mutex.release()


def check() -> None:
    """Long work calls this between its parts, to end if cancelled, or take its share of cores."""
    if (cancelled := _cancelled.get(None)) and cancelled.is_set():
        raise InterruptedError
    if (mine := _lane.get()) and torch.get_num_threads() != mine.pool.threads:
        torch.set_num_threads(mine.pool.threads)


def release_memory() -> None:
    """glibc keeps what tensors of ever new sizes leave free: gigabytes, after a few jobs."""
    with contextlib.suppress(AttributeError):
        ctypes.CDLL(None).malloc_trim(0)


async def run(work: Callable[[], T]) -> T:
    """Do `work` on the caller's lane. It has ended whenever this returns or raises."""
    mine, cancelled = _lane.get(), threading.Event()

    def checked() -> T:
        _cancelled.set(cancelled)
        check()
        return work()

    thread, context = _thread(mine.number if mine else 0), contextvars.copy_context()
    future = asyncio.get_running_loop().run_in_executor(thread, context.run, checked)
    try:
        return await asyncio.shield(future)
    except torch.OutOfMemoryError as error:
        raise InfraError("The GPU ran out of memory. Free it, or use a smaller model.") from error
    except asyncio.CancelledError:
        cancelled.set()
        await asyncio.gather(future, return_exceptions=True)
        raise
