"""Loops over values of any kind, with a counter and a limit."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from onnxkiln.ir import DType
from onnxkiln.ops.support.sequence_values import (
    Data,
    Layout,
    Maybe,
    joint_layout,
    layout_of,
)
from onnxkiln.prims import Graph, Tensor, concat, while_loop

Step = Callable[[Tensor, list[Data]], tuple[Tensor, list[Data], list[Tensor]]]


class _LayoutsGrew(Exception):
    pass


def iterate(
    start: Tensor, limit: Tensor | None, initial: Sequence[Data], step: Step
) -> tuple[list[Data], list[Tensor]]:
    """`while_loop` with a counter, over values of any kind."""
    layouts = [layout_of(each) for each in initial]
    last: list[Data] = []

    def within_limit(condition: Tensor, index: Tensor) -> Tensor:
        return condition if limit is None else condition & (index < limit)

    def flat_step(state: list[Tensor]) -> tuple[Tensor, list[Tensor], list[Tensor]]:
        before = _rebuild(layouts, state[1:])
        again, last[:], rows = step(state[0], before)
        if (joint := list(map(joint_layout, layouts, last, before))) != layouts:
            layouts[:] = joint
            raise _LayoutsGrew
        following = state[0] + 1
        return within_limit(again, following), [following, *_flatten(layouts, last)], rows

    zero = start.graph.constant(0, DType.i64)
    while True:
        try:
            state = [zero, *_flatten(layouts, initial)]
            (_, *final), stacked = while_loop(within_limit(start, zero), state, flat_step)
            break
        except _LayoutsGrew:
            continue
    # An optional that goes in may come out as a plain value.
    results = [
        result.get() if isinstance(result, Maybe) and not isinstance(yielded, Maybe) else result
        for result, yielded in zip(_rebuild(layouts, final), last, strict=True)
    ]
    return results, stacked


def iterate_after_first_step(
    graph: Graph, limit: Tensor | None, initial: list[Data], step: Step
) -> tuple[list[Data], list[Tensor]]:
    """For values that get their lasting rank in the first step, as a sum that starts at 0 does."""
    again, carried, rows = step(graph.constant(0, DType.i64), initial)
    rest = None if limit is None else limit - 1
    final, stacked = iterate(again, rest, carried, lambda index, state: step(index + 1, state))
    pairs = zip(rows, stacked, strict=True)
    return final, [concat([row[None], x.reshape([x.shape[0], *row.shape])], 0) for row, x in pairs]


def _flatten(layouts: Sequence[Layout], values: Sequence[Data]) -> list[Tensor]:
    return [t for layout, value in zip(layouts, values, strict=True) for t in layout.flatten(value)]


def _rebuild(layouts: Sequence[Layout], tensors: Sequence[Tensor]) -> list[Data]:
    remaining = iter(tensors)
    return [layout.rebuild(remaining) for layout in layouts]
