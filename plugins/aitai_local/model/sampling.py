"""Generates replies, and records the log-probability of each token as it is drawn."""

import math
import random
from collections.abc import Collection, Sequence
from typing import Protocol

import attrs
import torch
from torch import Tensor

from aitai_local.model import compute
from aitai_local.model.choosing import Chooser
from aitai_local.model.forward import Forward, Tokens, batches
from aitai_local.model.speculative import Speculator

MAX_ROWS = 256
LONG = 64
"""A reply that may be this long has its next tokens guessed, up to this many at a time."""
STRETCH = 512
"""Most replies end long before their limit, so a batch has room for only this many more tokens.
Those that go on are then batched again."""


class Guide(Protocol):
    """Restricts a reply to a grammar."""

    def forced(self) -> list[int]:
        """Take the tokens that come next whatever the model thinks."""

    def allowed(self) -> Tensor:
        """A mask over the vocabulary."""

    def take(self, token: int) -> None: ...


@attrs.define(eq=False)
class Generation:
    prompt: Tokens
    max_tokens: int
    rng: random.Random | None = None
    """None decodes greedily."""
    guide: Guide | None = None
    tokens: list[int] = attrs.Factory(list)
    logprobs: list[float] = attrs.Factory(list)
    draws: list[float] = attrs.field(factory=list, init=False)
    """Random numbers for its next tokens. They are its own, so it does not depend on its batch."""

    def draw(self, ahead: int) -> float:
        while len(self.draws) <= ahead:
            self.draws.append(self.rng.random() if self.rng else 0.0)
        return self.draws[ahead]


@torch.no_grad()
def generate(
    forward: Forward,
    replies: Sequence[Generation],
    stops: Collection[int],
    temperature: float = 1.0,
    min_p: float = 0.0,
) -> None:
    """Fill in the replies. Either all have a guide, or none, and so with an `rng`.

    No token is drawn whose probability is under `min_p` times the likeliest's. The
    log-probabilities are still those of the whole distribution.
    """
    chooser = Chooser(temperature, min_p, greedy=all(each.rng is None for each in replies))
    while replies := [reply for reply in replies if _needs_a_choice(reply, stops)]:
        stretch = min(max(each.max_tokens - len(each.tokens) for each in replies), STRETCH)
        sequences = [each.prompt + tuple(each.tokens) for each in replies]
        for batch in batches(forward, sequences, forward.sample_tokens, stretch):
            for start in range(0, len(batch), MAX_ROWS):
                active = [replies[index] for index in batch[start : start + MAX_ROWS]]
                ends = {each: len(each.tokens) + stretch for each in active}
                while active:
                    compute.check()
                    _draw(forward, active, chooser, stops)
                    active = [each for each in active if len(each.tokens) < ends[each]]
                    active = [each for each in active if _needs_a_choice(each, stops)]


def _needs_a_choice(reply: Generation, stops: Collection[int]) -> bool:
    def is_open() -> bool:
        ended = bool(reply.tokens) and reply.tokens[-1] in stops
        return not ended and len(reply.tokens) < reply.max_tokens

    if reply.guide and is_open():
        forced = reply.guide.forced()[: reply.max_tokens - len(reply.tokens)]
        reply.tokens += forced
        reply.logprobs += [0.0] * len(forced)
    return is_open()


def _speculator(forward: Forward, reply: Generation) -> Speculator | None:
    return None if reply.guide or reply.max_tokens < LONG else forward.speculator


def _guesses(forward: Forward, replies: list[Generation]) -> list[list[int]]:
    if not any(_speculator(forward, each) for each in replies):
        return [[] for _ in replies]
    most = min(MAX_ROWS // len({(*each.prompt, *each.tokens) for each in replies}), LONG)
    return [
        speculator.guess(each.tokens, min(most, each.max_tokens - len(each.tokens)) - 1)
        if (speculator := _speculator(forward, each))
        else []
        for each in replies
    ]


def _draw(
    forward: Forward, replies: list[Generation], chooser: Chooser, stops: Collection[int]
) -> None:
    """Add a token to each reply, and more for as long as they are the ones that were guessed."""
    guessed = list(zip(replies, _guesses(forward, replies), strict=True))
    sequences = [(*reply.prompt, *reply.tokens, *guess) for reply, guess in guessed]
    features, rows = forward.last(sequences, [len(guess) for _, guess in guessed])
    logits, masks = forward.logits(features), None
    if guides := [reply.guide for reply in replies if reply.guide]:
        masks = torch.stack([guide.allowed() for guide in guides])
        logits, rows = logits[rows], list(range(len(rows)))
    draws = [reply.draw(ahead) for reply, guess in guessed for ahead in range(len(guess) + 1)]
    chosen = iter(chooser.choose(logits, masks, rows, draws))
    for reply, guess in guessed:
        for expected, (token, logprob) in list(zip([*guess, None], chosen, strict=False)):
            if speculator := _speculator(forward, reply):
                speculator.record(reply.tokens, token, math.exp(logprob))
            del reply.draws[0]
            reply.tokens.append(token)
            reply.logprobs.append(logprob)
            if reply.guide:
                reply.guide.take(token)
            if token != expected or token in stops:
                break
