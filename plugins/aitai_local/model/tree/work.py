"""The nodes of a prefix tree that go through the layers together."""

import bisect
import functools
import itertools
from collections.abc import Callable, Iterator, Sequence

import attrs

Path = list[int]
Piece = tuple[Path, int]
"""A path, and the place from which its nodes are to be computed."""


def in_common(one: Sequence[int], other: Sequence[int]) -> int:
    """The length of the start that both have."""
    if one == other:
        return len(one)
    ends = range(1, min(len(one), len(other)) + 1)
    return bisect.bisect(ends, False, key=lambda end: one[:end] != other[:end])


@attrs.frozen
class Work:
    """Each node stands in one piece, after its parent. The pieces are in their paths' order."""

    pieces: Sequence[Piece]
    parents: Sequence[int]
    """Those of all the tree's nodes. A root has -1."""

    @classmethod
    def on(
        cls, paths: Sequence[Path], done: Callable[[int], bool], parents: Sequence[int]
    ) -> "Work":
        """The nodes of `paths` that are not done. Paths with a common start must be adjacent."""
        pieces: list[Piece] = []
        taken: set[int] = set()
        for path in paths:
            start = len(path)
            while start and not (path[start - 1] in taken or done(path[start - 1])):
                start -= 1
            if start < len(path):
                taken.update(path[start:])
                pieces.append((path, start))
        return cls(pieces, parents)

    @functools.cached_property
    def nodes(self) -> list[int]:
        return [node for path, start in self.pieces for node in path[start:]]

    @functools.cached_property
    def depths(self) -> list[int]:
        return [depth for path, start in self.pieces for depth in range(start, len(path))]

    def leading_to(self, rows: Sequence[int]) -> list[int]:
        """The places among `nodes` of those at `rows`, and of their ancestors."""
        needed = {self.nodes[row] for row in rows}
        for node in reversed(self.nodes):
            if node in needed:
                needed.add(self.parents[node])
        return [row for row, node in enumerate(self.nodes) if node in needed]

    def split(self, most: int) -> Iterator["Work"]:
        """Parts of up to `most` nodes, which must run in this order."""
        part: list[Piece] = []
        room = most
        for path, start in self.pieces:
            while start < len(path):
                end = min(len(path), start + room)
                part.append((path[:end], start))
                start, room = end, room - (end - start)
                if not room:
                    yield Work(part, self.parents)
                    part, room = [], most
        if part:
            yield Work(part, self.parents)

    def alone(self, given: Path) -> "Work":
        """As a tree of only the `given` ancestors and then its own nodes, numbered afresh."""
        number = {node: new for new, node in enumerate(itertools.chain(given, self.nodes))}
        pieces = [([number[node] for node in path], start) for path, start in self.pieces]
        return Work(pieces, [number.get(self.parents[node], -1) for node in number])
