"""Splits ops that one kernel would serve badly into several of the same kind."""

from __future__ import annotations

from collections.abc import Sequence

from onnxkiln.ir import Function, Op, element_count
from onnxkiln.passes.rewrite import Rewriter, Settings
from onnxkiln.prims import Tensor, kiln
from onnxkiln.prims.index_maps import count_of, shape_of, typical_count
from onnxkiln.target import Target

# A join has a loop nest for each piece, and LLVM's time grows faster than a function does.
_MOST_PIECES, _PIECES_IN_A_PART = 64, 16
_PARTIAL_RESULTS = 16


def split_large_ops(entry: Function, settings: Settings) -> Function:
    splitter = _Splitter(entry, settings.target)
    return splitter.run() if any(map(splitter.is_large, entry.body.walk())) else entry


class _Splitter(Rewriter):
    def __init__(self, entry: Function, target: Target) -> None:
        super().__init__(entry)
        tuning = target.tuning
        self.least_shared_row = _PARTIAL_RESULTS * tuning.task_products // tuning.element_cost

    def is_large(self, op: Op) -> bool:
        if op.name == kiln.CONCAT:
            return len(op.operands) > _MOST_PIECES
        if op.name != kiln.REDUCE or count_of(op.result) != 1:
            return False
        return typical_count(shape_of(op.operands[0])) >= self.least_shared_row

    def rewrite(self, op: Op) -> Sequence[Tensor]:
        if not self.is_large(op):
            return super().rewrite(op)
        operands = [self.new[value] for value in op.operands]
        if op.name == kiln.CONCAT:
            return [self.join(operands, op.attrs["axis"])]
        return [_reduce_in_parts(operands[0], op.attrs["fn"]).reshape(shape_of(op.result))]

    def join(self, pieces: Sequence[Tensor], axis: int) -> Tensor:
        if len(pieces) > _MOST_PIECES:
            starts = range(0, len(pieces), _PIECES_IN_A_PART)
            parts = [self.join(pieces[i : i + _PIECES_IN_A_PART], axis) for i in starts]
            return self.join(parts, axis)
        return self.graph.emit(kiln.CONCAT, pieces, axis=axis)


def _reduce_in_parts(x: Tensor, fn: str) -> Tensor:
    """Threads share a kernel's results, so one result would keep all but one of them idle."""
    long_axes = [axis for axis, size in enumerate(x.shape) if size != 1]
    for count in range(1, len(long_axes)):
        if typical_count(x.shape[: long_axes[count]]) >= _PARTIAL_RESULTS:
            return x.reduce(fn, long_axes[count:]).reduce(fn)
    length = element_count(x.shape) // _PARTIAL_RESULTS
    flat, whole = x.reshape_unchecked([x.size]), length * _PARTIAL_RESULTS
    parts = flat.slice(0, 0, whole).reshape_unchecked([_PARTIAL_RESULTS, length]).reduce(fn, 1)
    rest = flat.slice(0, whole, x.size - whole)
    return x.graph.emit(kiln.CONCAT, [parts, rest], axis=0).reduce(fn)
