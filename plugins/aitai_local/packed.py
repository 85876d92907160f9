"""Products with 16-bit weights that are packed once, on an x86 CPU.

Most models are published in 16 bits, so nothing is lost by keeping them so. That halves the memory
that is read, which is what a product of a few rows waits for. FBGEMM widens each weight to float32
as it multiplies. Where the CPU has instructions for bfloat16, oneDNN multiplies in that.
"""

import itertools
import threading
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from aitai_local import compute

USUAL_ROWS = 256
"""oneDNN lays the weights out for products of this size. Others work too."""


def available() -> bool:
    return torch.backends.quantized.engine in ("x86", "fbgemm")


def uses_bfloat16(precision: str) -> bool:
    """With "auto", whether this CPU has instructions for products in bfloat16."""
    return precision == "auto" and bool(torch.cpu._is_avx512_bf16_supported())


def cast(x: Tensor, dtype: torch.dtype) -> Tensor:
    """Even a call of PyTorch that does nothing gives up the GIL, and must wait for it again."""
    return x if x.dtype == dtype else x.to(dtype)


class Matrix:
    """The weights of linear layers that read the same input, stacked. They must never change."""

    def __init__(self, layers: Sequence[nn.Linear]) -> None:
        self._weights: list[Tensor] = [each.weight for each in layers]
        biases: list[Tensor] = [each.bias for each in layers if each.bias is not None]
        self._bias = torch.cat(biases).float() if biases else None
        self._packed: dict[tuple[bool, bool], Any] = {}
        self._packing = threading.Lock()

    def product(self, x: Tensor, *, back: bool, bfloat16: bool) -> Tensor:
        """The layers' output or, going `back`, the gradient of their input. In the type of `x`."""
        weight = self._packed.get((back, bfloat16))
        if weight is None:
            weight = self._pack(back=back, bfloat16=bfloat16)
        if bfloat16:
            half = cast(x, torch.bfloat16)
            y = torch.ops.mkldnn._linear_pointwise.default(half, weight, None, "none", [], "")
        else:
            y = torch.ops.quantized.linear_dynamic_fp16.default(x, weight)
        y = cast(y, x.dtype)
        return y if back or self._bias is None else y.add_(self._bias)

    def _pack(self, *, back: bool, bfloat16: bool) -> Any:
        with compute.holding(self._packing):
            if (back, bfloat16) not in self._packed:
                weight = torch.cat(self._weights)
                weight = weight.T.contiguous() if back else weight
                self._packed[back, bfloat16] = (
                    torch.ops.mkldnn._reorder_linear_weight(weight.bfloat16(), USUAL_ROWS)
                    if bfloat16
                    else torch.ops.quantized.linear_prepack_fp16(weight.float(), None)
                )
        return self._packed[back, bfloat16]


class Projection:
    """Linear layers that read the same input, with any LoRA weights on them, as one product."""

    def __init__(self, modules: Sequence[Any], matrices: dict[int, Matrix], bfloat16: bool) -> None:
        """`matrices` is shared by all who use the same base weights."""
        bases = [getattr(each, "base_layer", each) for each in modules]
        if (key := id(bases[0].weight)) not in matrices:
            matrices.setdefault(key, Matrix(bases))
        self.matrix, self.bfloat16 = matrices[key], bfloat16
        self._width = sum(each.out_features for each in bases)
        self._weights: list[Tensor] = []
        self.adapted: list[tuple[slice, slice, float]] = []
        """For each pair of LoRA weights: its rows and columns in the stacked B, and its scale."""
        self.stacked_for: object = None
        """Set it to None after an optimizer step: a fused one leaves the weights' versions be."""
        row = column = 0
        for module, base in zip(modules, bases, strict=True):
            columns = slice(column, column := column + base.out_features)
            if module is not base:
                self._weights += [module.lora_A["default"].weight, module.lora_B["default"].weight]
                rows = slice(row, row := row + module.r["default"])
                self.adapted.append((rows, columns, module.scaling["default"]))

    def __call__(self, x: Tensor) -> Tensor:
        """The layers' outputs, side by side."""
        if not torch.is_grad_enabled():
            return self.compute(x)[0]
        y: Tensor = _Product.apply(self, x, *self._weights)  # type: ignore[no-untyped-call]
        return y

    def compute(self, x: Tensor) -> tuple[Tensor, Tensor | None]:
        """The output, and what the LoRA As give, with a column for each row of `x`.

        At rank 8, MKL takes up to ten times as long to give a few columns as a few rows.
        """
        y = self.matrix.product(x, back=False, bfloat16=self.bfloat16)
        if not self.adapted:
            return y, None
        a, b = self.stacked(x.dtype)
        narrow = F.linear(a, x)
        return y.addmm_(narrow.T, b), narrow

    def stacked(self, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
        """The LoRA weights of all the layers as one pair, in which B is block-diagonal."""
        if self.stacked_for != (now := (dtype, [each._version for each in self._weights])):
            a = torch.cat(self._weights[::2]).to(dtype)
            b = a.new_zeros(len(a), self._width)
            for (rows, columns, scale), own in zip(self.adapted, self._weights[1::2], strict=True):
                b[rows, columns] = own.T * scale
            self._stacked, self.stacked_for = (a, b), now
        return self._stacked


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, projection: Projection, x: Tensor, *weights: Tensor) -> Tensor:
        y, ctx.narrow = projection.compute(x)
        ctx.projection = projection
        ctx.save_for_backward(x if weights else None)
        return y

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        projection, [x], of_x = ctx.projection, ctx.saved_tensors, None
        if ctx.needs_input_grad[1]:
            of_x = projection.matrix.product(gradient, back=True, bfloat16=projection.bfloat16)
        if not projection.adapted:
            return None, of_x
        a, b = projection.stacked(gradient.dtype)
        of_narrow = F.linear(b, gradient)
        if of_x is not None:
            of_x.addmm_(of_narrow.T, a)
        of_a, of_b = of_narrow @ x, ctx.narrow @ gradient
        pairs = [(of_a[r], of_b[r, c].T * scale) for r, c, scale in projection.adapted]
        return None, of_x, *itertools.chain(*pairs)
