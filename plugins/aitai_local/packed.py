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
from torch import Tensor, nn

from aitai_local import compute

USUAL_ROWS = 256
"""oneDNN lays the weights out for products of this size. Others work too."""


def available() -> bool:
    return torch.backends.quantized.engine in ("x86", "fbgemm")


def uses_bfloat16(precision: str) -> bool:
    """With "auto", whether this CPU has instructions for products in bfloat16."""
    return precision == "auto" and bool(torch.cpu._is_avx512_bf16_supported())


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
        y: Tensor = (
            torch.ops.mkldnn._linear_pointwise.default(x.bfloat16(), weight, None, "none", [], "")
            if bfloat16
            else torch.ops.quantized.linear_dynamic_fp16.default(x, weight)
        ).to(x.dtype)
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
        narrow = (torch.cat(self._weights[::2]).to(x.dtype) @ x.T).chunk(len(self.adapted))
        for (columns, scale), h, b in zip(self.adapted, narrow, self._weights[1::2], strict=True):
            y[:, columns].addmm_(h.T, b.T.to(x.dtype), alpha=scale)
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
            of_narrow.append((b.T.to(x.dtype) @ gradient[:, columns].T).mul_(scale))
        stacked = torch.cat(of_narrow)
        if of_x is not None:
            of_x.addmm_(stacked.T, torch.cat(weights[::2]).to(x.dtype))
        of_a = (stacked @ x).chunk(len(of_b))
        return None, of_x, *itertools.chain(*zip(of_a, of_b, strict=True))
