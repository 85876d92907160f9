"""Generates replies, and records the log-probability of each token as it is drawn."""

import functools
import itertools
import math
import random
from collections.abc import Callable, Collection, Sequence
from typing import Protocol

import attrs
import torch
from torch import Tensor

from aitai_local import compute
from aitai_local.drafts import Drafts
from aitai_local.forward import Forward, Tokens, batches, distinct

MAX_ROWS = 256
LONG = 64
"""A reply that may be this long has its next tokens guessed, up to this many at a time."""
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


Choose = Callable[[Tensor, list[tuple[Reply, int]]], tuple[list[int], list[float]]]


def log_distribution(logits: Tensor, temperature: float, masks: Tensor | None = None) -> Tensor:
    """The one definition of the policy. Sampling and training both use it, so ratios start at 1."""
    logits = logits.float()
    if masks is not None:
        logits = logits.masked_fill(~masks.to(logits.device), -torch.inf)
    return (logits if temperature == 1 else logits / temperature).log_softmax(-1)


@torch.no_grad()
def generate(
    forward: Forward,
    replies: Sequence[Reply],
    stops: Collection[int],
    temperature: float = 1.0,
    min_p: float = 0.0,
) -> None:
    """Fill in the replies. Either all have a guide, or none.

    No token is drawn whose odds are under `min_p` times the likeliest's. The log-probabilities
    are still those of the whole distribution.
    """
    choose = functools.partial(_choose, temperature=temperature, min_p=min_p)
    while replies := [reply for reply in replies if _needs_a_choice(reply, stops)]:
        stretch = min(max(each.max_tokens - len(each.tokens) for each in replies), STRETCH)
        sequences = [each.prompt + tuple(each.tokens) for each in replies]
        for batch in batches(forward, sequences, forward.sample_tokens, stretch):
            for start in range(0, len(batch), MAX_ROWS):
                active = [replies[index] for index in batch[start : start + MAX_ROWS]]
                ends = {each: len(each.tokens) + stretch for each in active}
                while active:
                    compute.check()
                    _draw(forward, active, choose, stops)
                    active = [each for each in active if len(each.tokens) < ends[each]]
                    active = [each for each in active if _needs_a_choice(each, stops)]


def _needs_a_choice(reply: Reply, stops: Collection[int]) -> bool:
    def is_open() -> bool:
        ended = bool(reply.tokens) and reply.tokens[-1] in stops
        return not ended and len(reply.tokens) < reply.max_tokens

    if reply.guide and is_open():
        forced = reply.guide.forced()[: reply.max_tokens - len(reply.tokens)]
        reply.tokens += forced
        reply.logprobs += [0.0] * len(forced)
    return is_open()


def _drafts(forward: Forward, reply: Reply) -> Drafts | None:
    return None if reply.guide or reply.max_tokens < LONG else forward.drafts


def _guesses(forward: Forward, replies: list[Reply]) -> list[list[int]]:
    if not any(_drafts(forward, each) for each in replies):
        return [[] for _ in replies]
    most = min(MAX_ROWS // len({(*each.prompt, *each.tokens) for each in replies}), LONG)
    return [
        drafts.guess(each.tokens, min(most, each.max_tokens - len(each.tokens)) - 1)
        if (drafts := _drafts(forward, each))
        else []
        for each in replies
    ]


def _draw(forward: Forward, replies: list[Reply], choose: Choose, stops: Collection[int]) -> None:
    """Add a token to each reply, and more for as long as they are the ones that were guessed."""
    guesses = _guesses(forward, replies)
    sequences = [(*r.prompt, *r.tokens, *g) for r, g in zip(replies, guesses, strict=True)]
    features, rows = forward.last(sequences, list(map(len, guesses)))
    logits = forward.logits(features)
    firsts = itertools.accumulate((len(each) + 1 for each in guesses), initial=0)
    going = list(zip(replies, guesses, firsts, strict=False))
    while going:
        chosen = choose(logits, [(reply, rows[place]) for reply, _, place in going])
        drawn, going = zip(going, *chosen, strict=True), []
        for (reply, guess, place), token, logprob in drawn:
            if drafts := _drafts(forward, reply):
                drafts.record(reply.tokens, token, math.exp(logprob))
            reply.tokens.append(token)
            reply.logprobs.append(logprob)
            if reply.guide:
                reply.guide.take(token)
            if guess and token == guess[0] and token not in stops:
                going.append((reply, guess[1:], place + 1))


def _choose(
    logits: Tensor, asked: list[tuple[Reply, int]], temperature: float, min_p: float
) -> tuple[list[int], list[float]]:
    """The next token of each reply, from its row of `logits`, and the token's log-probability."""
    replies, rows, masks = [reply for reply, _ in asked], [row for _, row in asked], None
    if guides := [reply.guide for reply in replies if reply.guide]:
        masks = torch.stack([guide.allowed() for guide in guides])
        needed, rows = rows, list(range(len(rows)))
    else:
        needed, rows = distinct(rows)
    is_all = needed == list(range(len(logits)))
    logprobs = log_distribution(logits if is_all else logits[needed], temperature, masks)
    if logprobs[:, 0].isnan().any():
        raise Diverged
    if all(reply.rng is None for reply in replies):
        tokens = logprobs.argmax(-1)[rows]
    else:
        odds = logprobs.exp()
        if min_p:
            odds.masked_fill_(odds < min_p * odds.amax(-1, keepdim=True), 0)
        tokens = _pick(odds.cumsum_(-1), rows, replies)
    return tokens.tolist(), logprobs[rows, tokens].tolist()


def _pick(sums: Tensor, rows: list[int], replies: list[Reply]) -> Tensor:
    """Each reply has its own random numbers, so it does not depend on its neighbours."""
    draws: list[list[float]] = [[] for _ in range(len(sums))]
    columns = []
    for row, reply in zip(rows, replies, strict=True):
        columns.append(len(draws[row]))
        draws[row].append((reply.rng or random).random() * (1 - 1e-6))
    shares = sums.new_tensor([each + [0] * (max(columns) + 1 - len(each)) for each in draws])
    return torch.searchsorted(sums, sums[:, -1:] * shares, right=True)[rows, columns]
