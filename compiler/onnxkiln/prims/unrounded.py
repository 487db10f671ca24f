"""Keeps f16 and bf16 values in f32 from node to node, as ONNX Runtime does on a CPU.

A node's result has the type that ONNX gives it, but whoever widens it again gets the value before
rounding. So a square may pass 65504 on its way to a mean. What nobody needs is dropped later.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from onnxkiln.ir import DType, TensorType, Value
from onnxkiln.prims import kiln

if TYPE_CHECKING:
    from onnxkiln.prims.tensor import Tensor

_HALVES = (DType.f16, DType.bf16)


class Unrounded:
    def __init__(self) -> None:
        self.is_allowed, self.was_taken = True, False
        self._wide: dict[Value, Tensor] = {}

    def round(self, x: Tensor, dtype: DType) -> Tensor:
        if not (self.is_allowed and x.dtype is DType.f32 and dtype in _HALVES):
            return x.cast(dtype)
        # An op of its own: one shared with a Cast or a literal would take their rounding away.
        graph, type, attrs = x.graph, TensorType(dtype, x.shape), {"fn": "cast", "to": dtype}
        if x.const is None:
            op = graph.create(kiln.MAP, [x.value], [type], attrs)
        else:
            rounded = kiln.compute(kiln.MAP, [x.const], attrs)
            op = graph.create(kiln.CONSTANT, (), [type], {"value": rounded})
        self._wide[op.result] = x
        return graph.tensor(op.result)

    def take(self, x: Tensor) -> Tensor | None:
        self.was_taken |= x.value in self._wide
        return self._wide.get(x.value)

    def follow(self, result: Tensor) -> None:
        """An op that only moves or picks elements also does so with the unrounded ones."""
        op = result.value.op
        if op is None or result.dtype not in _HALVES or self._wide.keys().isdisjoint(op.operands):
            return
        operands = [result.operand(position) for position in range(len(op.operands))]
        halves = [each for each in operands if each.dtype is result.dtype]
        is_mixed = any(each.value not in self._wide and each.const is None for each in halves)
        # A cache is not worth a second copy.
        if op.attrs.get("fn") == "bitcast" or (is_mixed and op.name in kiln.NO_TAIL):
            return
        wide = [
            self._wide.get(each.value) or each.cast(DType.f32) if each in halves else each
            for each in operands
        ]
        self._wide[result.value] = result.graph.emit(op.name, wide, **op.attrs)
