"""Memory for large tensors, reused because the first touch of a page is slow."""

import collections
import contextlib
import math
import weakref
from typing import Any

import numpy as np
import torch
from torch import Tensor

ALIGNMENT = 64
SMALLEST, SPARES = 2**20, 2
"""The least size that is kept for reuse, and how many are kept of each power of two."""
LARGE = 2**27


def _aligned(size: int) -> Any:
    """NumPy asks Linux for huge pages, which are quicker to touch first and to read through."""
    raw = np.empty(size + ALIGNMENT, np.uint8)
    return raw[-raw.ctypes.data % ALIGNMENT :][:size]


def fresh(count: int, dtype: torch.dtype) -> Tensor:
    return torch.from_numpy(_aligned(count * dtype.itemsize)).view(dtype)


class Buffers:
    """Hands a tensor's memory out again once nothing refers to it."""

    def __init__(self) -> None:
        self._spare: dict[int, collections.deque[Any]] = {}

    def empty(self, shape: tuple[int, ...], dtype: torch.dtype) -> Tensor:
        if (size := math.prod(shape) * dtype.itemsize) < SMALLEST:
            return torch.empty(shape, dtype=dtype)
        capacity = 1 << (size - 1).bit_length()
        whole = self._take(capacity)
        spare = self._spare.setdefault(len(whole), collections.deque(maxlen=SPARES))
        weakref.finalize(part := whole[:size], spare.append, whole)
        return torch.from_numpy(part).view(dtype).view(shape)

    def _take(self, capacity: int) -> Any:
        """A spare of twice the size costs no more memory, and a new one would."""
        for each in capacity, 2 * capacity:
            with contextlib.suppress(KeyError, IndexError):
                return self._spare[each].pop()
        # Otherwise each size that was ever needed would keep its own large spares.
        for each, spare in list(self._spare.items()):
            if min(each, capacity) >= LARGE:
                spare.clear()
        return _aligned(capacity)


_in_use: weakref.WeakSet[Buffers] = weakref.WeakSet()


def shared() -> Buffers:
    """The same for all models, for as long as any is loaded."""
    _in_use.add(found := next(iter(_in_use), None) or Buffers())
    return found
