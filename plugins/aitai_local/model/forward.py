"""What sampling and training need from a model's forward pass."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Protocol

import torch
from torch import Tensor, nn

from aitai_local.model.speculative import Speculator
from aitai_local.model.tree.prefix_cache import PrefixCache

Tokens = tuple[int, ...]


class Cached(Protocol):
    def weights_changed(self) -> None:
        """Forget the work that depends on the trained weights."""


class Forward(Cached, Protocol):
    """Gives features, which `logits` turns into scores for the next token.

    Features come with an index, a row for each position that was asked for: positions with the
    same prefix may share one.
    """

    train_tokens: int
    """How many distinct tokens one call to `at` should hold, to bound memory."""
    sample_tokens: int
    """The same for one batch of calls to `last`."""
    speculator: Speculator | None
    """What its long replies have said so far. None if it cannot check guesses."""

    @property
    def flops(self) -> int:
        """The arithmetic of the linear layers so far, counting the backward passes to come."""

    def preload(
        self, prompts: Sequence[Tokens], cache: PrefixCache, use: str, *, replies: bool = False
    ) -> None:
        """As the first call: give the prompts in order of use, to share their work between jobs.

        Only prompts of the same `use` share it. Job code can read the clock, and must not learn
        from it what a hidden prompt starts with. With `replies`, later work is shared too.
        """

    def trim(self) -> None:
        """Forget all work but that on the first sequence, whose start later ones may share."""

    def start_from(self, prompt: Tokens) -> None:
        """Forget all earlier work but that on `prompt`, so that none of it affects the rounding."""

    def last(
        self, sequences: Sequence[Tokens], guessed: Sequence[int] = ()
    ) -> tuple[Tensor, list[int]]:
        """Features at the end of each sequence, without gradients. Reuses earlier calls' work.

        For a sequence whose last few tokens are `guessed`, those before each of them come first.
        """

    def at(
        self, sequences: Sequence[Tokens], positions: Sequence[Sequence[int]]
    ) -> tuple[Tensor, list[int]]:
        """Features at the given positions of each sequence, in order, with gradients."""

    def passes(self, sequences: Sequence[Tokens], firsts: Sequence[int]) -> Iterator[list[int]]:
        """Split the sequences' indices into calls to `at`, for positions from `firsts` on.

        Go back through each call's features before taking the next. The gradient is whole only
        once the iterator has ended.
        """

    def rehearse(self, sequences: Sequence[Tokens]) -> None:
        """Say that `last`, then `at`, will ask for the ends of these, so one pass can do both."""

    def logits(self, features: Tensor) -> Tensor:
        """They may be in half precision, since they are large and few rows may be read."""

    def new_tokens(self, sequence: Tokens, previous: Tokens) -> int:
        """What `sequence` adds to a batch that ends with `previous`."""


def size(module: nn.Module) -> int:
    return sum(each.numel() for each in module.parameters())


def cost(weights: int, rows: int) -> int:
    """The flops of a pass. Going back through frozen weights costs as much again."""
    return 2 * rows * weights * (2 if torch.is_grad_enabled() else 1)


def batches(
    forward: Forward, sequences: Sequence[Tokens], budget: int, extra: int = 0
) -> list[list[int]]:
    """Split the sequences' indices so that alike ones stay together and each batch is in budget.

    `extra` is the number of tokens by which each sequence may still grow.
    """
    result: list[list[int]] = []
    used = 0
    for index in sorted(range(len(sequences)), key=sequences.__getitem__):
        previous = sequences[result[-1][-1]] if result else ()
        used += forward.new_tokens(sequences[index], previous) + extra
        if not result or used > budget:
            result.append([])
            used = len(sequences[index]) + extra
        result[-1].append(index)
    return result


def distinct(values: Iterable[int]) -> tuple[list[int], list[int]]:
    """The distinct values, and where each given value stands among them."""
    seen: dict[int, int] = {}
    rows = [seen.setdefault(value, len(seen)) for value in values]
    return list(seen), rows
