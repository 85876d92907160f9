"""Self-distillation: the agent is fitted to what it already says, with more of what did well.

At each token of which it was not sure, the agent is fitted to its own present distribution, plus
`STRENGTH * advantage` on the token that it sampled if that advantage is positive. So probability
only ever moves to what a better episode wrote. A loss that also pushes tokens down sends their
probability anywhere, and a small model then forgets the form of a job within a step.
"""

from collections.abc import Iterator, Sequence

import attrs
import torch
from torch import Tensor

from aitai import Update
from aitai_local.model import grpo
from aitai_local.model.choosing import Diverged
from aitai_local.model.forward import Forward, Tokens

STRENGTH = 4
SURE = 1e-3
"""A token whose log-probability is within this of 0 is form, and not a choice."""
KEPT = 16
"""The present distribution is kept for this many of its likeliest tokens."""


def fit(
    optimizer: torch.optim.Optimizer,
    forward: Forward,
    samples: Sequence[grpo.Sample],
    temperature: float,
    epochs: int,
    max_norm: float,
) -> Update:
    """Take `epochs` steps. The samples may come from older weights."""
    count = sum(len(each.choices) for each in samples)
    targets: list[tuple[Tensor, Tensor]] = []
    changes = [torch.empty(0)]
    for epoch in range(epochs):
        for number, part in enumerate(grpo.distributions(forward, samples, temperature)):
            if epoch == 0:
                targets.append(_target(part))
                changes.append(part.log_ratios.detach().cpu())
            weights, tokens = targets[number]
            # A token that a grammar rules out has no weight, and a log-probability of -inf.
            logprobs = part.table[part.rows[:, None], tokens].masked_fill(weights == 0, 0)
            loss = -(weights * logprobs).sum() / count
            torch.autograd.backward(loss)
        try:
            grpo.step(optimizer, forward, max_norm)
        except Diverged:
            return _measured(torch.cat(changes), applied=epoch > 0)
    return _measured(torch.cat(changes), applied=True)


def in_question(tasks: Sequence[Sequence[grpo.Sample]]) -> Iterator[grpo.Sample]:
    """The samples of each task, without the tokens that are only form.

    A sure token stays if it is a choice on another task. It then holds the agent to it here, where
    what is learned there would otherwise spill over.
    """
    unsure = [
        {_pair(sample, c) for sample in samples for c in sample.choices if c.logprob < -SURE}
        for samples in tasks
    ]
    for number, samples in enumerate(tasks):
        elsewhere = set().union(*unsure[:number], *unsure[number + 1 :])
        for sample in samples:
            kept = [c for c in sample.choices if c.logprob < -SURE or _pair(sample, c) in elsewhere]
            yield attrs.evolve(sample, choices=kept)


def _pair(sample: grpo.Sample, choice: grpo.Choice) -> Tokens:
    """The token, after the one before it."""
    return sample.tokens[choice.position - 1 : choice.position + 1]


def _target(part: grpo.Part) -> tuple[Tensor, Tensor]:
    """For each choice, some weights and the tokens that they are for."""
    logprobs, tokens = (each[part.rows] for each in part.table.detach().topk(KEPT))
    extra = STRENGTH * part.advantages.clamp(min=0)
    return torch.column_stack([logprobs.exp(), extra]), torch.column_stack([tokens, part.tokens])


def _measured(changes: Tensor, *, applied: bool) -> Update:
    count = len(changes)
    return Update(
        tokens=count,
        importance_ratio=changes.exp().mean().item() if count else 1.0,
        drift=changes.abs().sum().item() / (count or 1),
        applied=applied,
    )
