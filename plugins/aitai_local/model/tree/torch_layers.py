"""A Llama or Qwen model's layers in PyTorch, for any device, on rows of tokens in any order."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from aitai_local.model.tree import attention
from aitai_local.model.tree.attention import Chunk
from aitai_local.model.tree.layers import Layers
from aitai_local.model.tree.work import Work

Remember = Callable[[int, Tensor, Tensor], tuple[Tensor, Tensor]]
"""Takes a layer's number and its new keys and values. Gives all that the blocks refer to."""


class TorchLayers(Layers):
    def __init__(self, network: Any, dtype: torch.dtype | None = None) -> None:
        super().__init__(network, dtype := dtype or network.model.norm.weight.dtype, dtype)
        self._shared: int = network.config.num_attention_heads // self.kv_shape[0]

    def extend(
        self, layers: range, states: Tensor, work: Work, kv: Tensor, wanted: Sequence[int]
    ) -> Tensor:
        def remember(layer: int, key: Tensor, value: Tensor) -> tuple[Tensor, Tensor]:
            keys, values = kv[layer]
            return keys.index_copy_(0, index, key), values.index_copy_(0, index, value)

        chunk = attention.for_decoding(work.pieces, self.like, self._shared)
        index, depth_of = self.index(chunk.nodes), dict(zip(work.nodes, work.depths, strict=True))
        row_of = {node: row for row, node in enumerate(chunk.nodes)}
        depths, rows = [depth_of[node] for node in chunk.nodes], [row_of[node] for node in wanted]
        return self._run(layers, states[index], depths, chunk, remember, rows)

    def whole(
        self, layers: range, x: Tensor, work: Work, given: Tensor | None, wanted: Sequence[int]
    ) -> Tensor:
        def remember(layer: int, key: Tensor, value: Tensor) -> tuple[Tensor, Tensor]:
            if not earlier:
                return key, value
            keys, values = earlier[layer - layers[0]].unbind()
            return torch.cat([keys, key]), torch.cat([values, value])

        earlier = () if given is None else given.unbind()
        chunk = attention.in_blocks(work.pieces, x)
        return self._run(layers, x, work.depths, chunk, remember, wanted)

    def keys_and_values(self, layers: range, x: Tensor, work: Work) -> Tensor:
        def remember(layer: int, key: Tensor, value: Tensor) -> tuple[Tensor, Tensor]:
            made.append(torch.stack([key, value]))
            return key, value

        made: list[Tensor] = []
        self._run(layers, x, work.depths, attention.in_blocks(work.pieces, x), remember, [])
        return torch.stack(made)

    def head(self, normalized: Tensor) -> Tensor:
        return self.project(normalized, self._network.lm_head)

    def project(self, x: Tensor, *modules: Any) -> Tensor:
        """The linear layers' outputs, side by side."""
        outputs: list[Tensor] = [each(x) for each in modules]
        return torch.cat(outputs, -1) if len(outputs) > 1 else outputs[0]

    def _run(
        self,
        layers: range,
        x: Tensor,
        depths: Sequence[int],
        chunk: Chunk,
        remember: Remember,
        wanted: Sequence[int],
    ) -> Tensor:
        """The output for the `wanted` rows. Of the last layer, the others need only their keys."""
        (cos, sin), (groups, width) = self.rotary_cos_sin(depths), self.kv_shape
        heads, rows = groups * self._shared, self.index(wanted)
        for number in layers:
            layer = self._layers[number]
            own, mlp, normalized = layer.self_attn, layer.mlp, _norm(layer.input_layernorm, x)
            qkv = self.project(normalized, own.q_proj, own.k_proj, own.v_proj).to(x)
            qk, v = qkv.view(len(x), -1, width).split_with_sizes([heads + groups, groups], 1)
            if hasattr(own, "q_norm"):
                qk = torch.cat([own.q_norm(qk[:, :heads]), own.k_norm(qk[:, heads:])], 1)
            qk = torch.addcmul(qk * cos, qk.roll(width // 2, -1), sin)
            q, k = qk.split_with_sizes([heads, groups], 1)
            keys, values = remember(number, k, v)
            if number != layers[-1]:
                mixed = chunk.attend(q, keys, values)
            elif wanted:
                x, mixed = x[rows], chunk.attend_only(rows, q, keys, values)
            else:
                return x[rows]
            x = x + self.project(mixed.flatten(1), own.o_proj)
            normalized = _norm(layer.post_attention_layernorm, x)
            gate, up = self.project(normalized, mlp.gate_proj, mlp.up_proj).chunk(2, -1)
            x = x + self.project(mlp.act_fn(gate) * up, mlp.down_proj)
        return x


def _norm(module: Any, x: Tensor) -> Tensor:
    """As one call. With few rows, a layer's time goes by its calls more than its arithmetic."""
    return torch.rms_norm(x, module.weight.shape, module.weight.to(x), module.variance_epsilon)
