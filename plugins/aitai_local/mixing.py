"""The update of an agent that has had a warm start: mix what did well into what it already says.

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
from aitai_local import grpo
from aitai_local.forward import Forward
from aitai_local.sampling import Diverged

STRENGTH = 4
SURE = 1e-3
"""A token whose log-probability is within this of 0 is form, not a choice, and is left out."""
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
            loss = -(weights * part.table[part.rows[:, None], tokens]).sum() / count
            torch.autograd.backward(loss)
        try:
            grpo.step(optimizer, forward, max_norm)
        except Diverged:
            return _measured(torch.cat(changes), applied=epoch > 0)
    return _measured(torch.cat(changes), applied=True)


def unsure(samples: Sequence[grpo.Sample]) -> Iterator[grpo.Sample]:
    for sample in samples:
        yield attrs.evolve(sample, choices=[c for c in sample.choices if c.logprob < -SURE])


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
