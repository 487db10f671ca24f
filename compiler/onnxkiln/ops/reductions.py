"""Reductions over axes, the place of an extreme, and running totals."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from onnxkiln.ir import DType
from onnxkiln.ops.elementwise import as_float
from onnxkiln.ops.registry import op
from onnxkiln.ops.support.arguments import (
    Integers,
    around_axis,
    checked_axes,
    chosen_sizes,
    integer,
    listed_axes,
    without_axes,
    without_distinct_axes,
)
from onnxkiln.ops.support.forks import Outcome
from onnxkiln.prims import Tensor, argmax, exp, log, sqrt, where
from onnxkiln.symbolic import equal, less, size_max

# Keeps the axes that it reduces.
Reduction = Callable[[Tensor, Sequence[int]], Tensor]


def _mean(x: Tensor, axes: Sequence[int]) -> Tensor:
    """The sum of integers may overflow where their mean does not."""
    return (x.cast(DType.i64) if x.dtype is DType.i32 else x).mean(axes, True)


def _log_sum_exp(x: Tensor, axes: Sequence[int]) -> Tensor:
    x = as_float(x)
    peak = x.max(axes, True)
    shift = where(abs(peak) < math.inf, peak, 0)
    return log(exp(x - shift).sum(axes, True)) + shift


_REDUCTIONS: dict[str, Reduction] = {
    "ReduceSum": lambda x, axes: x.sum(axes, True),
    "ReduceProd": lambda x, axes: x.prod(axes, True),
    "ReduceMax": lambda x, axes: x.max(axes, True),
    "ReduceMin": lambda x, axes: x.min(axes, True),
    "ReduceMean": _mean,
    "ReduceL1": lambda x, axes: abs(x).sum(axes, True),
    "ReduceL2": lambda x, axes: sqrt((as_float(x) * as_float(x)).sum(axes, True)),
    "ReduceSumSquare": lambda x, axes: (x * x).sum(axes, True),
    "ReduceLogSum": lambda x, axes: log(as_float(x).sum(axes, True)),
    "ReduceLogSumExp": _log_sum_exp,
}


def _reduce(
    reduction: Reduction, x: Tensor, axes: Integers | None, keepdims: int, none_is_none: int
) -> Outcome:
    if x.rank == 0:  # ONNX Runtime and PyTorch let it have an axis, 0 or -1
        listed_axes(x.graph, axes, 1)
        axes = None
    flags, count = listed_axes(x.graph, axes, x.rank)
    if not none_is_none:
        flags = [size_max(flag, equal(count, 0)) for flag in flags]
    if all(isinstance(flag, int) for flag in flags):
        y = reduction(x, [axis for axis, flag in enumerate(flags) if flag])
    else:
        # Each axis becomes a kept one and a reduced one, and one of the two has size 1.
        kept, reduced = chosen_sizes(x, [1 - flag for flag in flags]), chosen_sizes(x, flags)
        halves = x.reshape_unchecked(n for pair in zip(kept, reduced, strict=True) for n in pair)
        y = reduction(halves, range(1, halves.rank, 2)).reshape(kept)
    if keepdims:
        return y
    if isinstance(count, int) and count:
        return without_distinct_axes(y, flags, count)
    return without_axes(y, flags)


def _define_reduction(name: str, reduction: Reduction) -> None:
    @op(name, since=13 if name == "ReduceSum" else 18)
    def over_input(
        x: Tensor, axes: Tensor | None = None, *, keepdims: int, noop_with_empty_axes: int
    ) -> Outcome:
        return _reduce(reduction, x, axes, keepdims, noop_with_empty_axes)

    @op(name)
    def over_attribute(x: Tensor, *, keepdims: int, axes: Sequence[int] | None = None) -> Outcome:
        return _reduce(reduction, x, axes, keepdims, False)


for _name, _reduction in _REDUCTIONS.items():
    _define_reduction(_name, _reduction)


def _define_extreme(name: str, *, least: bool) -> None:
    @op(name)
    def place(x: Tensor, *, axis: int, keepdims: int, select_last_index: int = 0) -> Tensor:
        if x.rank == 0:
            checked_axes(x.graph, [axis], 1)
            return x.graph.constant(0, DType.i64)
        axis = x.axis(axis)
        message = f"{name} needs elements, but dimension {axis} is empty"
        x.graph.require(less(0, x.shape[axis]), message, culprits=[(x, axis)])
        places = argmax(x, axis, least=least, last=bool(select_last_index))
        return places if keepdims else places.squeeze(axis)


_define_extreme("ArgMax", least=False)
_define_extreme("ArgMin", least=True)


def _define_running(name: str, fn: str, neutral: int) -> None:
    @op(name)
    def running(x: Tensor, axis: Tensor, *, exclusive: int, reverse: int) -> Tensor:
        (given,) = checked_axes(x.graph, [integer(axis, "axis")], x.rank)
        y, along = (x, given) if isinstance(given, int) else (around_axis(x, given), 1)
        y = y.flip(along) if reverse else y
        if exclusive:
            y = y.pad_axis(along, 1, 0, neutral).slice(along, 0, y.shape[along])
        y = y.scan(fn, along)
        return (y.flip(along) if reverse else y).reshape_unchecked(x.shape)


_define_running("CumSum", "add", 0)
_define_running("CumProd", "mul", 1)
