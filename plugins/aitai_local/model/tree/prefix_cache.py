"""Keeps, from job to job, what a base model's layers give for the last token of a sequence.

The jobs of a group are tested on the same prompts, and mostly trained on the same ones. An entry is
computed from the base weights and its key alone, so no job can affect another through it.
"""

import collections
import hashlib
import threading
from collections.abc import Iterable, Sequence

import attrs
from torch import Tensor


def levels(depth: int) -> Sequence[int]:
    """The layers whose input is kept. A job that trains from elsewhere redoes a few layers."""
    return [
        layer for layer in range(1, depth + 1) if depth - layer <= 2 or (depth - layer) % 4 == 0
    ]


@attrs.frozen
class Entry:
    kv: Tensor
    """The keys and values of the layers below the highest of `states`."""
    states: Tensor
    """What goes into each of the first few `levels`."""

    @property
    def size(self) -> int:
        return self.kv.nbytes + self.states.nbytes


class PrefixCache:
    def __init__(self, capacity: int) -> None:
        """`capacity` is in bytes. The entry that was used longest ago makes room."""
        self.capacity, self.size = capacity, 0
        self.filling = threading.Lock()
        """Held to compute what is missing, so that jobs which start together do it once."""
        self._entries: collections.OrderedDict[bytes, Entry] = collections.OrderedDict()
        self._lock = threading.Lock()

    def get(self, keys: Iterable[bytes]) -> list[Entry | None]:
        """The entries count as used from the last to the first, so give parents first."""
        found = []
        with self._lock:
            for each in reversed(list(keys)):
                found.append(self._entries.get(each))
                if found[-1]:
                    self._entries.move_to_end(each)
        return found[::-1]

    def put(self, key: bytes, entry: Entry) -> None:
        with self._lock:
            old = self._entries.pop(key, None)
            self._entries[key] = entry = old if old and old.size > entry.size else entry
            self.size += entry.size - (old.size if old else 0)
            while self.size > self.capacity:
                self.size -= self._entries.popitem(last=False)[1].size


class Shared:
    """One tree's use of a cache. It has a key for each of the tree's nodes."""

    def __init__(self, cache: PrefixCache, root: bytes, batch_invariant: bool) -> None:
        """Only trees with the same `root` share entries.

        Where the rounding depends on the batch, an entry serves only the very same batch.
        """
        self.cache, self._root, self._batch_invariant = cache, root, batch_invariant
        self._batches = b""
        self.keys: list[bytes] = []

    def add(self, parents: Sequence[int], tokens: Sequence[int]) -> list[bytes]:
        """The keys of the tree's next nodes, which are computed together."""
        known = len(self.keys)
        if not self._batch_invariant:
            self._batches = _digest(self._batches + repr((parents, tokens)).encode())
        for parent, token in zip(parents, tokens, strict=True):
            before = self._root if parent < 0 else self.keys[parent]
            self.keys.append(_digest(before + self._batches + token.to_bytes(4)))
        return self.keys[known:]

    def touch(self) -> None:
        """An entry is of no use without those before it, so they must be the last to go."""
        self.cache.get(self.keys)


def _digest(data: bytes) -> bytes:
    """A job chooses its tokens, so the hash must be one in which it cannot find a collision."""
    return hashlib.blake2b(data, digest_size=16).digest()
