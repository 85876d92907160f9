"""Float32 products with 16-bit weights, on an x86 CPU.

Most models are published in 16 bits, so nothing is lost by keeping them so. FBGEMM packs such a
matrix once, and widens each weight as it multiplies. That halves the memory that is read, which is
what a product of a few rows waits for.
"""

import functools
import itertools
import threading
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from aitai_local import compute

BFLOAT16_ROWS = 32
"""With fewer rows, reading the weights takes longer than the arithmetic."""


def available() -> bool:
    return torch.backends.quantized.engine in ("x86", "fbgemm")


def has_bfloat16() -> bool:
    """Whether this CPU has instructions for products in bfloat16."""
    return bool(torch.cpu._is_avx512_bf16_supported())


class Matrix:
    """The weights of linear layers that read the same input, stacked. They must never change."""

    def __init__(self, layers: Sequence[nn.Linear]) -> None:
        self._weights: list[Tensor] = [each.weight for each in layers]
        biases: list[Tensor] = [each.bias for each in layers if each.bias is not None]
        self._bias = torch.cat(biases).float() if biases else None
        self._packed: dict[bool, Any] = {}
        self._packing = threading.Lock()

    @functools.cached_property
    def _bfloat16(self) -> Tensor:
        return (torch.cat(self._weights) if self._weights[1:] else self._weights[0]).bfloat16()

    def product(self, x: Tensor, *, back: bool, bfloat16: bool) -> Tensor:
        """The layers' output or, going `back`, the gradient of their input."""
        bias = None if back else self._bias
        if bfloat16 and len(x) >= BFLOAT16_ROWS:
            y = F.linear(x.bfloat16(), self._bfloat16.T if back else self._bfloat16).float()
            return y if bias is None else y.add_(bias)
        if back not in self._packed:
            with compute.holding(self._packing):
                if back not in self._packed:
                    weight = torch.cat(self._weights)
                    weight = (weight.T.contiguous() if back else weight).float()
                    self._packed[back] = torch.ops.quantized.linear_prepack_fp16(weight, bias)
        result: Tensor = torch.ops.quantized.linear_dynamic_fp16.default(x, self._packed[back])
        return result


class Projection:
    """Linear layers that read the same input, with any LoRA weights on them, as one product."""

    def __init__(self, modules: Sequence[Any], matrices: dict[int, Matrix], bfloat16: bool) -> None:
        """`matrices` is shared by all who use the same base weights."""
        bases = [getattr(each, "base_layer", each) for each in modules]
        if (key := id(bases[0].weight)) not in matrices:
            matrices.setdefault(key, Matrix(bases))
        self.matrix, self.bfloat16 = matrices[key], bfloat16
        self._widths = [each.out_features for each in bases]
        self._weights: list[Tensor] = []
        self.adapted: list[tuple[slice, float]] = []
        """The columns to which each pair of LoRA weights adds, and its scale."""
        edges = itertools.pairwise([0, *itertools.accumulate(self._widths)])
        for module, columns in zip(modules, edges, strict=True):
            if hasattr(module, "base_layer"):
                self._weights += [module.lora_A["default"].weight, module.lora_B["default"].weight]
                self.adapted.append((slice(*columns), module.scaling["default"]))

    def __call__(self, x: Tensor) -> Sequence[Tensor]:
        if torch.is_grad_enabled():
            y: Tensor = _Product.apply(self, x, *self._weights)  # type: ignore[no-untyped-call]
        else:
            y, _ = self.compute(x)
        return y.split_with_sizes(self._widths, 1) if self._widths[1:] else (y,)

    def compute(self, x: Tensor) -> tuple[Tensor, Sequence[Tensor]]:
        """The output, and what each LoRA A gives, with a column for each row of `x`.

        At rank 8, MKL takes up to ten times as long to give a few columns as a few rows.
        """
        y = self.matrix.product(x, back=False, bfloat16=self.bfloat16)
        if not self.adapted:
            return y, ()
        narrow = (torch.cat(self._weights[::2]) @ x.T).chunk(len(self.adapted))
        for (columns, scale), h, b in zip(self.adapted, narrow, self._weights[1::2], strict=True):
            y[:, columns].addmm_(h.T, b.T, alpha=scale)
        return y, narrow


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, projection: Projection, x: Tensor, *weights: Tensor) -> Tensor:
        y, ctx.narrow = projection.compute(x)
        ctx.projection = projection
        ctx.save_for_backward(*((x, *weights) if weights else ()))
        return y

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        projection, of_x = ctx.projection, None
        if ctx.needs_input_grad[1]:
            of_x = projection.matrix.product(gradient, back=True, bfloat16=projection.bfloat16)
        if not projection.adapted:
            return None, of_x
        x, *weights = ctx.saved_tensors
        of_b, of_narrow = [], []
        for (columns, scale), h, b in zip(
            projection.adapted, ctx.narrow, weights[1::2], strict=True
        ):
            of_b.append((h @ gradient[:, columns]).mul_(scale).T)
            of_narrow.append((b.T @ gradient[:, columns].T).mul_(scale))
        stacked = torch.cat(of_narrow)
        if of_x is not None:
            of_x.addmm_(stacked.T, torch.cat(weights[::2]))
        of_a = (stacked @ x).chunk(len(of_b))
        return None, of_x, *itertools.chain(*zip(of_a, of_b, strict=True))
