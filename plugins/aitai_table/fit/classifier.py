"""A classifier: a linear head on a text's state.

The head starts as the linear discriminant of the untrained states, which takes no gradient and is
already about as good as TF-IDF. Then it trains together with LoRA on the layers below it.
"""

import collections
import random
import re
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

import safetensors.torch
import torch
import torch.nn.functional as F
from torch import Tensor

from aitai import ConfigError
from aitai_local.model import lora
from aitai_local.model.models import Model
from aitai_local.model.tree import forward as tree
from aitai_table.fit import controls
from aitai_table.fit.bodies import Body, Encoder, LowerHalf
from aitai_table.fit.learner import Check, Example, attach, switched_off
from aitai_table.saved import ADAPTER, HEAD

FIRST_ROWS, FIRST_ROWS_A_LABEL = 2000, 40
"""The discriminant reads the larger of these."""
MARGIN = 6.0
"""How far the right label's logit starts above the mean. A wider margin leaves no gradient."""
FEATURE_DROPOUT, SMOOTHING = 0.2, 0.1


def spoken(label: str) -> str:
    """A label such as card_lost or GetWeather, as words."""
    return re.sub(r"(?<=[a-z])(?=[A-Z])|_", " ", label)


class Head:
    """Linear in the state, divided by that state's length along its usual direction.

    The length is about 1. Dividing by it lets the head have a bias, and still be written as one
    layer of a transformer that has none.
    """

    def __init__(self, labels: int, like: Tensor) -> None:
        self.weight = like.new_zeros(labels, len(like)).requires_grad_()
        self.bias = like.new_zeros(labels).requires_grad_()
        self.direction, self.mean = torch.zeros_like(like), torch.zeros_like(like)
        self.deviation, self.temperature = torch.ones_like(like), like.new_ones(())

    def features(self, states: Tensor) -> Tensor:
        lengths = (states @ self.direction)[:, None]
        return (states - lengths * self.mean) / self.deviation / lengths.abs()

    def logits(self, features: Tensor) -> Tensor:
        return F.linear(features, self.weight, self.bias)

    @torch.no_grad()
    def discriminate(self, states: Tensor, targets: Tensor, shares: Tensor, body: Body) -> None:
        """Fisher's discriminant, with the covariance shrunk the more the fewer rows there are."""
        self.mean.copy_(states.mean(0))
        self.direction.copy_(body.direction(self.mean))
        self.deviation.mul_(self.features(states).std(0) + 1e-6)
        x, members = self.features(states).double(), F.one_hot(targets, len(shares)).double()
        centres = members.T @ x / members.sum(0)[:, None].clamp(min=1)
        shrinkage, spread = x.shape[1] / sum(x.shape), (x - centres[targets]).T.cov()
        sphere = (spread.diagonal().mean() + 1e-6) * torch.eye(len(spread), device=x.device)
        self.weight.copy_(torch.linalg.solve(spread.lerp(sphere.double(), shrinkage), centres.T).T)
        self.bias.copy_(shares.log() - (centres * self.weight).sum(1) / 2)
        logits = self.logits(x.float())
        margin = ((logits * members).sum(1) - logits.mean(1)).mean()
        for each in (self.weight, self.bias):
            each.mul_(MARGIN / margin.clamp(min=MARGIN))

    @torch.no_grad()
    def folded(self) -> Tensor:
        """The matrix whose product with a state, over its length, gives calibrated logits."""
        weight = self.weight / self.deviation
        weight = weight + torch.outer(self.bias - weight @ self.mean, self.direction)
        return (weight - weight.mean(0)) / self.temperature


class Classifier:
    def __init__(
        self, model: Model, labels: Sequence[str], start: Path | int, is_literal: bool
    ) -> None:
        """`start` is a saved classifier's folder, or the seed of a new one.

        With `is_literal`, text that looks like a control token stays text.
        """
        self.model, self.labels = model, labels
        self.escapes = controls.escapes(model) if is_literal else {}
        if model.is_encoder:
            model.tokenizer.split_special_tokens = is_literal
        self._numbers = {label: number for number, label in enumerate(labels)}
        if isinstance(start, Path):
            self._load(start / HEAD)
            self._adapter = lora.Adapter.open(model, start / ADAPTER)
            lora.merge(model)
        else:
            self._build(None)
            self._adapter = attach(model, self.forward.trained, start)

    @staticmethod
    def suits(model: Model) -> bool:
        return model.is_encoder or tree.supports(model.network)

    def _build(self, layers: int | None) -> None:
        model = self.model
        self.forward: Body = (
            Encoder(model) if model.is_encoder else LowerHalf(model, layers, self.escapes)
        )
        self.head, self.lr = Head(len(self.labels), self.forward.like), self.forward.lr

    @torch.no_grad()
    def _load(self, path: Path) -> None:
        try:
            saved = safetensors.torch.load_file(path)
            self._build(int(saved["layers"]))
            self.head.weight.copy_(saved["weight"].view_as(self.head.weight))
            self.head.direction.copy_(saved["direction"])
        except (OSError, KeyError, RuntimeError, safetensors.SafetensorError) as error:
            raise ConfigError(f"{path} is damaged ({error}). Train the model again.") from error

    @property
    def tensors(self) -> Mapping[str, Tensor]:
        return self._adapter.weights | vars(self.head)

    @torch.no_grad()
    def _states(self, texts: Sequence[str]) -> Tensor:
        states = self.head.mean.new_empty(len(texts), len(self.head.mean))
        for places, some in self.forward.states(texts):
            states[places] = some
        return states

    def _targets(self, examples: Sequence[Example]) -> Tensor:
        numbers = [self._numbers[target] for _, target in examples]
        return torch.tensor(numbers, device=self.head.mean.device)

    def begin(self, examples: Sequence[Example], seconds: float) -> int:
        deadline, size = time.monotonic() + seconds, 256
        most = max(FIRST_ROWS, FIRST_ROWS_A_LABEL * len(self.labels))
        # Each label's own name is its first example, so none is without one.
        read = [(spoken(label), label) for label in self.labels]
        states = [self._states([text for text, _ in read])]
        for start in range(0, min(len(examples), most), size):
            read += examples[start : start + size]
            states.append(self._states([text for text, _ in examples[start : start + size]]))
            if time.monotonic() > deadline:
                break
        counts = collections.Counter(target for _, target in examples)
        shares = states[0].new_tensor([counts[each] + 1 for each in self.labels]) / len(examples)
        self.head.discriminate(torch.cat(states), self._targets(read), shares, self.forward)
        return len(read) - len(self.labels)

    def accumulate(self, examples: Sequence[Example], rng: random.Random) -> float:
        total, targets = 0.0, self._targets(examples)
        noise = torch.Generator().manual_seed(rng.getrandbits(63))
        for places, states in self.forward.states([text for text, _ in examples], rng):
            kept = torch.rand(states.shape, generator=noise).to(states) >= FEATURE_DROPOUT
            logits = self.head.logits(self.head.features(states) * kept / (1 - FEATURE_DROPOUT))
            loss = F.cross_entropy(logits, targets[places], label_smoothing=SMOOTHING)
            torch.autograd.backward(loss * len(places) / len(examples))
            total += loss.item() * len(places)
        return total / len(examples)

    @torch.no_grad()
    def check(self, examples: Sequence[Example]) -> Check:
        """It also sets the temperature at which these examples are most likely."""
        logits = self.head.logits(self.head.features(self._states([text for text, _ in examples])))
        targets = self._targets(examples)

        def loss(temperature: Tensor) -> float:
            # Without the smoothing, a few rows that are all right would ask for certainty.
            doubt = 1 / (len(examples) + 2)
            return F.cross_entropy(logits / temperature, targets, label_smoothing=doubt).item()

        self.head.temperature.copy_(min(torch.logspace(-1, 2, 151), key=loss))
        losses = F.cross_entropy(logits / self.head.temperature, targets, reduction="none")
        return Check((logits.argmax(1) == targets).float().mean().item(), losses.tolist())

    def predict(self, texts: Sequence[str]) -> list[tuple[str, float]]:
        states = self._states(texts)
        logits = states @ self.head.folded().T / (states @ self.head.direction).abs()[:, None]
        highest, numbers = logits.softmax(1).max(1)
        return list(zip([self.labels[n] for n in numbers.tolist()], highest.tolist(), strict=True))

    def guess(self, texts: Sequence[str], targets: Sequence[str]) -> list[str]:
        """The label whose name is most like the text."""
        with switched_off(self._adapter):
            states, names = self._states(texts), self._states(list(map(spoken, self.labels)))
        states, names = self.head.features(states), self.head.features(names)
        likeness = states @ F.normalize(names - names.mean(0)).T
        return [self.labels[number] for number in likeness.argmax(1).tolist()]

    def save(self, folder: Path) -> None:
        (folder / ADAPTER).mkdir()
        self._adapter.save(folder / ADAPTER)
        layers = torch.tensor(self.forward.layers)
        head = {"weight": self.head.folded(), "direction": self.head.direction, "layers": layers}
        (folder / HEAD).write_bytes(safetensors.torch.save({k: v.cpu() for k, v in head.items()}))
