"""Shared-prefix attention, to decode on a CPU: a few new nodes on paths with a common start.

All the new nodes attend to the start together, so its keys are read once and never copied. Each
then attends to the rest of its own path, and the two results are merged by their log-sum-exps.
"""

import itertools
from collections.abc import Sequence

import attrs
import numpy as np
import torch
from torch import Tensor

from aitai_local.model.tree.work import Path, Piece, in_common

CALL_KEYS = 300
"""Another group costs about as much as copying this many keys."""
MOST_KEYS = 4096
"""The most keys that a group copies, so that they stay in the processor's cache."""
LONG_START, MOST_NODES = 256, 128
"""After a start this long, a group also takes several nodes of one path, up to so many."""


def _attend(q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """For queries by path, node, key head and head: the result, and the scores' log-sum-exp."""
    paths, nodes, groups, heads, width = q.shape
    mixed, total = torch._scaled_dot_product_flash_attention_for_cpu(
        q.transpose(1, 2).flatten(2, 3), k.transpose(1, 2), v.transpose(1, 2), attn_mask=mask
    )
    mixed, total = (
        each.reshape(paths, groups, nodes, heads, size).transpose(1, 2).flatten(0, 1)
        for each, size in ((mixed, width), (total, 1))
    )
    return mixed, total


@attrs.frozen
class Branches:
    """Paths with equally many new nodes: their keys past the common start, padded to one length."""

    paths: int
    nodes: int
    keys: Tensor
    mask: Tensor

    def attend(self, q: Tensor, keys: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
        k, v = (
            torch.unflatten(x.index_select(0, self.keys), 0, (self.paths, -1))
            for x in (keys, values)
        )
        return _attend(torch.unflatten(q, 0, (self.paths, self.nodes)), k, v, self.mask)


@attrs.frozen
class PrefixGroup:
    nodes: list[int]
    common: Tensor | slice | None
    branches: Sequence[Branches]

    @property
    def size(self) -> int:
        return len(self.nodes)

    def attend(self, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        q = torch.unflatten(queries, 1, (keys.shape[1], -1))
        parts = q.split_with_sizes([each.paths * each.nodes for each in self.branches])
        found = [own.attend(x, keys, values) for own, x in zip(self.branches, parts, strict=True)]
        near, near_total = (torch.cat(each) for each in zip(*found, strict=True))
        if self.common is not None:
            far, far_total = _attend(q[None], keys[self.common][None], values[self.common][None])
            near.lerp_(far, (far_total - near_total).sigmoid_())
        return near.flatten(1, 2)


def suits(piece: Piece) -> bool:
    path, start = piece
    return len(path) - start <= (MOST_NODES if start >= LONG_START else 1)


def group(work: Sequence[Piece], heads: int) -> list[PrefixGroup]:
    """For pieces in the order of their paths. `heads` is how many share each head of the keys."""
    groups, common, longest = [[work[0]]], [work[0][1]], len(work[0][0])
    for (before, _), (path, start) in itertools.pairwise(work):
        shared, rows = min(common[-1], start, in_common(before, path)), len(groups[-1])
        longest = max(longest, len(path))
        is_worth_it = (common[-1] - shared) * rows <= CALL_KEYS + shared
        if is_worth_it and (longest - shared) * (rows + 1) <= MOST_KEYS:
            groups[-1].append((path, start))
            common[-1] = shared
        else:
            groups.append([(path, start)])
            common.append(start)
            longest = len(path)
    return [_group(each, shared, heads) for each, shared in zip(groups, common, strict=True)]


def _group(group: Sequence[Piece], shared: int, heads: int) -> PrefixGroup:
    by_size: dict[int, list[Path]] = {}
    for path, start in group:
        by_size.setdefault(len(path) - start, []).append(path[shared:])
    common: Tensor | slice | None = None
    if first := group[0][0][:shared]:
        # A node's number is above its parent's.
        is_run = first[-1] - first[0] == shared - 1
        common = slice(first[0], first[-1] + 1) if is_run else torch.from_numpy(np.array(first))
    return PrefixGroup(
        [node for size, paths in by_size.items() for path in paths for node in path[-size:]],
        common,
        [_branches(paths, size, heads) for size, paths in by_size.items()],
    )


def _branches(paths: Sequence[Path], size: int, heads: int) -> Branches:
    lengths = np.array([len(path) for path in paths])
    keys = np.empty((len(paths), lengths.max()), dtype=np.int64)
    for row, path in enumerate(paths):
        # The padding is a real node, since empty memory may hold NaN.
        keys[row, : len(path)], keys[row, len(path) :] = path, path[-1]
    places = lengths[:, None] - size + np.arange(size).repeat(heads)
    mask = np.where(np.arange(lengths.max()) <= places[..., None], 0, -np.inf).astype(np.float32)
    return Branches(
        len(paths), size, torch.from_numpy(keys.ravel()), torch.from_numpy(mask)[:, None]
    )
