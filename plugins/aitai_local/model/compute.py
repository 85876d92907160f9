"""Shares this machine's cores between jobs and the agent, and keeps the event loop free.

Small products gain little from a second thread, so a job on each core does more than one job on
all of them. Whoever holds a lane gets an equal share of the cores: all of them, when alone. Only
work that rounds alike on any number of threads follows that share. PyTorch's number never changes.
"""

import asyncio
import contextlib
import contextvars
import ctypes
import functools
import threading
import time
import weakref
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, ParamSpec, TypeVar

import attrs
import torch

from aitai import InfraError

P = ParamSpec("P")
T = TypeVar("T")


@attrs.define(eq=False)
class _Lane:
    """The right to compute, on a thread of its own."""

    pool: "_Pool"
    number: int
    seconds: float = 0.0
    """Its thread's processor time, times its share of the cores."""
    read_at: float = 0.0

    def count(self) -> None:
        """On its own thread: bring `seconds` up to date."""
        before, self.read_at = self.read_at, time.thread_time()
        self.seconds += (self.read_at - before) * self.pool.threads / self.pool.cores


class _Pool:
    def __init__(self) -> None:
        self.cores = torch.get_num_threads()
        self.free, self.turn = asyncio.Semaphore(self.cores), asyncio.Lock()
        self.held: set[int] = set()
        self.waiting: set[_Lane | None] = set()

    @property
    def threads(self) -> int:
        return self.cores // max(len(self.held) - len(self.waiting), 1)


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
        token = _lane.set(mine)
        try:
            yield
        finally:
            _lane.reset(token)
            pool.held.remove(mine.number)


@contextlib.asynccontextmanager
async def lock() -> AsyncIterator[None]:
    """A lane for work that takes turns: the agent's, and whatever needs a whole GPU."""
    async with _pool().turn, lane():
        yield


def clock() -> Callable[[], float]:
    """How long the caller's lane computes from now on. On half of the cores, it runs at half speed.

    It stands still while the process is stopped, or waits for a core that another program has.
    """
    mine = _lane.get()
    assert mine
    start = mine.seconds
    return lambda: mine.seconds - start


def free_threads() -> int:
    """The caller's share of the cores, just now."""
    return mine.pool.threads if (mine := _lane.get()) else torch.get_num_threads()


@contextlib.contextmanager
def holding(mutex: threading.Lock) -> Iterator[None]:
    """Take `mutex`. A lane that has to wait for it lends its cores."""
    if not mutex.acquire(blocking=False):
        waiting = mine.pool.waiting if (mine := _lane.get()) else set()
        waiting.add(mine)
        mutex.acquire()
        waiting.remove(mine)
    try:
        yield
    finally:
        mutex.release()


def check() -> None:
    """Long work calls this between its parts, to end if cancelled, and to move its clock on."""
    if (cancelled := _cancelled.get(None)) and cancelled.is_set():
        raise InterruptedError
    if mine := _lane.get():
        mine.count()


def release_memory() -> None:
    """glibc keeps what tensors of ever new sizes leave free: gigabytes, after a few jobs."""
    with contextlib.suppress(AttributeError):
        ctypes.CDLL(None).malloc_trim(0)


async def run(work: Callable[[], T]) -> T:
    """Do `work` on the caller's lane. It has ended whenever this returns or raises."""
    mine, cancelled = _lane.get(), threading.Event()

    def checked() -> T:
        _cancelled.set(cancelled)
        if mine:
            # A thread keeps the number that PyTorch had when it first computed.
            if torch.get_num_threads() != mine.pool.cores:
                torch.set_num_threads(mine.pool.cores)
            mine.read_at = time.thread_time()
        result = work()
        check()
        return result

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


def threaded(work: Callable[P, T]) -> Callable[P, Coroutine[Any, Any, T]]:
    """Makes a blocking function into one that is awaited, and goes through `run`."""

    @functools.wraps(work)
    async def awaited(*arguments: P.args, **options: P.kwargs) -> T:
        return await run(lambda: work(*arguments, **options))

    return awaited
