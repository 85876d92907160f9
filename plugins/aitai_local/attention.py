"""Attention over a tree of tokens: which nodes go together, and what each may see."""

import functools
from collections.abc import Callable, Iterator, Sequence

import attrs
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from aitai_local.fans import Fan, Path, Piece
from aitai_local.packed import cast

CPU_SPREAD, GPU_SPREAD = 64, 192
"""Sequences share an attention call until it has this many keys beyond its longest path."""
CPU_SPAN = 192
"""The most queries from one sequence in a call. Each is scored against every key, seen or not."""
FEWEST_SCORES, MOST_KEYS = 2048, 2048
"""The blocks that attend by plain products. Smaller ones would not gain. Larger ones would keep
too many scores for the backward pass."""
ONE_BLOCK = 2**15
"""Up to this many nodes times keys, more calls would cost more than the scores that they save."""


@attrs.frozen
class Block:
    """Consecutive nodes that attend together."""

    size: int
    keys: Tensor
    mask: Tensor

    def attend(self, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        """Given only the block's own keys and values."""
        is_half = queries.dtype != keys.dtype
        if is_half and self.mask.numel() >= FEWEST_SCORES and len(keys) <= MOST_KEYS:
            return self._by_products(queries, keys, values)
        q, k, v = (each.transpose(0, 1)[None] for each in (cast(queries, keys.dtype), keys, values))
        mixed = F.scaled_dot_product_attention(q, k, v, self.mask, enable_gqa=True)
        return cast(mixed[0].transpose(0, 1), queries.dtype)

    def _by_products(self, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        """In bfloat16 on a CPU. PyTorch's fused attention is no quicker in it than in float32."""
        (_, groups, width), size = keys.shape, self.size
        q = queries.view(size, groups, -1, width).permute(1, 2, 0, 3).flatten(1, 2)
        k, v = (
            each.transpose(0, 1).to(q.dtype, memory_format=torch.contiguous_format)
            for each in (keys, values)
        )
        scores = ((q * width**-0.5) @ k.mT).view(-1, size, len(keys)).add_(self._half_mask)
        mixed: Tensor = scores.softmax(-1).view(groups, -1, len(keys)) @ v
        return mixed.view(-1, size, width).transpose(0, 1)

    @functools.cached_property
    def _half_mask(self) -> Tensor:
        return self.mask.bfloat16()


@attrs.frozen
class Chunk:
    """Nodes that go through the layers at once: those of the blocks, then those of the fans."""

    nodes: list[int]
    blocks: Sequence[Block] = ()
    fans: Sequence[Fan] = ()

    def attend(self, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        groups: list[Block | Fan] = [*self.blocks, *self.fans]
        if len(groups) == len(self.blocks) == 1:
            [only] = self.blocks
            return only.attend(queries, *(x.index_select(0, only.keys) for x in (keys, values)))
        parts = queries.split_with_sizes([each.size for each in groups])
        mixed = list(map(Block.attend, self.blocks, parts, self._pick(keys), self._pick(values)))
        for fan, part in zip(self.fans, parts[len(self.blocks) :], strict=True):
            mixed.append(fan.attend(part, keys, values))
        return torch.cat(mixed)

    def attend_only(self, rows: Tensor, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        """The same for some rows alone, which in a long sequence may be very few."""
        if self.fans or 2 * len(rows) > len(queries):
            return self.attend(queries, keys, values)[rows]
        ordered, order = rows.sort()
        blocks, start = [], 0
        for block in self.blocks:
            if len(own := ordered[(ordered >= start) & (ordered < start + block.size)] - start):
                blocks.append(Block(len(own), block.keys, block.mask[own]))
            start += block.size
        return Chunk([], blocks).attend(queries[ordered], keys, values)[order.argsort()]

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


def as_one_block(work: Sequence[Piece], like: Tensor) -> Chunk | None:
    """If the work is small enough."""
    nodes = [node for path, start in work for node in path[start:]]
    keys = set().union(*(path for path, _ in work))
    return Chunk(nodes, [_block(work, like)]) if 0 < len(nodes) * len(keys) <= ONE_BLOCK else None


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
