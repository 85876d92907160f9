"""Runs the kernels on tensors, and joins their backward pass to PyTorch's."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from aitai_local.layers import Layers
from aitai_local.native import library, weights
from aitai_local.native.weights import BaseWeights, Weights
from aitai_local.work import Work

LONGEST_STRIP, SHORTEST_STRIP, TILE_ROWS = 144, 12, 6
"""In rows. A long strip outgrows a core's cache, and a short one waits for the weights."""


def _strips(rows: int) -> tuple[int, int]:
    """The rows in a strip, and the number of threads, such that each thread has as many strips."""
    threads = max(1, min(torch.get_num_threads(), rows // SHORTEST_STRIP))
    count = weights.padded(-(-rows // LONGEST_STRIP), threads)
    return weights.padded(-(-rows // count), TILE_ROWS), threads


class Pass:
    """Some rows on their way through some stages. It owns what its description points to."""

    def __init__(
        self, base: library.Pass, stages: range, x: Tensor, kv: Tensor, rows: Sequence[Tensor]
    ) -> None:
        """`kv` begins at the first stage's layer. `rows` are their nodes, depths and turns."""
        self.x, self._rows, self.described = x, rows, library.Pass.from_buffer_copy(base)
        p = self.described
        p.first, p.end, p.rows = stages.start, stages.stop, len(x)
        p.strip, p.threads = _strips(len(x))
        p.node_of, p.depth_of, p.cos, p.sin = (each.data_ptr() for each in rows)
        p.x, p.kv, (p.kv_layer, p.kv_half) = x.data_ptr(), kv.data_ptr(), kv.stride()[:2]


class Run:
    """Work on its way through some layers. Only the wanted rows take the last stage."""

    def __init__(
        self,
        owner: "NativeLayers",
        layers: range,
        x: Tensor,
        work: Work,
        kv: Tensor,
        wanted: Sequence[int],
    ) -> None:
        """`x` is used up. `kv` is that of `layers`."""
        self._owner, self._layers, self.kv = owner, layers, kv
        self._parents, self._wanted = np.array(work.parents, np.int32), owner.index(wanted)
        base = owner.description(layers[0])
        base.nodes, base.parents = len(self._parents), self._parents.ctypes.data
        places = torch.tensor([work.nodes, work.depths], dtype=torch.int32)
        rows = [*places, *(each.contiguous() for each in owner.turns(work.depths))]
        first, end = 2 * layers.start, 2 * layers.stop
        self._passes = [Pass(base, range(first, end - 1), x, kv, rows)]
        if wanted:
            top, some = x.new_empty(len(wanted), x.shape[1]), [each[self._wanted] for each in rows]
            self._passes.append(Pass(base, range(end - 1, end), top, kv[-1:], some))

    def record(self) -> None:
        """Have `forward` keep what `backward` needs."""
        sizes = [self._owner.kernels.tape_bytes(each.described) for each in self._passes]
        self._tape = self._owner.take_tape(sum(sizes))
        for each, start in zip(self._passes, (0, sizes[0]), strict=False):
            each.described.tape = self._tape.data_ptr() + start

    def forward(self) -> Tensor:
        every, *last = self._passes
        self._owner.kernels.forward(every.described)
        if not last:
            return every.x[:0]
        torch.index_select(every.x, 0, self._wanted, out=last[0].x)
        self._owner.kernels.forward(last[0].described)
        return last[0].x

    def backward(self, of_output: Tensor | None, of_kv: Tensor) -> list[Tensor]:
        """The gradients of the trained weights. Adds to that of the keys and values."""
        owner, (every, *last) = self._owner, self._passes
        owner.weights.prepare_backward(self._layers)
        threads = max(each.described.threads for each in self._passes)
        gradients = torch.zeros(threads, owner.weights.trained_size)
        of_own_kv = torch.zeros(threads, *of_kv.shape[1:])

        def send(through: Pass, of_x: Tensor, of_kv: Tensor) -> Tensor:
            p = through.described
            p.x, p.of_kv = of_x.data_ptr(), of_kv.data_ptr()
            p.gradients, p.of_own_kv = gradients.data_ptr(), of_own_kv.data_ptr()
            owner.kernels.backward(p)
            return of_x

        of_x = every.x.zero_()
        if of_output is not None:
            of_top = of_output.clone(memory_format=torch.contiguous_format)
            of_x.index_add_(0, self._wanted, send(last[0], of_top, of_kv[-1:]))
        send(every, of_x, of_kv)
        owner.spare_tape = self._tape
        return owner.weights.gradients(gradients.sum(0))


class NativeLayers(Layers):
    def __init__(self, network: Any, base: BaseWeights, bfloat16: bool) -> None:
        """With `bfloat16`, the inputs of products, and the keys and values, are rounded to it."""
        super().__init__(network, torch.float32, torch.bfloat16 if bfloat16 else torch.float32)
        kernels = library.load(bfloat16)
        assert kernels
        self.kernels, self._base = kernels, base
        self.weights = Weights(network, base, self.kv_type)
        self.spare_tape: Tensor | None = None
        """The last backward pass's. Fresh memory would take as long to touch as a pass to run."""
        self._arranged = 0
        """The number of layers whose LoRA weights the kernels have, as they are now."""

    def extend(
        self, layers: range, states: Tensor, work: Work, kv: Tensor, wanted: Sequence[int]
    ) -> Tensor:
        row_of = {node: row for row, node in enumerate(work.nodes)}
        x, rows = states[self.index(work.nodes)], [row_of[node] for node in wanted]
        return Run(self, layers, x, work, kv[layers.start : layers.stop], rows).forward()

    def whole(
        self, layers: range, x: Tensor, work: Work, given: Tensor | None, wanted: Sequence[int]
    ) -> Tensor:
        learns = torch.is_grad_enabled() and layers.stop > self.frozen
        if learns or given is not None:
            kv = self._kv(len(layers), work, given)
        else:
            # Each layer writes over the last one's.
            kv = self._kv(1, work, None).expand(len(layers), -1, -1, -1, -1)
        run = Run(self, layers, x.clone(), work, kv, wanted)
        return _recorded(run, given, *self.weights.trained) if learns else run.forward()

    def keys_and_values(self, layers: range, x: Tensor, work: Work) -> Tensor:
        run = Run(self, layers, x.clone(), work, self._kv(len(layers), work, None), [])
        if torch.is_grad_enabled():
            return _recorded(run, None, *self.weights.trained)
        run.forward()
        return run.kv

    def head(self, normalized: Tensor) -> Tensor:
        return _head(self, normalized)

    def weights_changed(self) -> None:
        self._arranged = min(self._arranged, self.frozen)

    def empty(self, *shape: int, dtype: torch.dtype | None = None) -> Tensor:
        return weights.empty(*shape, dtype=dtype or torch.float32)

    def _kv(self, layers: int, work: Work, given: Tensor | None) -> Tensor:
        kv = self.empty(layers, 2, len(work.parents), *self.kv_shape, dtype=self.kv_type)
        if given is not None:
            kv[:, :, : given.shape[2]] = given.detach()
        return kv

    def description(self, lowest: int) -> library.Pass:
        """What all passes have in common, with the weights as they are now."""
        self.kernels.arrange_weights(self.weights.layers, self._arranged, self.depth)
        self._arranged, config = self.depth, self._network.config
        return library.Pass(
            config.num_attention_heads,
            *self.kv_shape,
            layers=self.weights.layers,
            hidden=config.hidden_size,
            inner=config.intermediate_size,
            narrow=self.weights.narrow,
            lowest=lowest,
            weights=self.weights.trained_size,
            epsilon=config.rms_norm_eps,
        )

    def take_tape(self, size: int) -> Tensor:
        tape, self.spare_tape = self.spare_tape, None
        if tape is None or len(tape) < size:
            return self.empty(2 * size, dtype=torch.uint8)
        return tape

    def head_product(self, x: Tensor, *, back: bool) -> Tensor:
        head = self._network.lm_head
        [packed] = self._base.packed([head], back=back)
        inputs, outputs = head.weight.shape if back else head.weight.T.shape
        way = library.Direction(weights.padded(inputs), weights.padded(outputs), packed.data_ptr())
        x = (x if inputs == way.inputs else F.pad(x, (0, way.inputs - inputs))).contiguous()
        y = self.empty(len(x), way.outputs)
        self.kernels.product(way, x.data_ptr(), len(x), *_strips(len(x)), y.data_ptr())
        return y[:, :outputs]


class _Recorded(torch.autograd.Function):
    """Gives the run's output or, if no row is wanted, its keys and values."""

    @staticmethod
    def forward(ctx: Any, run: Run, given: Tensor | None, *trained: Tensor) -> Tensor:
        run.record()
        output = run.forward()
        ctx.run, ctx.has_output = run, bool(len(output))
        ctx.given = None if given is None else given.shape[2]
        return output.clone() if len(output) else run.kv.to(torch.float32, copy=True)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        run = vars(ctx).pop("run")
        of_kv = weights.empty(*run.kv.shape)
        if ctx.has_output:
            of_trained = run.backward(gradient, of_kv.zero_())
        else:
            of_trained = run.backward(None, of_kv.copy_(gradient))
        return None, None if ctx.given is None else of_kv[:, :, : ctx.given], *of_trained


class _Head(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, layers: NativeLayers, x: Tensor) -> Tensor:
        ctx.layers = layers
        return layers.head_product(x, back=False)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[None, Tensor]:
        return None, ctx.layers.head_product(gradient, back=True)


_recorded: Callable[..., Tensor] = _Recorded.apply
_head: Callable[..., Tensor] = _Head.apply
