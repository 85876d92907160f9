"""Keeps, from job to job, what a base model's layers give for a set of prompts.

The jobs of a group are tested on the same prompts, and mostly trained on the same ones. An entry is
always computed whole, from the base weights and its key alone. So a job gets the very same numbers
whether or not it finds one, and no job can affect another through it.
"""

import collections
from collections.abc import Hashable

import attrs
from torch import Tensor

STRIDE = 4
"""Hidden states are kept at every fourth layer, counted from the top."""


@attrs.frozen
class Entry:
    kv: Tensor
    """Filled for the layers below the highest of `states`."""
    states: dict[int, Tensor]
    """What goes into some of the layers, by layer."""
    size: int


class PrefixCache:
    def __init__(self, capacity: int) -> None:
        """`capacity` is in bytes. The entry that was used longest ago makes room."""
        self.capacity = capacity
        self._entries: collections.OrderedDict[Hashable, Entry] = collections.OrderedDict()

    def entry(self, key: Hashable, kv: Tensor, embedded: Tensor) -> Entry | None:
        """The entry for `key`, begun if need be with room like `kv`. None if it would not fit."""
        size = kv.nbytes + embedded.nbytes * (len(kv) // STRIDE + 2)
        if size > self.capacity:
            return None
        entry = self._entries.pop(key, None) or Entry(kv.new_empty(kv.shape), {0: embedded}, size)
        while size + sum(each.size for each in self._entries.values()) > self.capacity:
            self._entries.popitem(last=False)
        self._entries[key] = entry
        return entry
