"""Generates replies, and records the log-probability of each token as it is drawn."""

import random
from collections.abc import Collection, Sequence
from typing import Protocol

import attrs
import torch
from torch import Tensor

from aitai_local import compute
from aitai_local.forward import Forward, Tokens, batches

MAX_ROWS = 256
STRETCH = 512
"""Most replies end long before their limit, so a batch has room for only this many more tokens.
Those that go on are then batched again."""


class Diverged(Exception):
    """The weights give numbers that are not finite."""


class Guide(Protocol):
    """Restricts a reply to a grammar."""

    def forced(self) -> list[int]:
        """Take the tokens that come next whatever the model thinks."""

    def allowed(self) -> Tensor:
        """A mask over the vocabulary."""

    def take(self, token: int) -> None: ...


@attrs.define(eq=False)
class Reply:
    prompt: Tokens
    max_tokens: int
    rng: random.Random | None = None
    """None decodes greedily."""
    guide: Guide | None = None
    tokens: list[int] = attrs.Factory(list)
    logprobs: list[float] = attrs.Factory(list)


def log_distribution(logits: Tensor, temperature: float, masks: Tensor | None = None) -> Tensor:
    """The one definition of the policy. Sampling and training both use it, so ratios start at 1."""
    if masks is not None:
        logits = logits.masked_fill(~masks.to(logits.device), -torch.inf)
    return (logits if temperature == 1 else logits / temperature).log_softmax(-1)


@torch.no_grad()
def generate(
    forward: Forward,
    replies: Sequence[Reply],
    stops: Collection[int],
    temperature: float = 1.0,
) -> None:
    """Fill in the replies. Either all have a guide, or none."""
    while replies := [reply for reply in replies if _needs_a_choice(reply, stops)]:
        stretch = min(max(each.max_tokens - len(each.tokens) for each in replies), STRETCH)
        sequences = [each.prompt + tuple(each.tokens) for each in replies]
        for batch in batches(forward, sequences, forward.sample_tokens, stretch):
            for start in range(0, len(batch), MAX_ROWS):
                active = [replies[index] for index in batch[start : start + MAX_ROWS]]
                for _ in range(stretch):
                    compute.check()
                    _draw(forward, active, temperature)
                    if not (active := [each for each in active if _needs_a_choice(each, stops)]):
                        break


def _needs_a_choice(reply: Reply, stops: Collection[int]) -> bool:
    def is_open() -> bool:
        ended = bool(reply.tokens) and reply.tokens[-1] in stops
        return not ended and len(reply.tokens) < reply.max_tokens

    if reply.guide and is_open():
        forced = reply.guide.forced()[: reply.max_tokens - len(reply.tokens)]
        reply.tokens += forced
        reply.logprobs += [0.0] * len(forced)
    return is_open()


def _draw(forward: Forward, replies: list[Reply], temperature: float) -> None:
    features, rows = forward.last([reply.prompt + tuple(reply.tokens) for reply in replies])
    logits, masks = forward.logits(features), None
    if guides := [reply.guide for reply in replies if reply.guide]:
        logits, rows = logits[rows], list(range(len(rows)))
        masks = torch.stack([guide.allowed() for guide in guides])
    logprobs = log_distribution(logits, temperature, masks)
    if logprobs[:, 0].isnan().any():
        raise Diverged
    if all(reply.rng is None for reply in replies):
        tokens = logprobs.argmax(-1)[rows]
    else:
        # Each reply has its own random numbers, so it does not depend on its neighbours.
        sums = logprobs.exp().cumsum(-1)
        draws = [(reply.rng or random).random() * (1 - 1e-6) for reply in replies]
        tokens = torch.stack(
            [
                torch.searchsorted(sums[row], sums[row, -1] * draw, right=True)
                for row, draw in zip(rows, draws, strict=True)
            ]
        )
    drawn = zip(replies, tokens.tolist(), logprobs[rows, tokens].tolist(), strict=True)
    for reply, token, logprob in drawn:
        reply.tokens.append(token)
        reply.logprobs.append(logprob)
        if reply.guide:
            reply.guide.take(token)
