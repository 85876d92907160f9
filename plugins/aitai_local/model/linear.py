"""Products with frozen weights, on oneDNN where the CPU is an x86.

PyTorch's default, MKL, leaves AVX-512 unused on AMD CPUs, and rearranges the weights in each call.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

ONEDNN = torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")
USUAL_ROWS = 64


def has_bfloat16() -> bool:
    """Elsewhere it is emulated, and slower than float32."""
    return ONEDNN and torch.cpu._is_avx512_bf16_supported()


def _multiply(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    if not ONEDNN:
        return F.linear(x, weight, bias)
    result: Tensor = torch.ops.mkldnn._linear_pointwise(
        x.contiguous(), weight, bias, "none", [], ""
    )
    return result


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None, transposed: Callable[[], Tensor]
    ) -> Tensor:
        ctx.transposed = transposed
        return _multiply(x, weight, bias)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None, None]:
        return _multiply(gradient, ctx.transposed()), None, None, None


def _product(
    x: Tensor, weight: Tensor, bias: Tensor | None, transposed: Callable[[], Tensor]
) -> Tensor:
    if not (x.requires_grad and torch.is_grad_enabled()):
        return _multiply(x, weight, bias)
    result: Tensor = _Product.apply(x, weight, bias, transposed)  # type: ignore[no-untyped-call]
    return result


class Packed:
    """Frozen linear layers that have the same input, as one product on weights arranged once."""

    def __init__(self, modules: Sequence[Any], dtype: torch.dtype) -> None:
        self._weights, self._dtype = [each.weight for each in modules], dtype
        biases = [each.bias for each in modules]
        self._bias = None if biases[0] is None else torch.cat(biases).to(dtype)

    def __call__(self, x: Tensor) -> Tensor:
        return _product(x, self._forward, self._bias, lambda: self._backward)

    @functools.cached_property
    def _forward(self) -> Tensor:
        return self._arranged(torch.cat(self._weights))

    @functools.cached_property
    def _backward(self) -> Tensor:
        return self._arranged(torch.cat(self._weights).T)

    def _arranged(self, weight: Tensor) -> Tensor:
        weight = weight.to(self._dtype).contiguous()
        return torch.ops.mkldnn._reorder_linear_weight(weight, USUAL_ROWS) if ONEDNN else weight


class FrozenLinear(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        return _product(input, self.weight, self.bias, self.weight.t)


def accelerate(model: nn.Module) -> None:
    """Switch a frozen float32 model's linear layers to oneDNN, where that alone is quicker."""
    if torch.backends.cpu.get_cpu_capability() == "AVX512":
        for module in model.modules():
            if type(module) is nn.Linear:
                module.__class__ = FrozenLinear
