"""Loops over values of any kind, with a counter and a limit."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from onnxkiln.ir import DType, Region
from onnxkiln.ops.support.joining import with_new_symbols
from onnxkiln.ops.support.sequence_values import (
    Data,
    Layout,
    Listed,
    Maybe,
    Packed,
    joint_layout,
    layout_of,
    with_rows,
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


class _ShapesVary(Exception):
    def __init__(self, positions: set[int]) -> None:
        self.positions = positions


def iterate_collecting(
    start: Tensor, limit: Tensor | None, initial: Sequence[Data], step: Step, appended: list[int]
) -> tuple[list[Data], list[Tensor]]:
    """The sequences at `appended` only grow at their end. Carried, they would be copied in each
    step. So their new elements are stacked instead, unless these vary in shape."""
    graph = start.graph
    sequences = {i: x for i in appended if isinstance(x := initial[i], Listed | Packed)}
    carried = [i for i in range(len(initial)) if i not in sequences]
    items: list[tuple[int, Tensor]] = []

    def collect(index: Tensor, state: list[Data]) -> tuple[Tensor, list[Data], list[Tensor]]:
        given = dict(zip(carried, state, strict=True))
        given |= {i: Listed(graph, x.dtype, ()) for i, x in sequences.items()}
        again, results, rows = step(index, [given[i] for i in sorted(given)])
        items.clear()
        for i in sequences:
            if not isinstance(new := results[i], Listed):
                raise _ShapesVary({i})
            items.extend((i, item) for item in new.items)
        return again, [results[i] for i in carried], [*(item for _, item in items), *rows]

    try:
        with graph.inside(Region()) as region:
            state = [_expected_to_grow(initial[i]) for i in carried]
            final, stacked = iterate(start, limit, state, collect)
            pairs = list(zip(items, stacked, strict=False))
            if varying := {i for (i, item), x in pairs if x.shape[1:] != item.shape}:
                raise _ShapesVary(varying)
    except _ShapesVary as vary:
        rest = [i for i in sequences if i not in vary.positions]
        return iterate_collecting(start, limit, initial, step, rest)
    graph.region.ops.extend(region.ops)
    results = dict(zip(carried, final, strict=True))
    for i, sequence in sequences.items():
        results[i] = with_rows(sequence, [x for (owner, _), x in pairs if owner == i])
    return [results[i] for i in sorted(results)], stacked[len(items) :]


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


def _expected_to_grow(value: Data) -> Data:
    """Hides the sizes of 0, and those of a sequence. Else a branch that only later iterations take
    would seem to fail."""
    if isinstance(value, Listed | Packed):
        packed = value.packed()
        return Packed(
            with_new_symbols(packed.data, [0]),
            with_new_symbols(packed.shapes, [0]),
            packed.patterns,
        )
    if isinstance(value, Maybe):
        return value
    return with_new_symbols(value, [axis for axis, size in enumerate(value.shape) if size == 0])
