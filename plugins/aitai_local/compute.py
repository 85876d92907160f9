"""One thread does all the tensor work, so the event loop stays free and cores are not shared."""

import asyncio
import contextlib
import ctypes
import threading
import weakref
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import torch

from aitai import InfraError

T = TypeVar("T")

_thread = ThreadPoolExecutor(1, "aitai-local")
_cancelled = threading.Event()
_locks: weakref.WeakKeyDictionary[object, asyncio.Lock] = weakref.WeakKeyDictionary()


def lock() -> asyncio.Lock:
    """Held for a whole piece of work, so that a job's clock never runs on another's work."""
    return _locks.setdefault(asyncio.get_running_loop(), asyncio.Lock())


def check() -> None:
    """Long work calls this between its parts, to end early once its caller is cancelled."""
    if _cancelled.is_set():
        raise InterruptedError


def release_memory() -> None:
    """glibc keeps what tensors of ever new sizes leave free: gigabytes, after a few jobs."""
    with contextlib.suppress(AttributeError):
        ctypes.CDLL(None).malloc_trim(0)


async def run(work: Callable[[], T]) -> T:
    """Do `work` on the thread, with `lock()` held. It has ended whenever this returns or raises."""
    future = asyncio.get_running_loop().run_in_executor(_thread, work)
    try:
        return await asyncio.shield(future)
    except torch.OutOfMemoryError as error:
        raise InfraError("The GPU ran out of memory. Free it, or use a smaller model.") from error
    except asyncio.CancelledError:
        _cancelled.set()
        try:
            await asyncio.gather(future, return_exceptions=True)
        finally:
            _thread.submit(_cancelled.clear)
        raise
