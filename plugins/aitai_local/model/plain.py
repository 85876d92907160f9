"""The model's own forward pass on padded batches: right for any causal model."""

import inspect
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from aitai_local.model.forward import Tokens, batches, cost, size
from aitai_local.model.speculative import Speculator
from aitai_local.model.tree.prefix_cache import PrefixCache


class PlainForward:
    train_tokens = 512
    sample_tokens = 8192
    speculator: Speculator | None = None

    def __init__(self, model: Any) -> None:
        self._model = model
        self._accepts = inspect.signature(model.forward).parameters
        # transformers is renaming this argument, model by model.
        self._cache_name = "cache" if "cache" in self._accepts else "past_key_values"
        self._rows: dict[Tokens, int] = {}
        self._cache: Any = None
        self._mask = torch.empty(0)
        self.flops = 0

    def preload(
        self, prompts: Sequence[Tokens], cache: PrefixCache, use: str, *, replies: bool = False
    ) -> None:
        """Only the tree can run a model's lower layers apart from the rest."""

    def rehearse(self, sequences: Sequence[Tokens]) -> None:
        """Sampling pads on the left and training on the right, so they share no pass."""

    def start_from(self, prompt: Tokens) -> None:
        self._cache = None

    def trim(self) -> None:
        self._cache = None

    @torch.no_grad()
    def last(
        self, sequences: Sequence[Tokens], guessed: Sequence[int] = ()
    ) -> tuple[Tensor, list[int]]:
        rows = {sequence: row for row, sequence in enumerate(dict.fromkeys(sequences))}
        if self._cache is not None and all(each[:-1] in self._rows for each in rows):
            parents = self._tensor([self._rows[each[:-1]] for each in rows])
            self._cache.reorder_cache(parents)
            ids = self._tensor([each[-1:] for each in rows])
            self._mask = torch.cat([self._mask[parents], torch.ones_like(ids)], dim=1)
        else:
            width = max(map(len, rows))
            ids = self._tensor([(0,) * (width - len(each)) + each for each in rows])
            self._mask = self._tensor([[0] * (width - len(s)) + [1] * len(s) for s in rows])
            self._cache = None
        optional = {
            "position_ids": (self._mask.cumsum(1) - 1).clamp(min=0)[:, -ids.shape[1] :],
            self._cache_name: self._cache,
            "logits_to_keep": 1,
            "use_cache": True,
        }
        accepted = {name: value for name, value in optional.items() if name in self._accepts}
        self.flops += cost(size(self._model), ids.numel())
        output = self._model(input_ids=ids, attention_mask=self._mask, **accepted)
        # A model whose cache is of another kind reads the whole sequence again for each token.
        cache = output.get(self._cache_name) if self._cache_name in accepted else None
        self._cache, self._rows = cache if hasattr(cache, "reorder_cache") else None, rows
        return output.logits[:, -1], [rows[each] for each in sequences]

    def at(
        self, sequences: Sequence[Tokens], positions: Sequence[Sequence[int]]
    ) -> tuple[Tensor, list[int]]:
        # Padding on the right cannot reach the positions of a causal model, so it needs no mask.
        width = max(map(len, sequences))
        ids = self._tensor([each + (0,) * (width - len(each)) for each in sequences])
        self.flops += cost(size(self._model), ids.numel())
        logits = self._model(input_ids=ids, attention_mask=torch.ones_like(ids)).logits
        flat = [row * width + each for row, wanted in enumerate(positions) for each in wanted]
        return logits.flatten(0, 1)[flat], list(range(len(flat)))

    def passes(self, sequences: Sequence[Tokens], firsts: Sequence[int]) -> Iterator[list[int]]:
        return iter(batches(self, sequences, self.train_tokens))

    def logits(self, features: Tensor) -> Tensor:
        return features

    def weights_changed(self) -> None:
        self._cache = None

    def new_tokens(self, sequence: Tokens, previous: Tokens) -> int:
        return len(sequence)

    def _tensor(self, values: Sequence[Any]) -> Tensor:
        return torch.tensor(values, device=self._model.device)
