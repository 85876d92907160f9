"""A model's weights, in the form in which the kernels read them."""

import math
import threading
from collections.abc import Iterator, Sequence
from typing import Any

import attrs
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from aitai_local.model import compute
from aitai_local.model.tree.layers import Arithmetic
from aitai_local.native import buffers, library

UNIT = 16
"""The kernels need every width to be a multiple of this."""
MOST_SHARED_HEADS = 64
LENGTH, PEAK = 32600, 2 / 3
"""As in `integers.h`."""
ROUNDED_AT_ONCE = 2**18
"""How many weights are in float32 at a time, on their way to int16."""


def supports(network: Any) -> bool:
    """Whether the kernels can run this Llama or Qwen model, with its weights as they are."""
    config = network.config
    widths = (
        config.hidden_size,
        config.intermediate_size,
        network.model.layers[0].self_attn.head_dim,
    )
    return (
        network.dtype == torch.bfloat16
        and config.hidden_act == "silu"
        and not any(each % UNIT for each in widths)
        and config.num_attention_heads <= MOST_SHARED_HEADS * config.num_key_value_heads
    )


def padded(count: int, unit: int = UNIT) -> int:
    return count + -count % unit


def linears(layer: Any) -> list[Any]:
    """In the order of the kernels' `Layer`, which is also the order of their use."""
    own, mlp = layer.self_attn, layer.mlp
    return [
        *(own.k_proj, own.v_proj, own.q_proj, own.o_proj),
        *(mlp.gate_proj, mlp.up_proj, mlp.down_proj),
    ]


@attrs.frozen
class Packed:
    """A matrix of 16-bit numbers, in the order in which the kernels read it."""

    inputs: int
    outputs: int
    numbers: Tensor
    units: Tensor | None
    """If the numbers are integers, what 1 stands for in each output's weights."""

    def describe(self, way: library.Direction) -> library.Direction:
        way.inputs, way.outputs, way.weight = self.inputs, self.outputs, self.numbers.data_ptr()
        way.units = None if self.units is None else self.units.data_ptr()
        return way


def _to_integers(weight: Tensor, units: Tensor) -> Tensor:
    """As finely as the kernels' sums allow. Fills `units`."""
    weight = weight.to(torch.float32, memory_format=torch.contiguous_format)
    torch.maximum(weight.norm(dim=1) / 2, weight.abs().amax(1) / (1 - PEAK), out=units)
    units.div_(LENGTH).clamp_(min=1e-20)
    return weight.div_(units[:, None]).round_().short()


class BaseWeights:
    """Frozen weights, packed when they are first needed. All who borrow a model share them."""

    def __init__(self, panel: int) -> None:
        self._panel = panel
        self._packed: dict[tuple[int, bool, bool], Sequence[Packed]] = {}
        self._packing = threading.Lock()
        self.buffers = buffers.shared()
        """It is here so as to last from job to job, and to go when the models do."""

    def packed(
        self, modules: Sequence[Any], arithmetic: Arithmetic, *, backward: bool
    ) -> Sequence[Packed]:
        """The weights of linear layers or, for the `backward` pass, their transposes."""
        integers = arithmetic == "int16"
        if (key := (id(modules[0].weight), backward, integers)) not in self._packed:
            with compute.holding(self._packing):
                if key not in self._packed:
                    weights = [each.weight.T if backward else each.weight for each in modules]
                    self._packed[key] = list(self._pack(weights, integers))
        return self._packed[key]

    def _pack(self, weights: Sequence[Tensor], integers: bool) -> Iterator[Packed]:
        """End to end, so that reading ahead in one leads into the next."""
        shapes = [(padded(len(each), self._panel), padded(each.shape[1])) for each in weights]
        sizes = list(map(math.prod, shapes))
        parts = buffers.fresh(sum(sizes), torch.int16).split_with_sizes(sizes)
        for weight, (outputs, inputs), part in zip(weights, shapes, parts, strict=True):
            used, units = padded(len(weight)), None
            if weight.shape != (outputs, inputs):
                weight = F.pad(weight, (0, inputs - weight.shape[1], 0, outputs - len(weight)))
            if integers:
                count, units = -(-weight.numel() // ROUNDED_AT_ONCE), torch.empty(outputs)
                weight = torch.cat(list(map(_to_integers, weight.chunk(count), units.chunk(count))))
            pairs = weight.contiguous().view(torch.int32).view(-1, self._panel, inputs // 2)
            part.view(torch.int32).view(pairs.mT.shape).copy_(pairs.mT)
            yield Packed(inputs, used, part, units)


class Weights:
    """The kernels' description of a network's layers, with its adapter. It owns what they read."""

    def __init__(self, network: Any, base: BaseWeights, arithmetic: Arithmetic) -> None:
        self._base, self._arithmetic = base, arithmetic
        self.item = torch.bfloat16 if arithmetic == "bfloat16" else torch.float32
        """The type of the keys and values, and of the LoRA weights once they are arranged."""
        self._modules = [linears(each) for each in network.model.layers]
        self._kept: list[Tensor] = []
        self.trained: list[Tensor] = []
        """Each A that is trained, then its B. The kernels give their gradients in this order."""
        self.trained_size = self.rank = 0
        self.layers = (library.Layer * len(self._modules))()
        for described, layer, modules in zip(
            self.layers, network.model.layers, self._modules, strict=True
        ):
            described.attention_norm = self._address(layer.input_layernorm.weight)
            described.mlp_norm = self._address(layer.post_attention_layernorm.weight)
            if hasattr(layer.self_attn, "q_norm"):
                described.q_norm = self._address(layer.self_attn.q_norm.weight)
                described.k_norm = self._address(layer.self_attn.k_norm.weight)
            packed = base.packed(modules, arithmetic, backward=False)
            for each in zip(described.linears, modules, packed, strict=True):
                self._describe(*each)

    def prepare_backward(self, layers: range) -> None:
        for number in layers:
            if not (described := self.layers[number].linears)[0].backward.weight:
                packed = self._base.packed(self._modules[number], self._arithmetic, backward=True)
                for linear, weight in zip(described, packed, strict=True):
                    weight.describe(linear.backward)

    def _address(self, weight: Tensor) -> int:
        self._kept.append(weight.float())
        return self._kept[-1].data_ptr()

    def _describe(self, linear: library.Linear, module: Any, packed: Packed) -> None:
        inputs, outputs = module.in_features, module.out_features
        packed.describe(linear.forward)
        linear.backward, linear.gradient = library.Direction(outputs, inputs), -1
        if module.bias is not None:
            linear.bias = self._address(module.bias)
        if isinstance(module, nn.Linear):
            return
        a, b = module.lora_A["default"].weight, module.lora_B["default"].weight
        assert all(each.dtype == torch.float32 and each.is_contiguous() for each in (a, b))
        linear.a, linear.b = a.data_ptr(), b.data_ptr()
        linear.rank, linear.scale = len(a), module.scaling["default"]
        self.rank, padded_rank = max(self.rank, len(a)), padded(len(a))
        arranged = torch.zeros(2, padded_rank * (inputs + outputs), dtype=self.item)
        self._kept += [a.data, b.data, arranged]
        for way, row in zip((linear.forward, linear.backward), arranged, strict=True):
            way.lora_down = row.data_ptr()
            way.lora_up = row.data_ptr() + padded_rank * way.inputs * self.item.itemsize
        if a.requires_grad:
            linear.gradient = self.trained_size
            self.trained += [a, b]
            self.trained_size += a.numel() + b.numel()

    def gradients(self, flat: Tensor) -> list[Tensor]:
        """One for each trained weight, from the kernels' row, in which each B is transposed."""
        found, start = [], 0
        for number, weight in enumerate(self.trained):
            strides = (1, len(weight)) if number % 2 else weight.stride()
            found.append(flat.as_strided(weight.shape, strides, start))
            start += weight.numel()
        return found
