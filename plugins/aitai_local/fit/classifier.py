"""A classifier: a linear head on the mean of the tokens' states, half way up a language model.

The upper layers serve to guess the next token, and say less about a whole text, so they are left
out. The head starts as the linear discriminant of the untrained states, which takes no gradient
and is already about as good as TF-IDF. Then it trains together with LoRA on the top layers.
"""

import collections
import random
import re
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import safetensors.torch
import torch
import torch.nn.functional as F
from torch import Tensor

from aitai import ConfigError
from aitai_local import lora, tree
from aitai_local.fit.learner import ADAPTER, Check, Example, attach, switched_off
from aitai_local.forward import batches
from aitai_local.models import Model

HEAD = "head.safetensors"
DEPTH = 0.54
"""The share of the layers that is kept. The upper half of those is trained."""
FIRST_ROWS, FIRST_ROWS_A_LABEL = 2000, 40
"""The discriminant reads the larger of these."""
MARGIN = 6.0
"""How far the right label's logit starts above the mean. A wider margin leaves no gradient."""
TOKEN_DROPOUT, FEATURE_DROPOUT, SMOOTHING = 0.2, 0.2, 0.1


def frame(model: Model) -> tuple[str, str]:
    """What stands before and after a text. A model's first token only soaks up attention."""
    return f"{model.tokenizer.bos_token or model.tokenizer.eos_token} ", "\n"


def spoken(label: str) -> str:
    """A label such as card_lost or GetWeather, as words."""
    return re.sub(r"(?<=[a-z])(?=[A-Z])|_", " ", label)


class Head:
    """Linear in the mean state, divided by that state's length along its usual direction.

    The length varies by a few percent. Dividing by it lets the head have a bias, and still be
    written as one layer of a transformer that has none.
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
    def discriminate(self, states: Tensor, targets: Tensor, shares: Tensor) -> None:
        """Fisher's discriminant, with the covariance shrunk the more the fewer rows there are."""
        self.mean.copy_(states.mean(0))
        self.direction.copy_(self.mean / self.mean.square().sum())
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
    lr = 1e-3

    def __init__(self, model: Model, labels: Sequence[str], start: Path | int) -> None:
        """`start` is a saved classifier's folder, or the seed of a new one."""
        self.model, self.labels, self.frame = model, labels, frame(model)
        self._numbers = {label: number for number, label in enumerate(labels)}
        body = model.network.model
        self.head = Head(len(labels), body.norm.weight.float())
        if isinstance(start, Path):
            del body.layers[self._load_head(start / HEAD) :]
            self._adapter = lora.Adapter.open(model, start / ADAPTER)
            lora.merge(model)
        else:
            del body.layers[max(round(len(body.layers) * DEPTH), 1) :]
            self._adapter = attach(model, len(body.layers) // 2, start)
        self.forward, self._trains = model.forward(whole=True), isinstance(start, int)

    @staticmethod
    def suits(model: Model) -> bool:
        return tree.supports(model.network)

    @torch.no_grad()
    def _load_head(self, path: Path) -> int:
        try:
            saved = safetensors.torch.load_file(path)
            self.head.weight.copy_(saved["weight"].view_as(self.head.weight))
            self.head.direction.copy_(saved["direction"])
            return int(saved["layers"])
        except (OSError, KeyError, RuntimeError, safetensors.SafetensorError) as error:
            raise ConfigError(f"{path} is damaged ({error}). Train the model again.") from error

    @property
    def tensors(self) -> Mapping[str, Tensor]:
        return self._adapter.weights | vars(self.head)

    def _pooled(
        self, texts: Sequence[str], rng: random.Random | None = None
    ) -> Iterator[tuple[list[int], Tensor]]:
        """Places among the texts, and their mean states. With `rng`, some tokens are left out."""
        if not self._trains:
            # What it keeps of the frozen layers' work would only grow.
            self.forward = self.model.forward(whole=True)
        sequences = [self.model.encode(text.join(self.frame)) for text in texts]
        for batch in batches(self.forward, sequences, min(self.forward.train_tokens, 1024)):
            kept = [
                [i for i in range(len(sequences[n])) if not (rng and i and _drops(rng))]
                for n in batch
            ]
            states, rows = self.forward.at([sequences[n] for n in batch], kept)
            epsilon = self.model.network.config.rms_norm_eps
            states = F.rms_norm(states.float(), states.shape[1:], eps=epsilon)[rows]
            sizes = list(map(len, kept))
            yield batch, torch.stack([each.mean(0) for each in torch.split(states, sizes)])

    @torch.no_grad()
    def _states(self, texts: Sequence[str]) -> Tensor:
        states = self.head.mean.new_empty(len(texts), len(self.head.mean))
        for places, some in self._pooled(texts):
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
        self.head.discriminate(torch.cat(states), self._targets(read), shares)
        return len(read) - len(self.labels)

    def accumulate(self, examples: Sequence[Example], rng: random.Random) -> float:
        total, targets = 0.0, self._targets(examples)
        noise = torch.Generator().manual_seed(rng.getrandbits(63))
        for places, states in self._pooled([text for text, _ in examples], rng):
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
        odds, numbers = logits.softmax(1).max(1)
        return [(self.labels[n], p) for n, p in zip(numbers.tolist(), odds.tolist(), strict=True)]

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
        layers = torch.tensor(len(self.model.network.model.layers))
        head = {"weight": self.head.folded(), "direction": self.head.direction, "layers": layers}
        (folder / HEAD).write_bytes(safetensors.torch.save({k: v.cpu() for k, v in head.items()}))


def _drops(rng: random.Random) -> bool:
    return rng.random() < TOKEN_DROPOUT
