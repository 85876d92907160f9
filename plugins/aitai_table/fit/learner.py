"""What the training loop needs from a model that learns from examples."""

import contextlib
import random
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from aitai_local.model import lora
from aitai_local.model.forward import Cached
from aitai_local.model.models import Model

RANK, ALPHA = 16, 32

Example = tuple[str, str]
"""A text and its target."""


class Check(NamedTuple):
    """How a model does on some examples."""

    accuracy: float
    losses: list[float]


class Learner(Protocol):
    lr: float

    @property
    def forward(self) -> Cached: ...

    @property
    def tensors(self) -> Mapping[str, Tensor]:
        """All that training changes. The optimizer takes those that require a gradient."""

    def begin(self, examples: Sequence[Example], seconds: float) -> int:
        """Learn what needs no gradient, from as many examples as there is time for.

        It gives the number that it read, from the start.
        """

    def accumulate(self, examples: Sequence[Example], rng: random.Random) -> float:
        """Add the gradient to the weights, and return the loss."""

    def check(self, examples: Sequence[Example]) -> Check: ...

    def predict(self, texts: Sequence[str]) -> list[tuple[str, float]]:
        """The answer to each text, and its probability."""

    def guess(self, texts: Sequence[str], targets: Sequence[str]) -> list[str]:
        """The untrained model's answers. `targets` are those of the training rows."""

    def save(self, folder: Path) -> None: ...


def attach(model: Model, layers: int, seed: int) -> lora.Adapter:
    return lora.Adapter(model, lora.top_layers(model, max(layers, 1)), RANK, ALPHA, seed)


@contextlib.contextmanager
def switched_off(adapter: lora.Adapter) -> Iterator[None]:
    weights = [each for name, each in adapter.weights.items() if "lora_B" in name]
    kept = [each.detach().clone() for each in weights]
    with torch.no_grad():
        try:
            for each in weights:
                each.zero_()
            yield
        finally:
            for each, value in zip(weights, kept, strict=True):
                each.copy_(value)
