"""Operators that pick elements by their values."""

from __future__ import annotations

from onnxkiln.ir import DType
from onnxkiln.ops.registry import op
from onnxkiln.ops.support.arguments import integer, require_rank
from onnxkiln.prims import (
    Tensor,
    apply,
    argsort,
    gather,
    nonzero,
    repeat,
    scatter,
    sort_keys,
    stack,
    take_along,
)
from onnxkiln.symbolic import Size, less_equal, size_min


def _top(x: Tensor, k: Size, axis: int, largest: bool) -> tuple[Tensor, Tensor]:
    axis, k = x.axis(axis), x.graph.as_size(k, "k")
    size = x.shape[axis]
    message = "k is {}, but the axis has only {} elements"
    x.graph.require(less_equal(k, size), message, k, size, culprits=[(x, axis)])
    order = argsort(x, axis, descending=largest, count=k)
    return take_along(x, order, axis), order


@op("TopK", since=10)
def top_k(x: Tensor, k: Tensor, *, axis: int, largest: int = 1) -> tuple[Tensor, Tensor]:
    return _top(x, integer(k, "K"), axis, bool(largest))


@op("TopK")
def top_k_by_attribute(x: Tensor, *, axis: int, k: int) -> tuple[Tensor, Tensor]:
    return _top(x, k, axis, True)


@op("NonZero")
def nonzero_places(x: Tensor) -> Tensor:
    place = nonzero(x.ne("") if x.dtype is DType.string else x.cast(DType.bool))
    if x.rank == 0:
        return x.graph.full([0, place.size], 0, DType.i64)
    rows = []
    for size in reversed(x.shape[1:]):
        rows.append(apply("rem", place, size))
        place = place / size
    return stack([place, *reversed(rows)])


@op("Compress")
def compress(x: Tensor, condition: Tensor, *, axis: int | None = None) -> Tensor:
    require_rank("the condition", condition, 1)
    x, axis = (x.reshape([x.size]), 0) if axis is None else (x, x.axis(axis))
    kept = nonzero(condition.slice(0, 0, size_min(condition.size, x.shape[axis])))
    return gather(x, [kept], axis)


@op("Unique")
def unique(x: Tensor, *, sorted: int, axis: int | None = None) -> list[Tensor]:
    graph = x.graph
    x, axis = (x.reshape([x.size]), 0) if axis is None else (x, x.axis(axis))
    keys, total = sort_keys(x).moveaxis(axis, 0).flatten(1), x.shape[axis]
    order = _row_order(keys)
    rows = gather(keys, [order])
    previous = gather(rows, [graph.iota(total) - 1])
    is_new = rows.ne(previous).max(1) | graph.iota(total).eq(0)
    firsts = gather(order, [nonzero(is_new)])  # the sort is stable
    groups = _placed(order, is_new.cast(DType.i64).scan("add", 0) - 1)
    if not sorted:
        appearance = argsort(firsts, 0)
        firsts = gather(firsts, [appearance])
        groups = gather(_placed(appearance, graph.iota(firsts.size)), [groups])
    one = graph.constant(1, DType.i64)
    counts = scatter(graph.full(firsts.shape, 0, DType.i64), [groups], one, "add")
    return [gather(x, [firsts], axis), firsts, groups, counts]


def _placed(permutation: Tensor, values: Tensor) -> Tensor:
    return scatter(values.graph.full(values.shape, 0, values.dtype), [permutation], values)


def _row_order(keys: Tensor) -> Tensor:
    """Sorts rows as a dictionary would: stably by each column, from the last to the first."""
    graph, (height, width) = keys.graph, keys.shape
    if width == 1:
        return argsort(keys.squeeze(1), 0)

    def by_column(step: Tensor, state: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        column = gather(keys, [state[0], width - 1 - step])
        return [gather(state[0], [argsort(column, 0)])], []

    (order,), _ = repeat(graph, width, [graph.iota(height)], by_column)
    return order
