"""Lets a loop add to the end of a value without copying it, which would take quadratic time."""

from __future__ import annotations

from collections.abc import Sequence

from onnxkiln.ir import Function, Op
from onnxkiln.passes.rewrite import Rewriter, Settings
from onnxkiln.prims import Tensor, kiln
from onnxkiln.prims.growth import growing_values


def append_in_place(entry: Function, settings: Settings) -> Function:
    joins = {value.op for value in growing_values(entry.body) if value.op}
    joins = {op for op in joins if op.name == kiln.CONCAT}
    return _Appender(entry, joins).run() if joins else entry


class _Appender(Rewriter):
    def __init__(self, entry: Function, joins: set[Op]) -> None:
        super().__init__(entry)
        self.joins = joins

    def rewrite(self, op: Op) -> Sequence[Tensor]:
        if op not in self.joins:
            return super().rewrite(op)
        return [self.graph.emit(kiln.APPEND, [self.new[x] for x in op.operands], **op.attrs)]
