"""Attention over a tree of tokens, in PyTorch: which nodes go together, and what each may see."""

import itertools
from collections.abc import Iterator, Sequence

import attrs
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from aitai_local.model.tree import shared_prefix
from aitai_local.model.tree.shared_prefix import PrefixGroup
from aitai_local.model.tree.work import Piece

CPU_SPREAD, GPU_SPREAD = 64, 192
"""Sequences share an attention call until it has this many keys beyond its longest path."""
CPU_SPAN = 192
"""The most queries from one sequence in a call. Each is scored against every key, seen or not."""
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
        q, k, v = (each.transpose(0, 1)[None] for each in (queries, keys, values))
        if not q.is_cpu:
            # No fused CUDA kernel takes both a mask and shared heads, and the fallback keeps a
            # score for every query, key and head.
            k, v = (each.repeat_interleave(q.shape[1] // k.shape[1], 1) for each in (k, v))
        mixed = F.scaled_dot_product_attention(q, k, v, self.mask, enable_gqa=q.is_cpu)
        return mixed[0].transpose(0, 1)


@attrs.frozen
class Chunk:
    """Nodes that go through the layers at once: those of the blocks, then of the prefix groups."""

    nodes: list[int]
    blocks: Sequence[Block] = ()
    prefix_groups: Sequence[PrefixGroup] = ()

    def attend(self, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        groups: list[Block | PrefixGroup] = [*self.blocks, *self.prefix_groups]
        parts = queries.split_with_sizes([each.size for each in groups])
        mixed = list(map(Block.attend, self.blocks, parts, self._pick(keys), self._pick(values)))
        for group, part in zip(self.prefix_groups, parts[len(self.blocks) :], strict=True):
            mixed.append(group.attend(part, keys, values))
        return torch.cat(mixed)

    def attend_only(self, rows: Tensor, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        """The same for some rows alone, which in a long sequence may be very few."""
        if self.prefix_groups or 2 * len(rows) > len(queries):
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


def in_blocks(work: Sequence[Piece], like: Tensor) -> Chunk:
    """With masks of the type and on the device of `like`. The nodes keep their order."""
    spread, span = (CPU_SPREAD, CPU_SPAN) if like.is_cpu else (GPU_SPREAD, 2**20)
    groups: list[list[Piece]] = []
    keys: set[int] = set()
    in_block = 0
    for path, first in work:
        for start in range(first, len(path), span):
            piece = path[: start + span]
            in_block += (size := len(piece) - start)
            keys.update(piece)
            if not groups or in_block > span or len(keys) > len(piece) + spread:
                groups.append([])
                in_block, keys = size, set(piece)
            groups[-1].append((piece, start))
    return Chunk(_nodes(work), [_block(group, like) for group in groups])


def for_decoding(work: Sequence[Piece], like: Tensor, heads: int) -> Chunk:
    """For work without gradients. `heads` is how many share each head of the keys."""
    nodes, keys = _nodes(work), set().union(*(path for path, _ in work))
    if len(nodes) * len(keys) <= ONE_BLOCK:
        return Chunk(nodes, [_block(work, like)])
    steps = list(filter(shared_prefix.suits, work))
    if not (steps and like.is_cpu and like.dtype == torch.float32):
        return in_blocks(work, like)
    rest = in_blocks(list(itertools.filterfalse(shared_prefix.suits, work)), like)
    made = shared_prefix.group(steps, heads)
    return Chunk(rest.nodes + [node for group in made for node in group.nodes], rest.blocks, made)


def _nodes(work: Sequence[Piece]) -> list[int]:
    return [node for path, start in work for node in path[start:]]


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
