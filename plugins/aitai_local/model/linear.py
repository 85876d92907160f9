"""Frozen linear layers on oneDNN. PyTorch's default, MKL, leaves AVX-512 unused on AMD CPUs."""

from typing import Any

import torch
from torch import Tensor, nn


def _product(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    result: Tensor = torch.ops.mkldnn._linear_pointwise(
        x.contiguous(), weight, bias, "none", [], ""
    )
    return result


class _FrozenProduct(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.weight = weight
        return _product(x, weight, bias)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return _product(gradient, ctx.weight.t()), None, None


class FrozenLinear(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        if not input.requires_grad:
            return _product(input, self.weight, self.bias)
        result: Tensor = _FrozenProduct.apply(input, self.weight, self.bias)  # type: ignore[no-untyped-call]
        return result


def accelerate(model: nn.Module) -> None:
    """Switch a frozen float32 model on an x86 CPU to oneDNN."""
    wide = torch.backends.cpu.get_cpu_capability() == "AVX512"
    if wide and hasattr(torch.ops.mkldnn, "_linear_pointwise"):
        for module in model.modules():
            if type(module) is nn.Linear:
                module.__class__ = FrozenLinear
