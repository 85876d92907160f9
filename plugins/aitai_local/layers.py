"""The arithmetic of a Llama or Qwen model's layers, on rows of tokens in any order."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from aitai_local import packed
from aitai_local.attention import Chunk
from aitai_local.forward import cost
from aitai_local.packed import cast

Remember = Callable[[int, Tensor, Tensor], tuple[Tensor, Tensor]]
"""Takes a layer's number and its new keys and values. Gives all that the blocks refer to."""
Project = Callable[[Tensor], Tensor]
HALF_WORK = 1024
"""From this many rows times layers, attention and LoRA follow the base products into bfloat16.
oneDNN compiles a kernel for each new shape, which less work would not repay."""


class Layers:
    def __init__(
        self, network: Any, matrices: dict[int, packed.Matrix] | None, bfloat16: bool
    ) -> None:
        """With `matrices`, products use packed weights, and the hidden states are in float32."""

        def join(*modules: Any) -> Project:
            if matrices is None:
                return _side_by_side(modules)
            self._packed.append(packed.Projection(modules, matrices, bfloat16))
            return self._packed[-1]

        self._packed: list[packed.Projection] = []
        self._network, self._body = network, network.model
        self._bfloat16 = bfloat16 and matrices is not None
        self._layers = list(self._body.layers)
        self._projections = [
            (
                join(each.self_attn.q_proj, each.self_attn.k_proj, each.self_attn.v_proj),
                join(each.self_attn.o_proj),
                join(each.mlp.gate_proj, each.mlp.up_proj),
                join(each.mlp.down_proj),
            )
            for each in self._layers
        ]
        self._head = join(network.lm_head)
        trained = [any(p.requires_grad for p in each.parameters()) for each in self._layers]
        self.depth = len(trained)
        self.frozen = trained.index(True) if any(trained) else self.depth
        """The number of layers below the lowest trained one."""
        norm = self._body.norm.weight
        self.like: Tensor = norm if matrices is None else norm.float()
        """It has the width, type and device of a hidden state."""
        self.kv_shape = (network.config.num_key_value_heads, self._layers[0].self_attn.head_dim)
        self.flops = 0
        self._norms = [
            (self._norm(each.input_layernorm), self._norm(each.post_attention_layernorm))
            for each in self._layers
        ]

    def _norm(self, module: Any) -> Callable[[Tensor], Tensor]:
        """As one call. With few rows, a layer's time goes by its calls more than its arithmetic."""
        weight, eps = module.weight.to(self.like.dtype), module.variance_epsilon
        return lambda x: torch.rms_norm(x, weight.shape, weight, eps)

    def weights_changed(self) -> None:
        for each in self._packed:
            each.stacked_for = None

    def cost(self, layers: range, rows: int) -> int:
        return len(layers) * cost(self._layers[layers[0]], rows) if layers else 0

    def embed(self, tokens: Tensor) -> Tensor:
        embedded: Tensor = self._body.embed_tokens(tokens)
        return embedded.to(self.like.dtype)

    def turns(self, positions: Tensor) -> tuple[Tensor, Tensor]:
        """The rotary factors, for a head's vector and for that with its halves swapped."""
        cos, sin = (each[0, :, None] for each in self._body.rotary_emb(self.like, positions[None]))
        first, second = sin.chunk(2, -1)
        return cos, torch.cat([-first, second], dim=-1)

    def run(
        self,
        layers: range,
        x: Tensor,
        turns: tuple[Tensor, Tensor],
        chunk: Chunk,
        remember: Remember,
        wanted: Tensor | None = None,
    ) -> Tensor:
        """The output for the `wanted` rows. Of the last layer, the others need only their keys."""
        if not layers:
            return x if wanted is None else x[wanted]
        self.flops += self.cost(layers, len(x))
        (cos, sin), (groups, width) = turns, self.kv_shape
        heads = self._network.config.num_attention_heads
        is_half = self._bfloat16 and len(x) * len(layers) >= HALF_WORK
        kind = torch.bfloat16 if is_half else x.dtype
        for number in layers:
            layer, (qkv, out, gate_up, down) = self._layers[number], self._projections[number]
            before_attention, before_mlp = self._norms[number]
            both = cast(qkv(cast(before_attention(x), kind)), x.dtype).view(len(x), -1, width)
            both, v = both.split_with_sizes([heads + groups, groups], 1)
            if hasattr(layer.self_attn, "q_norm"):
                q, k = both.split_with_sizes([heads, groups], 1)
                both = torch.cat([layer.self_attn.q_norm(q), layer.self_attn.k_norm(k)], 1)
            both = torch.addcmul(both * cos, both.roll(width // 2, -1), sin)
            q, k = both.split_with_sizes([heads, groups], 1)
            keys, values = remember(number, k, v)
            if wanted is None or number != layers[-1]:
                mixed = chunk.attend(cast(q, kind), keys, values)
            elif len(wanted):
                x, mixed = x[wanted], chunk.attend_only(wanted, q, keys, values)
            else:
                return x[wanted]
            x = x + out(cast(mixed.flatten(1), kind))
            gate, up = gate_up(cast(before_mlp(x), kind)).chunk(2, 1)
            x = x + down(layer.mlp.act_fn(gate) * up)
        return x

    def logits(self, features: Tensor) -> Tensor:
        self.flops += cost(self._network.lm_head, len(features))
        x = self._body.norm(features)
        return self._head(x.bfloat16() if self._bfloat16 else x)


def _side_by_side(modules: Sequence[Project]) -> Project:
    if len(modules) == 1:
        return modules[0]
    return lambda x: torch.cat([each(x) for each in modules], 1)
