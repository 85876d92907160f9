"""The GRPO gradient, for the agent and for the models that it trains.

    loss = -mean over sampled tokens of  advantage * exp(logprob now - logprob when sampled)

It differs from the textbook as prime-rl's and Tinker's do. The advantage is the reward less its
group's mean, not divided by the deviation. There is no reference model and no clipping, since
each batch gives a single step. Tokens that a grammar forced have no gradient and are not counted.
"""

from collections.abc import Iterator, Sequence

import attrs
import torch
from torch import Tensor

from aitai import Update
from aitai_local.model import compute
from aitai_local.model.choosing import Diverged, scores
from aitai_local.model.forward import Cached, Forward, Tokens

LOGIT_ROWS = 192
"""Logits are as wide as the vocabulary, so only this many rows exist at a time."""


@attrs.frozen
class Choice:
    """A sampled token: its place in the sequence, and its log-probability and mask at the time."""

    position: int
    logprob: float
    mask: Tensor | None = None


@attrs.frozen
class Sample:
    tokens: Tokens
    choices: Sequence[Choice]
    advantage: float


@attrs.frozen(kw_only=True)
class Part:
    """Some choices. Those made at the same place share a row of log-probabilities in `table`."""

    table: Tensor
    rows: Tensor
    tokens: Tensor
    sampled: Tensor
    """Each token's log-probability when it was sampled."""
    advantages: Tensor

    @property
    def logprobs(self) -> Tensor:
        return self.table[self.rows, self.tokens]

    @property
    def log_ratios(self) -> Tensor:
        return self.logprobs - self.sampled


def accumulate(forward: Forward, samples: Sequence[Sample], temperature: float) -> Update:
    """Add the loss's gradient to the weights. Either all choices have a mask, or none."""
    count = sum(len(sample.choices) for sample in samples)
    ratios = drift = 0.0
    for part in distributions(forward, samples, temperature):
        change = part.log_ratios
        torch.autograd.backward((-part.advantages * change.exp()).sum() / count)
        ratios += change.exp().sum().item()
        drift += change.abs().sum().item()
    return Update(
        tokens=count, importance_ratio=ratios / count if count else 1.0, drift=drift / (count or 1)
    )


@torch.no_grad()
def divergence(forward: Forward, samples: Sequence[Sample], temperature: float) -> float:
    """The KL divergence of the present weights from those that sampled, over all the choices.

    This is Schulman's estimate, which is never negative.
    """
    changes = (part.log_ratios for part in distributions(forward, samples, temperature))
    return sum((each.expm1() - each).sum().item() for each in changes)


def distributions(
    forward: Forward, samples: Sequence[Sample], temperature: float
) -> Iterator[Part]:
    """The choices, some at a time. What the caller sends back through them reaches the weights."""
    samples = [sample for sample in samples if sample.choices]
    inputs = [sample.tokens[: sample.choices[-1].position] for sample in samples]
    for batch in forward.passes(inputs, [sample.choices[0].position - 1 for sample in samples]):
        compute.check()
        features, rows = forward.at(
            [inputs[i] for i in batch],
            [[choice.position - 1 for choice in samples[i].choices] for i in batch],
        )
        leaves = features.detach().requires_grad_()
        choices = [(samples[i], choice) for i in batch for choice in samples[i].choices]
        chunks: dict[int, list[tuple[int, Sample, Choice]]] = {}
        for row, (sample, choice) in zip(rows, choices, strict=True):
            chunks.setdefault(row // LOGIT_ROWS, []).append((row % LOGIT_ROWS, sample, choice))
        for number, chunk in chunks.items():
            logits = forward.logits(leaves[number * LOGIT_ROWS : (number + 1) * LOGIT_ROWS])
            yield _part(logits, chunk, temperature)
        if leaves.grad is not None:
            torch.autograd.backward(features, leaves.grad)


def _part(logits: Tensor, chunk: list[tuple[int, Sample, Choice]], temperature: float) -> Part:
    rows, masks = [row for row, _, _ in chunk], None
    if given := [choice.mask for _, _, choice in chunk if choice.mask is not None]:
        logits, rows, masks = logits[rows], list(range(len(rows))), torch.stack(given)
    tokens = [sample.tokens[choice.position] for _, sample, choice in chunk]
    table = scores(logits, temperature, masks).log_softmax(-1)
    return Part(
        table=table,
        rows=torch.tensor(rows, device=table.device),
        tokens=torch.tensor(tokens, device=table.device),
        sampled=table.new_tensor([choice.logprob for _, _, choice in chunk]),
        advantages=table.new_tensor([sample.advantage for _, sample, _ in chunk]),
    )


def step(
    optimizer: torch.optim.Optimizer, forward: Cached, max_norm: float, lr: float | None = None
) -> None:
    """Apply the gradient. One that is not finite leaves the weights as they were."""
    weights = optimizer.param_groups[0]["params"]
    if lr is not None:
        optimizer.param_groups[0]["lr"] = lr
    try:
        if not torch.nn.utils.clip_grad_norm_(weights, max_norm, foreach=True).isfinite():
            raise Diverged
        optimizer.step()
        forward.weights_changed()
    finally:
        optimizer.zero_grad()
