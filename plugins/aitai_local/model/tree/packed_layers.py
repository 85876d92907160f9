"""The PyTorch layers as they run on a CPU: with few products, on weights that are packed once."""

from collections.abc import Sequence
from typing import Any, Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from aitai_local.model import linear
from aitai_local.model.tree.layers import Arithmetic
from aitai_local.model.tree.torch_layers import TorchLayers


class TorchKernels:
    """All who borrow a model share its packed weights."""

    def __init__(self, network: Any) -> None:
        self._is_16_bit = network.dtype == torch.bfloat16
        self._packed: dict[tuple[int, torch.dtype], linear.Packed] = {}

    def arithmetic(self, wanted: Arithmetic | Literal["auto"]) -> Arithmetic:
        possible = self._is_16_bit and linear.has_bfloat16()
        return "bfloat16" if possible and wanted in ("auto", "bfloat16") else "float32"

    def layers(self, network: Any, arithmetic: Arithmetic) -> "PackedLayers":
        return PackedLayers(network, self, getattr(torch, arithmetic))

    def packed(self, modules: Sequence[Any], dtype: torch.dtype) -> linear.Packed:
        if (key := (id(modules[0].weight), dtype)) not in self._packed:
            self._packed.setdefault(key, linear.Packed(modules, dtype))
        return self._packed[key]


class PackedLayers(TorchLayers):
    """Hidden states stay in float32, whatever the type of the products."""

    def __init__(self, network: Any, kernels: TorchKernels, dtype: torch.dtype) -> None:
        super().__init__(network, torch.float32)
        self._kernels, self._dtype = kernels, dtype
        self._ready: dict[nn.Module, tuple[linear.Packed, tuple[Tensor, Tensor] | None]] = {}

    def project(self, x: Tensor, *modules: Any) -> Tensor:
        if torch.is_grad_enabled() or modules[0] not in self._ready:
            packed = self._kernels.packed(modules, self._dtype)
            self._ready[modules[0]] = packed, _joined_lora(modules, self._dtype)
        packed, lora = self._ready[modules[0]]
        y = packed(x := x.to(self._dtype))
        return y if lora is None else y.addmm_(F.linear(x, lora[0]), lora[1].T)

    def weights_changed(self) -> None:
        self._ready.clear()


def _joined_lora(modules: Sequence[Any], dtype: torch.dtype) -> tuple[Tensor, Tensor] | None:
    """One `lora_down` and one `lora_up` for all the modules. None if none has an adapter."""
    if all(isinstance(each, nn.Linear) for each in modules):
        return None
    downs, ups = [], []
    for each in modules:
        if isinstance(each, nn.Linear):
            ups.append(torch.empty(each.out_features, 0))
        else:
            downs.append(each.lora_A["default"].weight)
            ups.append(each.lora_B["default"].weight * each.scaling["default"])
    up = torch.block_diag(*ups)  # type: ignore[no-untyped-call]
    return torch.cat(downs).to(dtype), up.to(dtype)
