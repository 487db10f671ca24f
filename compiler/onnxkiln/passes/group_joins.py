"""Joins the groups of a convolution's product, which is [G, N, *space, M].

That takes a copy, which ends the kernel. So the elementwise ops that follow move before it.
"""

from __future__ import annotations

from collections.abc import Sequence

from onnxkiln.ir import Op, Value
from onnxkiln.passes.patches import channels_first
from onnxkiln.passes.transposes import permuted
from onnxkiln.prims import Tensor, kiln
from onnxkiln.prims.index_maps import shape_of
from onnxkiln.symbolic import less

_LEAST_FILTERS = 8  # of a group. Fewer fill no vector, as the joined channels would


class GroupJoins:
    def __init__(self) -> None:
        self._beneath: dict[Value, Tensor] = {}  # of the latest product and its maps

    def join(self, y: Tensor) -> Tensor:
        """As [N, G * M, *space]."""
        groups, *image, filters = y.shape
        pixels = permuted(y, [*range(1, y.rank - 1), 0, y.rank - 1])
        if groups != 1:
            pixels = y.graph.emit(kiln.COPY, [pixels])  # tiles then write whole pixels
        joined = channels_first(pixels.reshape_unchecked([*image, groups * filters]))
        if groups != 1 and less(filters, _LEAST_FILTERS) == 0:
            self._beneath[joined.value] = y
        return joined

    def map_beneath(self, op: Op, operands: Sequence[Tensor]) -> Tensor | None:
        """Sees every op. Gives a map that is computed before an operand's groups are joined."""
        leader = next((x for x in operands if x.value in self._beneath), None)
        if op.name in (kiln.CONV, kiln.MATMUL) or (leader is not None and op.name != kiln.MAP):
            self._beneath.clear()  # the kernel has ended, and later maps can join a later one
            return None
        if leader is None or leader.shape != shape_of(op.result):
            return None
        groups, *_, filters = self._beneath[leader.value].shape

        def split(x: Tensor) -> Tensor:
            if x.value in self._beneath:
                return self._beneath[x.value]
            x = permuted(x, [0, *range(2, x.rank), 1])
            x = x.unsqueeze(-1) if x.shape[-1] == 1 else x.split_axis(-1, groups, filters)
            return permuted(x, [x.rank - 2, *range(x.rank - 2), x.rank - 1])

        beneath = [split(x) if x.rank else x for x in operands]
        return self.join(leader.graph.emit(kiln.MAP, beneath, **op.attrs))
