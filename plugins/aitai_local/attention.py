"""Attention over a tree of tokens: which nodes go together, and what each may see."""

import bisect
import itertools
from collections.abc import Callable, Iterator, Sequence

import attrs
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

CPU_SPREAD, GPU_SPREAD = 64, 192
"""Sequences share an attention call until it has this many keys beyond its longest path."""
CPU_SPAN = 192
"""The most queries from one sequence in a call. Each is scored against every key, seen or not."""
FAN_CALL_KEYS = 300
"""Another call costs about as much as copying this many keys."""
FAN_KEYS = 4096
"""The most keys that one call copies, so that they stay in the processor's cache."""

Path = list[int]
Piece = tuple[Path, int]
"""A path, and the place from which its nodes are to be computed."""


@attrs.frozen
class Block:
    """Consecutive nodes that attend together."""

    size: int
    keys: Tensor
    mask: Tensor

    def attend(self, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        """Given only the block's own keys and values."""
        q, k, v = (each.transpose(0, 1)[None] for each in (queries, keys, values))
        mixed = F.scaled_dot_product_attention(q, k, v, self.mask, enable_gqa=True)
        return mixed[0].transpose(0, 1)


@attrs.frozen
class Fan:
    """One new node on each of several paths, as in decoding. Their common start is read once."""

    size: int
    common: Tensor | slice
    own: Tensor
    """The rest of each path, padded to one length, as rows of the keys for each head."""
    padding: Tensor

    def attend(self, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        rows, (_, groups, width) = self.size, keys.shape
        k, v = (
            each.view(-1, width).index_select(0, self.own).view(groups * rows, -1, width)
            for each in (keys, values)
        )
        q = (queries * width**-0.5).view(rows, groups, -1, width).transpose(0, 1).contiguous()
        near = torch.baddbmm(self.padding, q.flatten(0, 1), k.mT)
        far = q.flatten(1, 2) @ keys[self.common].permute(1, 2, 0)
        odds = torch.cat([far, near.view(*far.shape[:2], -1)], -1).softmax(-1)
        far, own = odds.split_with_sizes([far.shape[2], near.shape[2]], -1)
        mixed = (own.view(near.shape) @ v).view(groups, -1, width)
        mixed.baddbmm_(far, values[self.common].transpose(0, 1))
        return mixed.view(q.shape).transpose(0, 1).reshape(queries.shape)


@attrs.frozen
class Chunk:
    """Nodes that go through the layers at once: those of the blocks, then those of the fans."""

    nodes: list[int]
    blocks: Sequence[Block] = ()
    fans: Sequence[Fan] = ()

    def attend(self, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        groups: list[Block | Fan] = [*self.blocks, *self.fans]
        parts = queries.split_with_sizes([each.size for each in groups])
        mixed = list(map(Block.attend, self.blocks, parts, self._pick(keys), self._pick(values)))
        for fan, part in zip(self.fans, parts[len(self.blocks) :], strict=True):
            mixed.append(fan.attend(part, keys, values))
        return torch.cat(mixed)

    def _pick(self, rows: Tensor) -> Iterator[Tensor]:
        if not rows.requires_grad:
            return (rows.index_select(0, each.keys) for each in self.blocks)
        # Going back through each selection costs as much as all the rows, so there is only one.
        picked = rows.index_select(0, torch.cat([each.keys for each in self.blocks]))
        return iter(picked.split_with_sizes([len(each.keys) for each in self.blocks]))


def pieces(paths: Sequence[Path], done: Callable[[int], bool]) -> list[Piece]:
    """Each node that is not done stands in one piece, after its parent."""
    found: list[Piece] = []
    taken: set[int] = set()
    for path in sorted(paths):
        start = len(path)
        while start and not (path[start - 1] in taken or done(path[start - 1])):
            start -= 1
        if start < len(path):
            taken.update(path[start:])
            found.append((path, start))
    return found


def chunks(work: Sequence[Piece], like: Tensor, most: int | None = None) -> list[Chunk]:
    """Chunks of up to `most` nodes, with masks of the type and on the device of `like`."""
    spread, span = (CPU_SPREAD, CPU_SPAN) if like.is_cpu else (GPU_SPREAD, 2**20)
    groups: list[list[list[Piece]]] = []
    keys: set[int] = set()
    in_chunk = in_block = 0
    for path, first in work:
        for start in range(first, len(path), step := min(span, most or span)):
            piece = path[: start + step]
            size = len(piece) - start
            in_chunk, in_block = in_chunk + size, in_block + size
            keys.update(piece)
            if not groups or (most and in_chunk > most):
                groups.append([[]])
                in_chunk, in_block, keys = size, size, set(piece)
            elif in_block > span or len(keys) > len(piece) + spread:
                groups[-1].append([])
                in_block, keys = size, set(piece)
            groups[-1][-1].append((piece, start))
    return [
        Chunk(
            [node for group in chunk for path, start in group for node in path[start:]],
            [_block(group, like) for group in chunk],
        )
        for chunk in groups
    ]


def _block(group: Sequence[Piece], like: Tensor) -> Block:
    keys = np.unique(np.concatenate([path for path, _ in group]))
    masks = []
    for path, start in group:
        mask = np.full((len(path) - start, len(keys)), -np.inf, dtype=np.float32)
        sees = np.tri(len(mask), len(path), start, dtype=bool)
        mask[:, np.searchsorted(keys, path)] = np.where(sees, 0, -np.inf)
        masks.append(mask)
    bias = torch.from_numpy(np.concatenate(masks)).to(like)
    return Block(len(bias), torch.from_numpy(keys).to(like.device), bias)


def step(paths: Sequence[Path], heads: int) -> Chunk:
    """The last node of each of these sorted paths, on a CPU. `heads` counts those of the keys."""
    groups, common, longest = [[paths[0]]], [len(paths[0]) - 1], len(paths[0])
    for before, path in itertools.pairwise(paths):
        shared, rows = min(common[-1], _in_common(before, path)), len(groups[-1])
        longest = max(longest, len(path))
        is_worth_it = (common[-1] - shared) * rows <= FAN_CALL_KEYS + shared
        if is_worth_it and (longest - shared) * (rows + 1) <= FAN_KEYS:
            groups[-1].append(path)
            common[-1] = shared
        else:
            groups.append([path])
            common.append(len(path) - 1)
            longest = len(path)
    fans = [_fan(group, shared, heads) for group, shared in zip(groups, common, strict=True)]
    return Chunk([path[-1] for path in paths], fans=fans)


def _in_common(one: Path, other: Path) -> int:
    """Paths that have parted never meet again."""
    places = range(min(len(one), len(other)))
    return bisect.bisect(places, False, key=lambda place: one[place] != other[place])


def _fan(paths: Sequence[Path], shared: int, heads: int) -> Fan:
    own = np.empty((len(paths), max(map(len, paths)) - shared), dtype=np.int64)
    padding = np.zeros(own.shape, dtype=np.float32)
    for row, path in enumerate(paths):
        # The padding is a real node, since empty memory may hold NaN.
        length = len(path) - shared
        own[row, :length], own[row, length:] = path[shared:], path[-1]
        padding[row, length:] = -np.inf
    start = paths[0][:shared]
    first = start[0] if start else 0
    is_run = not start or start[-1] - first == shared - 1
    return Fan(
        len(paths),
        slice(first, first + shared) if is_run else torch.from_numpy(np.array(start)),
        torch.from_numpy((own * heads + np.arange(heads)[:, None, None]).ravel()),
        torch.from_numpy(np.tile(padding, (heads, 1)))[:, None],
    )
