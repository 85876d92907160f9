"""One call of the kernels on some rows of tokens, forward and then backward."""

import ctypes
from collections.abc import Sequence

import torch
from torch import Tensor

from aitai_local.model import compute
from aitai_local.native import library
from aitai_local.native.weights import padded

TILE_ROWS, BACKWARD_ROWS = 6, 64
"""The fewest rows that are worth a thread, going forward and going back."""
LONGEST_STRIP = {"float32": 72, "bfloat16": 72, "int16": 192}
"""A thread takes a strip of rows at a time, and reads all of a layer's weights for each."""


class KernelPass:
    """Some rows on their way through some stages, two to a layer. It owns what the kernels read."""

    def __init__(
        self,
        kernels: ctypes.CDLL,
        common: library.PassArguments,
        stages: range,
        kv: Tensor,
        rows: Sequence[Tensor],
    ) -> None:
        """`kv` begins at the first stage's layer. `rows` are their nodes, depths, cos and sin."""
        self._kernels, self._kv, self._longest = kernels, kv, common.strip
        self._described = p = library.PassArguments.from_buffer_copy(common)
        p.first, p.end, p.tape_rows = stages.start, stages.stop, len(rows[0])
        p.kv, (p.kv_layer, p.kv_half) = kv.data_ptr(), kv.stride()[:2]
        self._set(rows)

    def _set(self, rows: Sequence[Tensor]) -> None:
        p, self._rows = self._described, rows
        p.node_of, p.depth_of, p.cos, p.sin = (each.data_ptr() for each in rows)
        p.rows = len(rows[0])

    def _share(self, threads: int) -> None:
        p = self._described
        p.threads = max(1, min(threads, p.rows // TILE_ROWS))
        strips = padded(-(-p.rows // self._longest), p.threads)
        p.strip = padded(-(-p.rows // strips), 2)

    @property
    def threads(self) -> int:
        """Those of the backward pass. Each sums its own gradients, so they decide the rounding.

        They therefore follow from the work, and not from the cores that happen to be free.
        """
        return min(torch.get_num_threads(), max(2, len(self._rows[0]) // BACKWARD_ROWS))

    @property
    def tape_bytes(self) -> int:
        return int(self._kernels.tape_bytes(self._described))

    def record(self, tape: Tensor) -> None:
        """Have `forward` leave on `tape` what `backward` needs."""
        self._tape, self._described.tape = tape, tape.data_ptr()

    def forward(self, x: Tensor) -> Tensor:
        """In place."""
        self._share(compute.free_threads())
        self._described.x = x.data_ptr()
        self._kernels.forward(self._described)
        return x

    def keep(self, rows: Tensor) -> None:
        """Go back through only these rows. They rise, and include all that they see."""
        if len(rows) < self._described.rows:
            self._kernels.keep_rows(self._described, rows.data_ptr(), len(rows))
            self._set([each[rows] for each in self._rows])

    def backward(self, of_x: Tensor, of_kv: Tensor, of_own_kv: Tensor, gradients: Tensor) -> Tensor:
        """In place. The last two have a row for each thread."""
        self._share(self.threads)
        p = self._described
        p.x, p.of_kv = of_x.data_ptr(), of_kv.data_ptr()
        p.of_own_kv, p.gradients = of_own_kv.data_ptr(), gradients.data_ptr()
        self._kernels.backward(p)
        return of_x
