"""What the prefix tree needs from a Llama or Qwen model's layers."""

import abc
from collections.abc import Sequence
from typing import Any, Literal, Protocol

import torch
from torch import Tensor

from aitai_local.model.forward import cost, size
from aitai_local.model.tree.work import Work

Arithmetic = Literal["float32", "bfloat16", "int16"]
"""What the inputs of the products with the base model's weights are rounded to."""


class Kernels(Protocol):
    """A way to run the layers on a CPU, on one base model's packed weights."""

    def arithmetic(self, wanted: Arithmetic | Literal["auto"]) -> Arithmetic:
        """The wanted one, or with "auto" the quickest. If that cannot run here, float32."""

    def layers(self, network: Any, arithmetic: Arithmetic) -> "Layers": ...


class Layers(abc.ABC):
    """Keys and values come as one tensor: by layer, keys or values, node, head and place."""

    batch_invariant = False
    """Whether a node's output is the same to the bit, whichever others are computed with it."""

    def __init__(self, network: Any, state_type: torch.dtype, kv_type: torch.dtype) -> None:
        self._network, self._body = network, network.model
        self._layers = list(self._body.layers)
        self._sizes, self._head_size = list(map(size, self._layers)), size(network.lm_head)
        trained = [any(p.requires_grad for p in each.parameters()) for each in self._layers]
        self.depth = len(trained)
        self.frozen = trained.index(True) if any(trained) else self.depth
        """The number of layers below the lowest trained one."""
        self.like: Tensor = self._body.norm.weight.to(state_type)
        """It has the width, type and device of a hidden state."""
        self.kv_shape = (network.config.num_key_value_heads, self._layers[0].self_attn.head_dim)
        self.kv_type = kv_type
        self.flops = 0

    @abc.abstractmethod
    def extend(
        self, layers: range, states: Tensor, work: Work, kv: Tensor, wanted: Sequence[int]
    ) -> Tensor:
        """The `wanted` nodes' output, without gradients. All the work's keys and values go in `kv`.

        `states` has the input, by node. `kv` has all the model's layers, and the work's ancestors.
        """

    @abc.abstractmethod
    def whole(
        self, layers: range, x: Tensor, work: Work, given: Tensor | None, wanted: Sequence[int]
    ) -> Tensor:
        """The output for the `wanted` rows of `x`, which has a row for each node of `work`.

        The work stands alone, after any ancestors whose keys and values in `layers` are `given`.
        """

    @abc.abstractmethod
    def keys_and_values(self, layers: range, x: Tensor, work: Work) -> Tensor:
        """What `whole` may be given. The work stands alone."""

    @abc.abstractmethod
    def head(self, normalized: Tensor) -> Tensor: ...

    def weights_changed(self) -> None:  # noqa: B027
        """Forget whatever was made from the trained weights."""

    def empty(self, *shape: int, dtype: torch.dtype | None = None) -> Tensor:
        """Room for a large tensor. On a CPU, it costs nothing until it is written."""
        return self.like.new_empty(shape, dtype=dtype)

    def cost(self, layers: range, rows: int) -> int:
        return len(layers) * cost(self._sizes[layers[0]], rows) if layers else 0

    def embed(self, tokens: Tensor) -> Tensor:
        embedded: Tensor = self._body.embed_tokens(tokens)
        return embedded.to(self.like.dtype)

    def rotary_cos_sin(self, depths: Sequence[int]) -> tuple[Tensor, Tensor]:
        """The rotary factors, for a head's vector and for that with its halves swapped."""
        cos, sin = (
            each[0, :, None] for each in self._body.rotary_emb(self.like, self.index(depths)[None])
        )
        first, second = sin.chunk(2, -1)
        return cos, torch.cat([-first, second], dim=-1)

    def logits(self, features: Tensor) -> Tensor:
        self.flops += cost(self._head_size, len(features))
        return self.head(self._body.norm(features))

    def index(self, values: Sequence[int]) -> Tensor:
        return torch.tensor(values, dtype=torch.long, device=self.like.device)
