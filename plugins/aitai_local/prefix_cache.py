"""Keeps, from job to job, what a base model's layers give for some prompts.

The jobs of a group are tested on the same prompts, and mostly trained on the same ones in the same
order. An entry holds a few prompts, and is computed from the base weights and its key alone. So a
job gets the same numbers whether or not it finds one, and no job can affect another through it.
"""

import collections
import threading
from collections.abc import Hashable

import attrs
from torch import Tensor


def keeps(layers_above: int) -> bool:
    """Whether hidden states are kept there. A job that starts elsewhere redoes a few layers."""
    return layers_above <= 2 or layers_above % 4 == 0


@attrs.frozen
class Entry:
    kv: Tensor
    """Filled for the layers below the highest of `states`."""
    states: dict[int, Tensor]
    """What goes into some of the layers, by layer."""
    size: int
    lock: threading.Lock = attrs.Factory(threading.Lock)
    """Held by whoever reads or fills it."""


class PrefixCache:
    def __init__(self, capacity: int) -> None:
        """`capacity` is in bytes. The entry that was used longest ago makes room."""
        self.capacity = capacity
        self._entries: collections.OrderedDict[Hashable, Entry] = collections.OrderedDict()
        self._lock = threading.Lock()

    def entry(self, key: Hashable, kv: Tensor, embedded: Tensor) -> Entry:
        """The entry for `key`, begun if need be with room like `kv`."""
        size = kv.nbytes + embedded.nbytes * (1 + sum(map(keeps, range(len(kv)))))
        with self._lock:
            entry = self._entries.pop(key, None)
            self._entries[key] = entry = entry or Entry(kv.new_empty(kv.shape), {0: embedded}, size)
            while sum(each.size for each in self._entries.values()) > self.capacity:
                self._entries.popitem(last=False)
        return entry
