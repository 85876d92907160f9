"""A forward pass over a tree of tokens, for the Llama and Qwen architectures.

Sequences are merged into a prefix tree, and each node is computed once, attending to its
ancestors. So a system prompt runs once for all prompts, a prompt once for its whole group, and
equal replies once for all their copies, in sampling and in training alike.

The layers below the lowest trained one never change, so what they give is kept from step to
step. What the upper layers give is kept until the weights change.
"""

import array
import contextlib
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import attrs
import torch
from torch import Tensor

from aitai_local.model import compute
from aitai_local.model.forward import Tokens, batches, distinct
from aitai_local.model.speculative import Speculator
from aitai_local.model.tree import prefix_cache
from aitai_local.model.tree.layers import Layers
from aitai_local.model.tree.prefix_cache import Entry, PrefixCache, Shared
from aitai_local.model.tree.work import Path, Work, in_common

CPU_CACHE_BYTES = 900 * 2**20
CPU_ACTIVATION_BYTES = 600 * 2**20
CHUNK = 1024
"""The most tokens that go through the layers at once when there is no gradient."""
PRELOAD_PROMPTS = 16
"""How many prompts go into the prefix cache at a time."""
TRUNK = 256
"""If prompts share a start this long, it is computed once for all their batches."""


def supports(model: Any) -> bool:
    config = model.config
    return (
        config.model_type in ("llama", "qwen2", "qwen3")
        and not getattr(config, "sliding_window", None)
        # The other kinds of rotary embedding depend on the length of the whole batch.
        and model.model.rotary_emb.rope_type in ("default", "linear", "llama3", "yarn")
    )


@attrs.frozen
class Rehearsal:
    """Features that have their gradients, and the row of each node."""

    features: Tensor
    rows: dict[int, int]


class TreeForward:
    def __init__(self, name: str, config: Any, layers: Layers) -> None:
        self._name, self._layers, like = name, layers, layers.like
        self._lower, self._upper = range(layers.frozen), range(layers.frozen, layers.depth)
        self._levels = [each for each in prefix_cache.levels(layers.depth) if each <= layers.frozen]
        cache_bytes, activation_bytes = CPU_CACHE_BYTES, CPU_ACTIVATION_BYTES
        if like.is_cuda:
            cache_bytes = activation_bytes = torch.cuda.mem_get_info(like.device)[0] // 4
        self._cache_bytes: int = cache_bytes
        size, (heads, width) = like.dtype.itemsize, layers.kv_shape
        kept = 2 * size * (layers.depth * heads * width + config.hidden_size)
        saved = size * (14 * config.hidden_size + 4 * config.intermediate_size)
        self.sample_tokens: int = min(cache_bytes // kept, 2**17)
        self.train_tokens: int = min(activation_bytes // (saved * max(len(self._upper), 1)), 2**13)
        self._rehearsed: Rehearsal | None = None
        self._trunk: Tensor | None = None
        """A common start's keys and values in the trained layers. Their gradients add up in it."""
        self.speculator = Speculator() if like.is_cpu else None
        self._forget()
        self._allocate(0)

    @property
    def flops(self) -> int:
        return self._layers.flops

    @property
    def _most_shared(self) -> int:
        """More nodes than this would push their own ancestors out of the prefix cache."""
        return self.sample_tokens * 3 // 4

    def _forget(self) -> None:
        self._children: dict[tuple[int, int], int] = {}
        self._tokens: list[int] = []
        self._parents = array.array("i")
        self._recent: dict[Tokens, Path] = {}
        self._start: Tokens = ()
        self._shared: Shared | None = None
        self.weights_changed()

    def _allocate(self, capacity: int) -> None:
        layers = self._layers
        self._kv = layers.empty(layers.depth, 2, capacity, *layers.kv_shape, dtype=layers.kv_type)
        self._middle, self._top = (layers.empty(capacity, len(layers.like)) for _ in range(2))

    @torch.no_grad()
    def preload(
        self, prompts: Sequence[Tokens], cache: PrefixCache, use: str, *, replies: bool = False
    ) -> None:
        self._allocate(self.sample_tokens)
        shared = Shared(cache, repr((self._name, use)).encode(), self._layers.batch_invariant)
        for first in range(0, len(prompts), PRELOAD_PROMPTS):
            some, known = prompts[first : first + PRELOAD_PROMPTS], len(self._tokens)
            if known + sum(map(len, some)) > self._most_shared:
                break
            self._share(shared, [self._insert(each) for each in some], known)
        shared.touch()
        # On a GPU, each token's trip to the cache would be a launch of its own.
        self._shared = shared if replies and self._layers.like.is_cpu else None

    def _share(self, shared: Shared, paths: Sequence[Path], known: int) -> None:
        """Bring the nodes from `known` on through the frozen layers, by way of the cache."""
        cache, new = shared.cache, shared.add(self._parents[known:], self._tokens[known:])
        is_ready = all(self._reach(each) == len(self._levels) for each in cache.get(new))
        with contextlib.nullcontext() if is_ready else compute.holding(cache.filling):
            found = cache.get(new)
            if not self._layers.batch_invariant and len(set(map(self._reach, found))) > 1:
                found = [None] * len(found)
            for node, entry in self._take(found, paths, known):
                cache.put(shared.keys[node], entry)

    def _reach(self, entry: Entry | None) -> int:
        """How many of the levels within the frozen layers an entry has."""
        return min(len(entry.states), len(self._levels)) if entry else 0

    def _take(
        self, entries: Sequence[Entry | None], paths: Sequence[Path], known: int
    ) -> Iterator[tuple[int, Entry]]:
        """Bring the nodes from `known` on through the frozen layers, and give any new entries."""
        layers, levels = self._layers, [0, *self._levels]
        self._embed(known)
        states = self._middle.new_empty(len(entries), len(self._levels), len(layers.like))
        reach: dict[int, int] = {}
        for node, entry in enumerate(entries, known):
            most = reach.get(self._parents[node], len(self._levels))
            reach[node] = count = min(self._reach(entry), most)
            if entry and count:
                self._kv[: levels[count], :, node] = entry.kv[: levels[count]]
                self._middle[node] = entry.states[count - 1]
                if count < len(self._levels):
                    states[node - known, :count] = entry.states[:count]
        flops = layers.flops + layers.cost(self._lower, len(entries))
        for count, (low, high) in enumerate(itertools.pairwise([*levels, layers.frozen])):
            done = {node for path in paths for node in path if node < known or reach[node] > count}
            for work in self._plan(paths, done.__contains__) if low < high else ():
                index = self._tensor(work.nodes)
                self._middle[index] = x = self._extend(range(low, high), work, work.nodes)
                if count < len(self._levels):
                    states[index - known, count] = x
        # A job is charged the same, whatever it found.
        layers.flops = flops
        for node in reach:
            if reach[node] < len(self._levels):
                kv = self._kv[: levels[-1], :, node]
                yield node, Entry(kv.clone(), states[node - known].clone())

    @torch.no_grad()
    def last(
        self, sequences: Sequence[Tokens], guessed: Sequence[int] = ()
    ) -> tuple[Tensor, list[int]]:
        paths = self._grow(sequences)
        tails = [path[-1 - n :] for path, n in zip(paths, guessed or [0] * len(paths), strict=True)]
        ends, rows = distinct(itertools.chain(*tails))
        if not self._upper:
            return self._middle[self._tensor(ends)], rows
        missing = set(ends) - self._topped
        stale = []
        for path, tail in zip(paths, tails, strict=True):
            if not missing.isdisjoint(tail):
                self._current.difference_update(tail)
                stale.append(path)
        for work in self._plan(stale, self._current.__contains__):
            wanted = [node for node in work.nodes if node in missing]
            self._top[self._tensor(wanted)] = self._extend(self._upper, work, wanted)
            self._current.update(work.nodes)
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
        wanted, rows = distinct(asked)
        return self._whole(self._upper, paths, wanted), rows

    def passes(self, sequences: Sequence[Tokens], firsts: Sequence[int]) -> Iterator[list[int]]:
        if len(whole := batches(self, sequences, self.train_tokens)) == 1:
            yield from whole
            return
        by_start: dict[Tokens, list[int]] = {}
        for index, (sequence, first) in enumerate(zip(sequences, firsts, strict=True)):
            by_start.setdefault(sequence[:first] if first >= TRUNK else (), []).append(index)
        # A long prompt whose replies fill several batches goes apart from the rest.
        apart, rest = [], []
        for start, indices in by_start.items():
            some = [sequences[each] for each in indices]
            if start and len(batches(self, some, self.train_tokens)) > 1:
                apart.append(indices)
            else:
                rest += indices
        for indices in filter(None, [*apart, rest]):
            prompts = [sequences[each][: firsts[each]] for each in indices]
            one, other = min(prompts), max(prompts)
            start = one[: in_common(one, other)]
            for batch in self._passes_from(start, [sequences[each] for each in indices]):
                yield [indices[each] for each in batch]

    def _passes_from(self, start: Tokens, sequences: Sequence[Tokens]) -> Iterator[list[int]]:
        """Go forward through `start` before the first batch, and back through it after the last."""
        whole = batches(self, sequences, self.train_tokens)
        if len(start) < TRUNK or len(whole) == 1 or not self._upper:
            yield from whole
            return
        work, x, _ = self._alone(self._upper, self._grow([start]), [])
        made = self._layers.keys_and_values(self._upper, x, work)
        budget = max(self.train_tokens - len(start), self.train_tokens // 2)
        self._trunk = trunk = made.detach().requires_grad_()
        try:
            yield from batches(self, [each[len(start) :] for each in sequences], budget)
        finally:
            self._trunk = None
        if made.requires_grad and trunk.grad is not None:
            torch.autograd.backward(made, trunk.grad)

    def rehearse(self, sequences: Sequence[Tokens]) -> None:
        self._rehearsed = None
        if len(batches(self, sequences, self.train_tokens)) == 1:
            paths = self._grow(sequences)
            ends, _ = distinct(path[-1] for path in paths)
            features = self._whole(self._upper, paths, ends)
            self._top[self._tensor(ends)] = features.detach()
            self._topped.update(ends)
            self._rehearsed = Rehearsal(features, {node: row for row, node in enumerate(ends)})

    def _whole(self, layers: range, paths: Sequence[Path], wanted: Sequence[int]) -> Tensor:
        """Some layers' output for the wanted nodes, from nothing but the nodes' input."""
        if not layers:
            return self._middle[self._tensor(wanted)]
        trunk = self._trunk if layers == self._upper else None
        work, x, row_of = self._alone(
            layers, paths, [] if trunk is None else paths[0][: trunk.shape[2]]
        )
        return self._layers.whole(layers, x, work, trunk, [row_of[node] for node in wanted])

    def _alone(
        self, layers: range, paths: Sequence[Path], given: Path
    ) -> tuple[Work, Tensor, dict[int, int]]:
        """The work on all but the `given` nodes, its input, and each node's row in that."""
        # A node's number depends on earlier calls, and the rows' order decides the rounding.
        paths = sorted(paths, key=lambda path: [self._tokens[node] for node in path])
        work = Work.on(paths, set(given).__contains__, self._parents)
        self._begin(layers, work)
        row_of = {node: row for row, node in enumerate(work.nodes)}
        return work.alone(given), self._middle[self._tensor(work.nodes)], row_of

    def logits(self, features: Tensor) -> Tensor:
        return self._layers.logits(features)

    def start_from(self, prompt: Tokens) -> None:
        self._truncate(len(prompt) if self._start == prompt else 0)
        self.last([prompt])
        self._start = prompt

    def trim(self) -> None:
        forks = (node for node, parent in enumerate(self._parents) if parent != node - 1)
        self._truncate(next(forks, len(self._parents)))
        self.weights_changed()

    def _truncate(self, size: int) -> None:
        self._children = {key: node for key, node in self._children.items() if node < size}
        del self._tokens[size:], self._parents[size:]
        self._recent, self._start, self._rehearsed, self._shared = {}, (), None, None
        self._current.intersection_update(range(size))
        self._topped.intersection_update(range(size))

    def weights_changed(self) -> None:
        self._layers.weights_changed()
        self._current: set[int] = set()
        self._topped: set[int] = set()
        self._rehearsed = None

    def new_tokens(self, sequence: Tokens, previous: Tokens) -> int:
        return len(sequence) - in_common(sequence, previous)

    @torch.no_grad()
    def _grow(self, sequences: Sequence[Tokens]) -> list[Path]:
        """Add the sequences to the tree, and run their new nodes through the frozen layers."""
        known, distinct = len(self._tokens), dict.fromkeys(sequences)
        paths = [self._insert(each) for each in distinct]
        if len(self._tokens) > len(self._middle):
            known, paths = self._prune(paths, known), [self._insert(each) for each in distinct]
        if len(self._tokens) > len(self._middle):
            self._forget()
            known, paths = 0, [self._insert(each) for each in distinct]
            needed = max(self.sample_tokens, len(self._tokens) * 5 // 4)
            if needed > len(self._middle):
                self._allocate(needed)
        self._recent = dict(zip(distinct, paths, strict=True))
        try:
            self._run_frozen([path for path in paths if path[-1] >= known], known)
        except BaseException:
            # The new nodes would pass for computed.
            self._forget()
            raise
        return [self._recent[each] for each in sequences]

    def _prune(self, paths: Sequence[Path], known: int) -> int:
        """Of the `known` nodes, keep those on `paths` and the newer half. Say how many that is."""
        kept = {*range(known // 2, known), *itertools.chain(*paths)}
        for node in reversed(range(known)):
            if node in kept:
                kept.add(self._parents[node])
        nodes = [node for node in range(known) if node in kept]
        new = {-1: -1} | {node: number for number, node in enumerate(nodes)}
        index = self._tensor(nodes)
        for rows in self._stores():
            rows[: len(nodes)] = rows[index]
        self._parents = array.array("i", [new[self._parents[node]] for node in nodes])
        self._tokens = [self._tokens[node] for node in nodes]
        self._children = {e: n for n, e in enumerate(zip(self._parents, self._tokens, strict=True))}
        self._current = {new[node] for node in self._current & kept}
        self._topped = {new[node] for node in self._topped & kept}
        self._recent, self._start, self._rehearsed, self._shared = {}, (), None, None
        return len(nodes)

    def _stores(self) -> Iterable[Tensor]:
        """Everything that has a row for each node."""
        return self._middle, self._top, *self._kv.flatten(0, 1)

    def _run_frozen(self, paths: Sequence[Path], known: int) -> None:
        if self._shared and paths and len(self._tokens) <= self._most_shared:
            self._share(self._shared, paths, known)
            self._shared.touch()
            return
        self._embed(known)
        for work in self._plan(paths, known.__gt__) if self._lower else ():
            self._middle[self._tensor(work.nodes)] = self._extend(self._lower, work, work.nodes)

    def _embed(self, known: int) -> None:
        new = self._tensor(self._tokens[known:])
        self._middle[known : len(self._tokens)] = self._layers.embed(new)

    def _insert(self, sequence: Tokens) -> Path:
        path = list(self._recent.get(sequence) or self._recent.get(sequence[:-1], []))
        if not path and (other := next(iter(self._recent), None)):
            path = self._recent[other][: in_common(other, sequence)]
        node = path[-1] if path else -1
        for token in sequence[len(path) :]:
            node = self._children.setdefault((node, token), len(self._tokens))
            if node == len(self._tokens):
                self._tokens.append(token)
                self._parents.append(path[-1] if path else -1)
            path.append(node)
        return path

    def _plan(self, paths: Sequence[Path], done: Callable[[int], bool]) -> Iterator[Work]:
        return Work.on(sorted(paths), done, self._parents).split(CHUNK)

    def _extend(self, layers: range, work: Work, wanted: Sequence[int]) -> Tensor:
        self._begin(layers, work)
        return self._layers.extend(layers, self._middle, work, self._kv, wanted)

    def _begin(self, layers: range, work: Work) -> None:
        compute.check()
        self._layers.flops += self._layers.cost(layers, len(work.nodes))

    def _tensor(self, values: Sequence[int]) -> Tensor:
        return self._layers.index(values)


class WholeForward(TreeForward):
    """For `at` alone. No sequence grows, so it keeps no keys, and has room for far more tokens."""

    def __init__(self, name: str, config: Any, layers: Layers) -> None:
        super().__init__(name, config, layers)
        self.sample_tokens = min(self._cache_bytes // layers.like.nbytes, 2**20)

    def _allocate(self, capacity: int) -> None:
        self._middle = self._layers.empty(capacity, len(self._layers.like))

    def _stores(self) -> Iterable[Tensor]:
        return [self._middle]

    def _run_frozen(self, paths: Sequence[Path], known: int) -> None:
        if paths:
            nodes = Work.on(sorted(paths), lambda _: False, self._parents).nodes
            index, tokens = self._tensor(nodes), [self._tokens[each] for each in nodes]
            self._middle[index] = self._layers.embed(self._tensor(tokens))
            self._middle[index] = self._whole(self._lower, paths, nodes)
