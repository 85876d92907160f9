"""What sampling and training need from a model's forward pass."""

from collections.abc import Sequence
from typing import Protocol

from torch import Tensor

Tokens = tuple[int, ...]


class Forward(Protocol):
    """Gives features, which `logits` turns into scores for the next token.

    Features come with an index, a row for each position that was asked for: positions with the
    same prefix may share one.
    """

    train_tokens: int
    """How many distinct tokens one call to `at` should hold, to bound memory."""
    sample_tokens: int
    """The same for one batch of calls to `last`."""

    def last(self, sequences: Sequence[Tokens]) -> tuple[Tensor, list[int]]:
        """Features at the end of each sequence, without gradients. Reuses earlier calls' work."""

    def at(
        self, sequences: Sequence[Tokens], positions: Sequence[Sequence[int]]
    ) -> tuple[Tensor, list[int]]:
        """Features at the given positions of each sequence, in order, with gradients."""

    def logits(self, features: Tensor) -> Tensor: ...

    def weights_changed(self) -> None: ...

    def new_tokens(self, sequence: Tokens, previous: Tokens) -> int:
        """What `sequence` adds to a batch that ends with `previous`."""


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
