"""A forward pass over a tree of tokens, for the Llama and Qwen architectures.

Sequences are merged into a prefix tree, and each node is computed once, attending to its
ancestors. So a system prompt runs once for all prompts, a prompt once for its whole group, and
equal replies once for all their copies, in sampling and in training alike.

The layers below the lowest trained one never change, so what they give is kept from step to
step. What the upper layers give is kept until the weights change.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import attrs
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from aitai_local import compute
from aitai_local.forward import Tokens, batches, cost
from aitai_local.prefix_cache import STRIDE, PrefixCache

CPU_CACHE_BYTES = 900 * 2**20
CPU_ACTIVATION_BYTES = 600 * 2**20
BLOCK_SPREAD = 192
"""Sequences share an attention call until it has this many keys beyond its longest path."""
CHUNK = 1024
"""The most tokens that go through the layers at once when there is no gradient."""

Path = list[int]
Remember = Callable[[int, Tensor, Tensor], tuple[Tensor, Tensor]]


def supports(model: Any) -> bool:
    config = model.config
    return (
        config.model_type in ("llama", "qwen2", "qwen3")
        and not getattr(config, "sliding_window", None)
        # The other kinds of rotary embedding depend on the length of the whole batch.
        and model.model.rotary_emb.rope_type in ("default", "linear", "llama3", "yarn")
    )


@attrs.frozen
class Block:
    """Consecutive nodes that attend together."""

    queries: slice
    keys: Tensor
    mask: Tensor


@attrs.frozen
class Pass:
    """Features that have their gradients, and the row of each node."""

    features: Tensor
    rows: dict[int, int]


class TreeForward:
    def __init__(self, model: Any) -> None:
        self._model, self._body = model, model.model
        config, depth = model.config, len(self._body.layers)
        trained = [any(p.requires_grad for p in each.parameters()) for each in self._body.layers]
        self._frozen = trained.index(True) if any(trained) else depth
        self._kv_shape = (config.num_key_value_heads, self._body.layers[0].self_attn.head_dim)

        cache_bytes, activation_bytes = CPU_CACHE_BYTES, CPU_ACTIVATION_BYTES
        if model.device.type == "cuda":
            cache_bytes = activation_bytes = torch.cuda.mem_get_info(model.device)[0] // 4
        self._cache_bytes: int = cache_bytes
        size = model.dtype.itemsize
        kept = 2 * size * (depth * self._kv_shape[0] * self._kv_shape[1] + config.hidden_size)
        saved = size * (14 * config.hidden_size + 4 * config.intermediate_size)
        self.sample_tokens: int = min(cache_bytes // kept, 2**17)
        self.train_tokens: int = min(
            activation_bytes // (saved * max(depth - self._frozen, 1)), 2**13
        )
        self.flops = 0
        self._rehearsed: Pass | None = None
        self._forget()
        self._allocate(0)

    def _forget(self) -> None:
        self._children: dict[tuple[int, int], int] = {}
        self._tokens: list[int] = []
        self._depths: list[int] = []
        self._recent: dict[Tokens, Path] = {}
        self._start: Tokens = ()
        self.weights_changed()

    def _allocate(self, capacity: int) -> None:
        """On a CPU, empty memory costs nothing until it is written."""
        like = self._body.norm.weight
        self._kv: Tensor = like.new_empty(len(self._body.layers), 2, capacity, *self._kv_shape)
        self._middle: Tensor = like.new_empty(capacity, len(like))
        self._top: Tensor = like.new_empty(capacity, len(like))

    @torch.no_grad()
    def preload(self, prompts: Sequence[Tokens], cache: PrefixCache) -> None:
        paths = [self._insert(each) for each in prompts]
        size, depth = len(self._tokens), len(self._body.layers)
        self._allocate(self.sample_tokens)
        entry = None
        if size <= self.sample_tokens * 3 // 4:
            key = (self._model.name_or_path, tuple(prompts))
            embedded = self._body.embed_tokens(self._tensor(self._tokens))
            entry = cache.entry(key, self._kv[:, :, :size], embedded)
        if entry is None:
            self._forget()
            return
        start = max(layer for layer in entry.states if layer <= self._frozen)
        self._kv[:start, :, :size], self._middle[:size] = entry.kv[:start], entry.states[start]
        self.flops += start * cost(self._body.layers[0], size)
        plan = self._plan(paths, lambda _: False, CHUNK) if start < self._frozen else []
        for layer in range(start, self._frozen):
            for nodes, blocks in plan:
                index = self._tensor(nodes)
                x, one = self._middle[index], range(layer, layer + 1)
                self._middle[index] = self._run(one, x, nodes, blocks, self._store(index))
            entry.kv[layer] = self._kv[layer, :, :size]
            if (depth - layer - 1) % STRIDE == 0:
                entry.states[layer + 1] = self._middle[:size].clone()

    @torch.no_grad()
    def last(self, sequences: Sequence[Tokens]) -> tuple[Tensor, list[int]]:
        paths = self._grow(sequences)
        ends, rows = _distinct(path[-1] for path in paths)
        missing = set(ends) - self._topped
        self._current -= missing
        stale = [path for path in paths if path[-1] in missing]
        upper = range(self._frozen, len(self._body.layers))
        for nodes, blocks in self._plan(stale, self._current.__contains__, CHUNK):
            index = self._tensor(nodes)
            x, store = self._middle[index], self._store(index)
            wanted = self._tensor([row for row, node in enumerate(nodes) if node in missing])
            self._top[index[wanted]] = self._run(upper, x, nodes, blocks, store, wanted)
            self._current.update(nodes)
        self._topped |= missing
        return self._top[self._tensor(ends)], rows

    def at(
        self, sequences: Sequence[Tokens], positions: Sequence[Sequence[int]]
    ) -> tuple[Tensor, list[int]]:
        paths = self._grow(sequences)
        asked = [path[each] for path, some in zip(paths, positions, strict=True) for each in some]
        # Going back through a pass uses it up.
        rehearsed, self._rehearsed = self._rehearsed, None
        if rehearsed and rehearsed.rows.keys() >= set(asked):
            return rehearsed.features, [rehearsed.rows[node] for node in asked]
        wanted, rows = _distinct(asked)
        return self._upper(paths, wanted), rows

    def rehearse(self, sequences: Sequence[Tokens]) -> None:
        self._rehearsed = None
        if len(batches(self, sequences, self.train_tokens)) == 1:
            paths = self._grow(sequences)
            ends, _ = _distinct(path[-1] for path in paths)
            features = self._upper(paths, ends)
            self._top[self._tensor(ends)] = features.detach()
            self._topped.update(ends)
            self._rehearsed = Pass(features, {node: row for row, node in enumerate(ends)})

    def _upper(self, paths: Sequence[Path], wanted: list[int]) -> Tensor:
        """The trained layers' output for the wanted nodes, with gradients."""
        nodes, blocks, row_of = self._alone(paths)
        upper = range(self._frozen, len(self._body.layers))
        x, kept = self._middle[self._tensor(nodes)], row_of[self._tensor(wanted)]
        return self._run(upper, x, nodes, blocks, lambda _, k, v: (k, v), kept)

    def _alone(self, paths: Sequence[Path]) -> tuple[list[int], list[Block], Tensor]:
        """A plan whose keys are a call's own rows, not those of the cache, and each node's row."""
        [(nodes, blocks)] = self._plan(paths, lambda _: False, None)
        row_of = torch.empty(len(self._tokens), dtype=torch.long, device=self._model.device)
        row_of[self._tensor(nodes)] = self._tensor(range(len(nodes)))
        return nodes, [attrs.evolve(each, keys=row_of[each.keys]) for each in blocks], row_of

    def logits(self, features: Tensor) -> Tensor:
        self.flops += cost(self._model.lm_head, len(features))
        logits: Tensor = self._model.lm_head(self._body.norm(features))
        return logits.float()

    def start_from(self, prompt: Tokens) -> None:
        size = len(prompt) if self._start == prompt else 0
        self._children = {key: node for key, node in self._children.items() if node < size}
        del self._tokens[size:], self._depths[size:]
        self._recent, self._rehearsed = {}, None
        self._current.intersection_update(range(size))
        self._topped.intersection_update(range(size))
        self._start = ()
        self.last([prompt])
        self._start = prompt

    def weights_changed(self) -> None:
        self._current: set[int] = set()
        self._topped: set[int] = set()
        self._rehearsed = None

    def new_tokens(self, sequence: Tokens, previous: Tokens) -> int:
        pairs = enumerate(zip(sequence, previous, strict=False))
        shared = next((i for i, (a, b) in pairs if a != b), min(len(sequence), len(previous)))
        return len(sequence) - shared

    @torch.no_grad()
    def _grow(self, sequences: Sequence[Tokens]) -> list[Path]:
        """Add the sequences to the tree, and run their new nodes through the frozen layers."""
        known = len(self._tokens)
        paths = [self._insert(each) for each in sequences]
        if len(self._tokens) > len(self._middle):
            self._forget()
            known, paths = 0, [self._insert(each) for each in sequences]
            needed = max(self.sample_tokens, len(self._tokens) * 5 // 4)
            if needed > len(self._middle):
                self._allocate(needed)
        self._recent = dict(zip(sequences, paths, strict=True))
        self._run_frozen([path for path in paths if path[-1] >= known], known)
        return paths

    def _run_frozen(self, paths: Sequence[Path], known: int) -> None:
        for nodes, blocks in self._plan(paths, known.__gt__, CHUNK):
            index = self._tensor(nodes)
            hidden = self._body.embed_tokens(self._tensor([self._tokens[n] for n in nodes]))
            lower = range(self._frozen)
            self._middle[index] = self._run(lower, hidden, nodes, blocks, self._store(index))

    def _insert(self, sequence: Tokens) -> Path:
        path = list(self._recent.get(sequence[:-1], ()))
        node = path[-1] if path else -1
        for token in sequence[len(path) :]:
            node = self._children.setdefault((node, token), len(self._tokens))
            if node == len(self._tokens):
                self._tokens.append(token)
                self._depths.append(len(path))
            path.append(node)
        return path

    def _plan(
        self, paths: Sequence[Path], done: Callable[[int], bool], chunk: int | None
    ) -> list[tuple[list[int], list[Block]]]:
        """Order the nodes that are not done, parents first, in chunks of attention blocks."""
        chunks: list[list[list[tuple[Path, int]]]] = []
        taken: set[int] = set()
        keys: set[int] = set()
        size = 0
        for path in sorted(paths):
            start = len(path)
            while start and not (path[start - 1] in taken or done(path[start - 1])):
                start -= 1
            taken.update(path[start:])
            while start < len(path):
                piece = path[: start + chunk] if chunk else path
                size += len(piece) - start
                keys.update(piece)
                if not chunks or (chunk and size > chunk):
                    chunks.append([[]])
                    size, keys = len(piece) - start, set(piece)
                elif len(keys) > len(piece) + BLOCK_SPREAD:
                    chunks[-1].append([])
                    keys = set(piece)
                chunks[-1][-1].append((piece, start))
                start = len(piece)
        return [self._blocks(each) for each in chunks]

    def _blocks(self, groups: list[list[tuple[Path, int]]]) -> tuple[list[int], list[Block]]:
        nodes: list[int] = []
        blocks = []
        for group in groups:
            first = len(nodes)
            keys = np.unique(np.concatenate([path for path, _ in group]))
            masks = []
            for path, start in group:
                mask = np.full((len(path) - start, len(keys)), -np.inf, dtype=np.float32)
                sees = np.tri(len(mask), len(path), start, dtype=bool)
                mask[:, np.searchsorted(keys, path)] = np.where(sees, 0, -np.inf)
                masks.append(mask)
                nodes += path[start:]
            bias = torch.from_numpy(np.concatenate(masks)).to(self._middle)
            blocks.append(Block(slice(first, len(nodes)), self._tensor(keys.tolist()), bias))
        return nodes, blocks

    def _store(self, index: Tensor) -> Remember:
        def remember(layer: int, key: Tensor, value: Tensor) -> tuple[Tensor, Tensor]:
            keys, values = self._kv[layer]
            return keys.index_copy_(0, index, key), values.index_copy_(0, index, value)

        return remember

    def _run(
        self,
        layers: range,
        x: Tensor,
        nodes: list[int],
        blocks: list[Block],
        remember: Remember,
        wanted: Tensor | None = None,
    ) -> Tensor:
        """The output for the `wanted` rows. Of the last layer, the others need only their keys."""
        compute.check()
        depths = self._tensor([self._depths[node] for node in nodes])
        cos, sin = (each[0, :, None] for each in self._body.rotary_emb(x, depths[None]))
        half = cos.shape[-1] // 2
        sin = torch.cat([-sin[..., :half], sin[..., half:]], dim=-1)
        if not layers:
            return x if wanted is None else x[wanted]
        self.flops += len(layers) * cost(self._body.layers[layers[0]], len(x))
        for number in layers:
            layer = self._body.layers[number]
            attention, normed = layer.self_attn, layer.input_layernorm(x)
            q, k, v = (
                project(normed).view(len(x), -1, attention.head_dim)
                for project in (attention.q_proj, attention.k_proj, attention.v_proj)
            )
            if hasattr(attention, "q_norm"):
                q, k = attention.q_norm(q), attention.k_norm(k)
            q, k = (each * cos + each.roll(half, -1) * sin for each in (q, k))
            keys, values = remember(number, k, v)
            mixed = torch.cat([_attend(q, keys, values, block) for block in blocks])
            if wanted is not None and number == layers[-1]:
                x, mixed = x[wanted], mixed[wanted]
                if not len(x):
                    break
            x = x + attention.o_proj(mixed.flatten(1))
            x = x + layer.mlp(layer.post_attention_layernorm(x))
        return x

    def _tensor(self, values: Sequence[int]) -> Tensor:
        return torch.tensor(values, dtype=torch.long, device=self._middle.device)


class WholeForward(TreeForward):
    """For `at` alone. No sequence grows, so it keeps no keys, and has room for far more tokens."""

    def __init__(self, model: Any) -> None:
        super().__init__(model)
        self.sample_tokens = min(self._cache_bytes // self._body.norm.weight.nbytes, 2**20)

    def _allocate(self, capacity: int) -> None:
        like = self._body.norm.weight
        self._middle = like.new_empty(capacity, len(like))

    def _run_frozen(self, paths: Sequence[Path], known: int) -> None:
        if paths:
            nodes, blocks, _ = self._alone(paths)
            x = self._body.embed_tokens(self._tensor([self._tokens[each] for each in nodes]))
            x = self._run(range(self._frozen), x, nodes, blocks, lambda _, k, v: (k, v))
            self._middle[self._tensor(nodes)] = x


def _attend(queries: Tensor, keys: Tensor, values: Tensor, block: Block) -> Tensor:
    parts = (queries[block.queries], *(each.index_select(0, block.keys) for each in (keys, values)))
    q, k, v = (each.transpose(0, 1)[None] for each in parts)
    return F.scaled_dot_product_attention(q, k, v, block.mask, enable_gqa=True)[0].transpose(0, 1)


def _distinct(nodes: Iterable[int]) -> tuple[list[int], list[int]]:
    """The distinct nodes, and where each given node stands among them."""
    seen: dict[int, int] = {}
    rows = [seen.setdefault(node, len(seen)) for node in nodes]
    return list(seen), rows
