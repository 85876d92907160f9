"""The part of a classifier that turns a text into one state: an encoder, or half a chat model."""

import random
from collections.abc import Iterator, Mapping, Sequence
from typing import Protocol

import torch
import torch.nn.functional as F
from torch import Tensor

from aitai_local.model.forward import Cached, Forward, Tokens, batches
from aitai_local.model.models import Model
from aitai_table.fit.controls import escaped

DEPTH = 0.54
"""The share of a chat model's layers that is kept. The upper half of those is trained."""
POOLED_DROPOUT, INPUT_DROPOUT = 0.2, 0.1
ROW_TOKENS = 384
"""An encoder's texts are packed into rows of this size. In longer ones, attention costs more."""


class Body(Cached, Protocol):
    like: Tensor
    """It has the shape of a state, on the model's device."""
    layers: int
    trained: int
    """How many of the top layers are trained."""
    lr: float

    def states(
        self, texts: Sequence[str], rng: random.Random | None = None
    ) -> Iterator[tuple[list[int], Tensor]]:
        """Places among the texts, and their states. With `rng`, some tokens are left out."""

    def direction(self, mean: Tensor) -> Tensor:
        """A vector whose product with any state is near 1, given the states' mean."""


class Encoder:
    """An encoder's state for its first token, followed by a 1."""

    lr = 4e-4

    def __init__(self, model: Model) -> None:
        self._model, config = model, model.network.config
        self.like = torch.zeros(config.hidden_size + 1, device=model.network.device)
        self.layers = self.trained = config.num_hidden_layers

    def states(
        self, texts: Sequence[str], rng: random.Random | None = None
    ) -> Iterator[tuple[list[int], Tensor]]:
        model, row = self._model, dict[int, Tokens]()
        encoded = model.tokenizer(list(texts), truncation=True, max_length=model.context)
        for place, ids in enumerate(encoded.input_ids):
            words = (each for each in ids[1:-1] if not (rng and rng.random() < INPUT_DROPOUT))
            tokens = *ids[:1], *words, *ids[1:][-1:]
            if row and sum(map(len, row.values())) + len(tokens) > ROW_TOKENS:
                yield list(row), self._firsts(list(row.values()))
                row = {}
            row[place] = tokens
        yield list(row), self._firsts(list(row.values()))

    def _firsts(self, sequences: Sequence[Tokens]) -> Tensor:
        packs = self._model.network.config.model_type == "bert"
        return F.pad((self._packed if packs else self._padded)(sequences), (0, 1), value=1)

    def _padded(self, sequences: Sequence[Tokens]) -> Tensor:
        network, width = self._model.network, max(map(len, sequences))
        pad = (network.config.pad_token_id or 0,)
        ids = [each + pad * (width - len(each)) for each in sequences]
        mask = [[place < len(each) for place in range(width)] for each in sequences]
        given = torch.tensor([ids, mask], device=self.like.device)
        states: Tensor = network(input_ids=given[0], attention_mask=given[1]).last_hidden_state
        return states[:, 0]

    def _packed(self, sequences: Sequence[Tokens]) -> Tensor:
        """The sequences lie end to end, with no padding, and none sees another."""
        cells = [(n, *each) for n, tokens in enumerate(sequences) for each in enumerate(tokens)]
        owners, places, ids = torch.tensor(cells, device=self.like.device).T
        states: Tensor = self._model.network(
            input_ids=ids[None],
            position_ids=places[None],
            token_type_ids=torch.zeros_like(ids)[None],
            attention_mask=(owners[:, None] == owners)[None, None],
        ).last_hidden_state
        return states[0, places == 0]

    def direction(self, mean: Tensor) -> Tensor:
        return F.pad(torch.zeros_like(mean[1:]), (0, 1), value=1)

    def weights_changed(self) -> None:
        """It keeps nothing between calls."""


class LowerHalf:
    """The mean of the tokens' states, half way up a chat model.

    The upper layers serve to guess the next token, and say less about a whole text.
    """

    lr = 1e-3

    def __init__(self, model: Model, layers: int | None, escapes: Mapping[str, str]) -> None:
        """`layers` is how many a saved classifier kept. It is None for one that will be trained."""
        self._model, self._trains, body = model, layers is None, model.network.model
        del body.layers[layers or max(round(len(body.layers) * DEPTH), 1) :]
        self.like, self.layers = body.norm.weight.float(), len(body.layers)
        self.trained = self.layers // 2
        self._escapes = escapes
        self._forward: Forward | None = None

    def states(
        self, texts: Sequence[str], rng: random.Random | None = None
    ) -> Iterator[tuple[list[int], Tensor]]:
        model = self._model
        forward = self._forward or model.forward(whole=True)
        # Outside training, what it keeps of the frozen layers' work would only grow.
        self._forward = forward if self._trains else None
        sequences = [model.encode(escaped(x, self._escapes).join(frame(model))) for x in texts]
        for batch in batches(forward, sequences, min(forward.train_tokens, 1024)):
            kept = [
                [i for i in range(len(sequences[n])) if not (rng and i and _drops(rng))]
                for n in batch
            ]
            states, rows = forward.at([sequences[n] for n in batch], kept)
            epsilon = model.network.config.rms_norm_eps
            states = F.rms_norm(states.float(), states.shape[1:], eps=epsilon)[rows]
            sizes = list(map(len, kept))
            yield batch, torch.stack([each.mean(0) for each in torch.split(states, sizes)])

    def direction(self, mean: Tensor) -> Tensor:
        return mean / mean.square().sum()

    def weights_changed(self) -> None:
        if self._forward:
            self._forward.weights_changed()


def frame(model: Model) -> tuple[str, str]:
    """What stands before and after a text. A chat model's first token only soaks up attention."""
    return f"{model.tokenizer.bos_token or model.tokenizer.eos_token} ", "\n"


def _drops(rng: random.Random) -> bool:
    return rng.random() < POOLED_DROPOUT
