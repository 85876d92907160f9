"""Runs the kernels on tensors, and joins their backward pass to PyTorch's."""

from collections.abc import Callable, Sequence
from typing import Any, Literal

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from aitai_local.model import compute
from aitai_local.model.tree.layers import Arithmetic, Layers
from aitai_local.model.tree.work import Work
from aitai_local.native import library
from aitai_local.native.passes import LONGEST_STRIP, KernelPass
from aitai_local.native.weights import BaseWeights, Weights, supports

FEW_ROWS, FEW_TOKENS = 64, 512
"""Up to these, the output layer's result is worth keeping, and its gradient worth thinning."""
NEGLIGIBLE = 1e-5


class Run:
    """Work on its way through some layers. Only the wanted rows take the last stage."""

    def __init__(
        self, owner: "NativeLayers", layers: range, work: Work, kv: Tensor, wanted: Sequence[int]
    ) -> None:
        """`kv` is that of `layers`."""
        self.owner, self.kv, self._layers, self._work = owner, kv, layers, work
        self._parents, self._wanted = np.array(work.parents, np.int32), owner.index(wanted)
        common = owner.description(layers[0])
        common.nodes, common.parents = len(self._parents), self._parents.ctypes.data
        places = torch.tensor([work.nodes, work.depths], dtype=torch.int32)
        rows = [*places, *(each.contiguous() for each in owner.rotary_cos_sin(work.depths))]
        first, end = 2 * layers.start, 2 * layers.stop
        self._every, self._last = (
            KernelPass(owner.kernels, common, range(first, end - 1), kv, rows),
            None,
        )
        if wanted:
            some = [each[self._wanted] for each in rows]
            self._last = KernelPass(owner.kernels, common, range(end - 1, end), kv[-1:], some)

    def record(self) -> None:
        """Have `forward` keep what `backward` needs."""
        for each in filter(None, [self._every, self._last]):
            each.record(self.owner.empty(each.tape_bytes, dtype=torch.uint8))

    def forward(self, x: Tensor) -> Tensor:
        """`x` is used up."""
        x = self._every.forward(x)[self._wanted]
        return self._last.forward(x) if self._last else x

    def backward(self, of_output: Tensor | None, of_kv: Tensor) -> list[Tensor]:
        """The gradients of the trained weights. Adds to that of the keys and values."""
        owner, every, last = self.owner, self._every, self._last
        owner.weights.prepare_backward(self._layers)
        rows = torch.arange(len(self._work.nodes))
        of_x = owner.empty(len(rows), len(owner.like)).zero_()
        if of_output is not None and len(used := self._wanted[of_output.any(1)]):
            rows = owner.index(self._work.leading_to(used.tolist()))
            every.keep(rows)
        threads = max(every.threads, last.threads if last else 1)
        own = owner.empty(threads, *of_kv.shape[1:]).zero_()
        gradients = owner.empty(threads, owner.weights.trained_size).zero_()
        if last and of_output is not None:
            of_top = of_output.clone(memory_format=torch.contiguous_format)
            of_x.index_add_(0, self._wanted, last.backward(of_top, of_kv[-1:], own, gradients))
        every.backward(of_x[rows], of_kv, own, gradients)
        return owner.weights.gradients(gradients.sum(0))


class NativeLayers(Layers):
    batch_invariant = True

    def __init__(self, network: Any, base: BaseWeights, arithmetic: Arithmetic) -> None:
        self.weights = Weights(network, base, arithmetic)
        super().__init__(network, torch.float32, self.weights.item)
        kernels = library.load(arithmetic)
        assert kernels
        self.kernels, self._base, self._arithmetic = kernels, base, arithmetic
        self._arranged = 0
        """The number of layers whose LoRA weights the kernels have, as they are now."""
        self._last_head = (torch.empty(0), torch.empty(0))

    def extend(
        self, layers: range, states: Tensor, work: Work, kv: Tensor, wanted: Sequence[int]
    ) -> Tensor:
        row_of = {node: row for row, node in enumerate(work.nodes)}
        x, rows = states[self.index(work.nodes)], [row_of[node] for node in wanted]
        return Run(self, layers, work, kv[layers.start : layers.stop], rows).forward(x)

    def whole(
        self, layers: range, x: Tensor, work: Work, given: Tensor | None, wanted: Sequence[int]
    ) -> Tensor:
        learns = torch.is_grad_enabled() and layers.stop > self.frozen
        if learns or given is not None:
            kv = self._kv(len(layers), work, given)
        else:
            # Each layer writes over the last one's.
            kv = self._kv(1, work, None).expand(len(layers), -1, -1, -1, -1)
        run = Run(self, layers, work, kv, wanted)
        return _recorded(run, x, given, *self.weights.trained) if learns else run.forward(x.clone())

    def keys_and_values(self, layers: range, x: Tensor, work: Work) -> Tensor:
        run = Run(self, layers, work, self._kv(len(layers), work, None), [])
        if torch.is_grad_enabled():
            return _recorded(run, x, None, *self.weights.trained)
        run.forward(x.clone())
        return run.kv

    def head(self, normalized: Tensor) -> Tensor:
        return _head(self, normalized)

    def weights_changed(self) -> None:
        self._arranged = min(self._arranged, self.frozen)

    def empty(self, *shape: int, dtype: torch.dtype | None = None) -> Tensor:
        return self._base.buffers.empty(shape, dtype or torch.float32)

    def _kv(self, layers: int, work: Work, given: Tensor | None) -> Tensor:
        kv = self.empty(layers, 2, len(work.parents), *self.kv_shape, dtype=self.kv_type)
        if given is not None:
            kv[:, :, : given.shape[2]] = given.detach()
        return kv

    def description(self, lowest: int) -> library.PassArguments:
        """What all passes have in common, with the weights as they are now."""
        if self._arranged < self.depth:
            threads = compute.free_threads()
            self.kernels.arrange_weights(self.weights.layers, self._arranged, self.depth, threads)
        self._arranged, config = self.depth, self._network.config
        return library.PassArguments(
            config.num_attention_heads,
            *self.kv_shape,
            layers=self.weights.layers,
            hidden=config.hidden_size,
            inner=config.intermediate_size,
            padded_rank=self.kernels.padded_rank(self.weights.rank),
            strip=LONGEST_STRIP[self._arithmetic],
            lowest=lowest,
            weights=self.weights.trained_size,
            epsilon=config.rms_norm_eps,
        )

    def head_output(self, x: Tensor) -> Tensor:
        """With replies of one token, training asks for the rows that sampling has just had."""
        before, output = self._last_head
        if not torch.equal(x, before):
            output = self.head_product(x, backward=False)
            if len(x) <= FEW_ROWS:
                self._last_head = x.detach(), output
        return output.detach()

    def head_gradient(self, of_output: Tensor) -> Tensor:
        """A group's advantages add up to 0, so its first token has gradients only where drawn."""
        if len(of_output) <= FEW_ROWS:
            sizes = of_output.abs()
            tokens = (sizes.amax(0) > NEGLIGIBLE * sizes.max()).nonzero()[:, 0]
            least = (1 - NEGLIGIBLE) * sizes.sum(1)
            if len(tokens) <= FEW_TOKENS and (sizes[:, tokens].sum(1) >= least).all():
                rows: Tensor = self._network.lm_head.weight[tokens]
                return of_output[:, tokens] @ rows.float()
        return self.head_product(of_output, backward=True)

    def head_product(self, x: Tensor, *, backward: bool) -> Tensor:
        head = self._network.lm_head
        [packed] = self._base.packed([head], self._arithmetic, backward=backward)
        inputs, outputs = head.weight.shape if backward else head.weight.T.shape
        way = packed.describe(library.Direction())
        x = (x if inputs == way.inputs else F.pad(x, (0, way.inputs - inputs))).contiguous()
        y = self.empty(len(x), way.outputs)
        self.kernels.product(way, x.data_ptr(), len(x), compute.free_threads(), y.data_ptr())
        return y[:, :outputs]


class NativeKernels:
    def __init__(self, base: BaseWeights) -> None:
        self._base = base

    def arithmetic(self, wanted: Arithmetic | Literal["auto"]) -> Arithmetic:
        arithmetic = library.quickest() if wanted == "auto" else wanted
        return arithmetic if library.load(arithmetic) else "float32"

    def layers(self, network: Any, arithmetic: Arithmetic) -> NativeLayers:
        return NativeLayers(network, self._base, arithmetic)


def kernels_for(network: Any) -> NativeKernels | None:
    """None if PyTorch must run this model's layers."""
    kernels = library.load("float32") if supports(network) else None
    return NativeKernels(BaseWeights(kernels.panel_width())) if kernels else None


class _Recorded(torch.autograd.Function):
    """Gives the run's output or, if no row is wanted, its keys and values."""

    @staticmethod
    def forward(ctx: Any, run: Run, x: Tensor, given: Tensor | None, *trained: Tensor) -> Tensor:
        run.record()
        output = run.forward(x.clone())
        ctx.run, ctx.has_output = run, bool(len(output))
        ctx.given = None if given is None else given.shape[2]
        return output if len(output) else run.kv.to(torch.float32, copy=True)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        run = vars(ctx).pop("run")
        of_kv = run.owner.empty(*run.kv.shape)
        if ctx.has_output:
            of_trained = run.backward(gradient, of_kv.zero_())
        else:
            of_trained = run.backward(None, of_kv.copy_(gradient))
        return None, None, None if ctx.given is None else of_kv[:, :, : ctx.given], *of_trained


class _Head(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, layers: NativeLayers, x: Tensor) -> Tensor:
        ctx.layers = layers
        return layers.head_output(x)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[None, Tensor]:
        return None, ctx.layers.head_gradient(gradient)


_recorded: Callable[..., Tensor] = _Recorded.apply
_head: Callable[..., Tensor] = _Head.apply
