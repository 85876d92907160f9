"""The arithmetic of a Llama or Qwen model's layers, on rows of tokens in any order."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from aitai_local import packed
from aitai_local.attention import Chunk
from aitai_local.forward import cost

Remember = Callable[[int, Tensor, Tensor], tuple[Tensor, Tensor]]
"""Takes a layer's number and its new keys and values. Gives all that the blocks refer to."""
Project = Callable[[Tensor], Sequence[Tensor]]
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
                return lambda x: [each(x) for each in modules]
            return packed.Projection(modules, matrices, bfloat16)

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
        (cos, sin), width = turns, self.kv_shape[1]
        is_half = self._bfloat16 and len(x) * len(layers) >= HALF_WORK
        kind = torch.bfloat16 if is_half else x.dtype
        for number in layers:
            layer, (qkv, out, gate_up, down) = self._layers[number], self._projections[number]
            parts = qkv(layer.input_layernorm(x).to(kind))
            q, k, v = (each.to(x.dtype).view(len(x), -1, width) for each in parts)
            if hasattr(layer.self_attn, "q_norm"):
                q, k = layer.self_attn.q_norm(q), layer.self_attn.k_norm(k)
            q, k = (torch.addcmul(each * cos, each.roll(width // 2, -1), sin) for each in (q, k))
            keys, values = remember(number, k, v)
            if wanted is None or number != layers[-1]:
                mixed = chunk.attend(q.to(kind), keys, values)
            elif len(wanted):
                x, mixed = x[wanted], chunk.attend_only(wanted, q, keys, values)
            else:
                return x[wanted]
            x = x + out(mixed.flatten(1).to(kind))[0]
            gate, up = gate_up(layer.post_attention_layernorm(x).to(kind))
            x = x + down(layer.mlp.act_fn(gate) * up)[0]
        return x

    def logits(self, features: Tensor) -> Tensor:
        self.flops += cost(self._network.lm_head, len(features))
        x = self._body.norm(features)
        return self._head(x.bfloat16() if self._bfloat16 else x)[0]
