"""The supervised gradient: the mean cross-entropy of the completions' tokens, as in prime-rl."""

from collections.abc import Sequence

import torch

from aitai_local.model import grpo
from aitai_local.model.forward import Forward, Tokens
from aitai_local.model.models import Model


def example(model: Model, prompt: Tokens, completion: str) -> grpo.Sample:
    """The completion is encoded apart from the prompt, as a sampled reply would have to be."""
    return sample(prompt, (*model.encode(completion), model.end))


def sample(prompt: Tokens, reply: Tokens) -> grpo.Sample:
    """Only the reply's tokens bear a loss."""
    tokens = prompt + reply
    return grpo.Sample(tokens, [grpo.Choice(i, 0.0) for i in range(len(prompt), len(tokens))], 1.0)


def accumulate(forward: Forward, examples: Sequence[grpo.Sample]) -> float:
    """Add the gradient to the weights, and return the loss."""
    count, total = sum(len(each.choices) for each in examples), 0.0
    for part in grpo.distributions(forward, examples, 1.0):
        loss = -part.logprobs.sum()
        torch.autograd.backward(loss / count)
        total += loss.item()
    return total / (count or 1)
