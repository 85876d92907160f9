"""Chooses tokens from logits."""

from collections.abc import Sequence

import attrs
import torch
import torch.nn.functional as F
from torch import Tensor

BLOCK = 256
"""A running sum over the vocabulary is slow, so a token's block is found first."""
CPU_ROWS = 12
"""The probabilities of this many rows stay in a CPU's cache."""
BELOW_ONE = 1 - 1e-6


class Diverged(Exception):
    """The weights give numbers that are not finite."""


def scores(logits: Tensor, temperature: float, masks: Tensor | None = None) -> Tensor:
    """The policy is their softmax. Sampling and training both use it, so ratios start at 1."""
    logits = logits.float()
    if masks is not None:
        logits = logits.masked_fill(~masks.to(logits.device), -torch.inf)
    return logits if temperature == 1 else logits / temperature


@attrs.frozen
class Chooser:
    temperature: float
    min_p: float
    greedy: bool

    def choose(
        self, logits: Tensor, masks: Tensor | None, rows: Sequence[int], draws: Sequence[float]
    ) -> list[tuple[int, float]]:
        """A token and its log-probability for each of `rows`, by a random number below 1 each."""
        size = CPU_ROWS if logits.is_cpu else len(logits)
        parts: dict[int, list[int]] = {}
        for place, row in enumerate(rows):
            parts.setdefault(row - row % size, []).append(place)
        chosen: dict[int, tuple[int, float]] = {}
        for first, places in parts.items():
            allowed = None if masks is None else masks[first : first + size]
            probs = scores(logits[first : first + size], self.temperature, allowed).softmax(-1)
            if probs[:, 0].isnan().any():
                raise Diverged
            index = torch.tensor([rows[each] - first for each in places], device=probs.device)
            tokens = self._tokens(probs, index, probs.new_tensor([draws[each] for each in places]))
            found = zip(tokens.tolist(), probs[index, tokens].log().tolist(), strict=True)
            chosen.update(zip(places, found, strict=True))
        return [chosen[place] for place in range(len(rows))]

    def _tokens(self, probs: Tensor, rows: Tensor, draws: Tensor) -> Tensor:
        if self.min_p:
            relative = probs / probs.amax(1, keepdim=True)
            probs = F.threshold(relative, self.min_p * BELOW_ONE, 0, inplace=True)
        if extra := -probs.shape[1] % BLOCK:
            probs = F.pad(probs, (0, extra))
        blocks = probs.view(len(probs), -1, BLOCK)
        if self.greedy:
            block = blocks.amax(2).argmax(1)[rows]
            return block * BLOCK + blocks[rows, block].argmax(1)
        block, shares = _passing(blocks.sum(2)[rows], draws)
        return block * BLOCK + _passing(blocks[rows, block], shares)[0]


def _passing(probs: Tensor, shares: Tensor) -> tuple[Tensor, Tensor]:
    """The column in which each row's sum passes that share of its total, and how far into it."""
    sums = F.pad(probs.cumsum(1), (1, 0))
    marks = sums[:, -1:] * (shares[:, None] * BELOW_ONE)
    after = torch.searchsorted(sums, marks, right=True)
    low, high = sums.gather(1, after - 1), sums.gather(1, after)
    return after[:, 0] - 1, ((marks - low) / (high - low))[:, 0]
