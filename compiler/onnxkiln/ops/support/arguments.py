"""Checks and readers for the attributes, axes and shapes that operators are given.

An axis or a size may be known only at run time. It is then a `Dim` that can have any value, so it
is checked or clamped before any arithmetic that could overflow.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from functools import partial
from typing import TypeAlias

from onnxkiln.diagnostics import ModelError
from onnxkiln.ir import DType, element_count
from onnxkiln.ops.support.branching import by_number
from onnxkiln.ops.support.forks import Outcome
from onnxkiln.prims import Graph, Tensor, maximum
from onnxkiln.symbolic import (
    MAX_SIZE,
    Dim,
    Size,
    bounds,
    equal,
    free_symbols,
    less,
    size_max,
    size_min,
    size_select,
)

# Many operators took as an attribute what later opsets take as an input.
Integers: TypeAlias = Tensor | Sequence[int]

_MAX_ELEMENTS = 2.0**60


def integers(given: Integers | None) -> list[Size]:
    return [] if given is None else given.dims() if isinstance(given, Tensor) else list(given)


def of_length(name: str, given: Integers | None, length: int) -> list[Size]:
    """`integers`, for a list whose length may be open but must be `length`."""
    if isinstance(given, Tensor) and isinstance(given.size, Dim):
        message = f"{name} needs {length} values, but has {{}}"
        given.graph.require(equal(given.size, length), message, given.size)
        given = given.reshape_unchecked([length])
    return integers(given)


def scalar(x: Tensor, what: str) -> Tensor:
    """`x` with rank 0. Exporters often give a one-element vector instead."""
    x.graph.require(equal(x.size, 1), f"{what} must have one element, but has {{}}", x.size)
    return x.reshape_unchecked(())


def integer(x: Tensor, what: str) -> Size:
    return x.graph.to_dim(scalar(x, what))


def require_choice(name: str, value: object, choices: Collection[object]) -> None:
    if value not in choices:
        listed = ", ".join(map(repr, choices))
        raise ModelError("invalid-attribute", f"{name} is {value!r}, but must be one of {listed}")


def require_positive(name: str, *values: int) -> None:
    for value in values:
        if value < 1:
            raise ModelError("invalid-attribute", f"{name} must be positive, but has {value}")


def require_length(name: str, values: Sequence[object], length: int) -> None:
    if len(values) != length:
        raise ModelError("shape-mismatch", f"{name} needs {length} values, but has {len(values)}")


def require_rank(name: str, x: Tensor, rank: int, *, or_more: bool = False) -> None:
    if x.rank < rank or (x.rank > rank and not or_more):
        needed = f"{rank} or more" if or_more else rank
        raise ModelError("shape-mismatch", f"{name} must have rank {needed}, but is {x}")


def with_shape(name: str, x: Tensor, shape: Sequence[Size], *sources: tuple[Tensor, int]) -> Tensor:
    """Requires `x` to have `shape`, and gives it in those terms.

    `sources` are the axes that sizes of `shape` were taken from, for a diagnostic to trace.
    """
    require_rank(name, x, len(shape))
    for axis, (have, want) in enumerate(zip(x.shape, shape, strict=True)):
        message = f"dimension {axis} of {name} is {{}}, but must be {{}}"
        wanted = [(source, its) for source, its in sources if source.shape[its] == want]
        x.graph.require(equal(have, want), message, have, want, culprits=[(x, axis), *wanted[:1]])
    return x.reshape_unchecked(shape)


def divided(x: Tensor, axis: int, divisor: int) -> Size:
    size = x.shape[axis]
    message = f"dimension {axis} is {{}}, which is not a multiple of {divisor}"
    x.graph.require(equal(size % divisor, 0), message, size, culprits=[(x, axis)])
    return size // divisor


def element_type(code: int) -> DType:
    if (dtype := DType.from_code(code)) is None:
        raise ModelError("unsupported", f"ONNX element type {code} is not supported")
    return dtype


def clamped_size(value: Size) -> Size:
    """`value`, clamped to just beyond any size: it compares alike, and sums cannot overflow."""
    if isinstance(value, Dim) and all(map(math.isfinite, bounds(value))):
        return value  # computed from sizes
    return size_max(size_min(value, MAX_SIZE + 1), -MAX_SIZE - 1)


def checked_shape(graph: Graph, sizes: Sequence[Size], what: str) -> list[Size]:
    """`sizes` as a shape whose element count cannot overflow."""
    shape = [graph.as_size(size, what) for size in sizes]
    message = f"the shape [{', '.join(['{}'] * len(shape))}] has too many elements"
    if any(each.signed for size in sizes for each in free_symbols(size)):
        count = maximum(graph.from_dims(shape).cast(DType.f64), 1).prod()
        graph.require(count < _MAX_ELEMENTS, message, *shape, code="invalid-value")
    elif math.prod(size for size in shape if isinstance(size, int) and size) >= _MAX_ELEMENTS:
        graph.require(0, message, *shape, code="invalid-value")
    return shape


def checked_axes(graph: Graph, axes: Sequence[Size], rank: int) -> list[Size]:
    """`axes`, counted from the front."""
    for axis in axes:
        inside = less(-rank - 1, axis) * less(axis, rank)
        message = f"axis {{}} is out of range for rank {rank}"
        graph.require(inside, message, axis, code="invalid-axis")
    return [axis % rank for axis in axes]


def axis_flags(graph: Graph, axes: Sequence[Size], rank: int) -> list[Size]:
    """For each axis, 1 if `axes` names it and 0 if not."""
    flags: list[Size] = [0] * rank
    for axis in checked_axes(graph, axes, rank):
        flags = [size_max(flag, equal(axis, i)) for i, flag in enumerate(flags)]
    return flags


def distinct_axes(graph: Graph, axes: Sequence[Size], rank: int) -> list[Size]:
    axes = checked_axes(graph, axes, rank)
    if len(axes) > rank and any(isinstance(axis, Dim) for axis in axes):
        raise ModelError("invalid-axis", f"{len(axes)} axes are too many for rank {rank}")
    for position, axis in enumerate(axes):
        for other in axes[:position]:
            once = 1 - equal(axis, other)
            graph.require(once, "axis {} is given twice", axis, code="invalid-axis")
    return axes


def spread(axes: Sequence[Size], values: Sequence[Size], defaults: Sequence[Size]) -> list[Size]:
    """For each axis its own value if it is one of the distinct `axes`, else its default."""
    pairs = list(zip(axes, values, strict=True))
    return [
        default + sum(equal(axis, i) * (value - default) for axis, value in pairs)
        for i, default in enumerate(defaults)
    ]


def listed_axes(graph: Graph, axes: Integers | None, rank: int) -> tuple[list[Size], Size]:
    """The flags for a list of axes, and its length, which may be open."""
    if not (isinstance(axes, Tensor) and isinstance(axes.size, Dim)):
        given = integers(axes)
        return axis_flags(graph, given, rank), len(given)
    column = axes.reshape([axes.size, 1]).cast(DType.i64)
    message = f"an axis is out of range for rank {rank}"
    graph.require((column >= -rank) & (column < rank), message, code="invalid-axis")
    places = graph.iota(rank, 1, 2)
    named = (column.eq(places) | column.eq(places - rank)).cast(DType.i64).sum(0)
    return [less(0, count) for count in named.dims()], axes.size


def without_axes(x: Tensor, flags: Sequence[Size]) -> Outcome:
    """Drops the flagged axes, which have size 1. Their number may be open, and so the rank."""
    least, most = (sum(int(bounds(flag)[end] > 0) for flag in flags) for end in (0, 1))
    return by_number(x.graph, sum(flags), range(least, most + 1), partial(_without, x, flags))


def without_distinct_axes(x: Tensor, flags: Sequence[Size], count: int) -> Tensor:
    """For the flags of `count` axes."""
    total = sum(flags)
    count = total if isinstance(total, int) else count
    x.graph.require(equal(total, count), "an axis is given twice", code="invalid-axis")
    return _without(x, flags, count)


def _without(x: Tensor, flags: Sequence[Size], count: int) -> Tensor:
    open_count = sum(isinstance(flag, Dim) for flag in flags)
    among_open = count - sum(flag for flag in flags if isinstance(flag, int))
    if among_open in (0, open_count):
        flags = [flag if isinstance(flag, int) else min(among_open, 1) for flag in flags]
        return x.reshape_unchecked(n for n, flag in zip(x.shape, flags, strict=True) if not flag)
    # Polynomials in the flags would grow with the rank, so these sizes are computed at run time.
    kept = 1 - x.graph.from_dims(flags).cast(DType.i64)
    is_source = (kept.scan("add", 0) * kept).eq(x.graph.iota(x.rank - count, 0, 2) + 1)
    sizes = (is_source.cast(DType.i64) * x.graph.from_dims(x.shape)).sum(1).dims()
    # Before the first open flag and after the last, each size knows its place.
    first, *_, last = (axis for axis, flag in enumerate(flags) if isinstance(flag, Dim))
    front = [x.shape[axis] for axis in range(first) if not flags[axis]]
    back = [x.shape[axis] for axis in range(last + 1, x.rank) if not flags[axis]]
    middle = [
        x.graph.as_size(size, "a size") for size in sizes[len(front) : len(sizes) - len(back)]
    ]
    return x.reshape_unchecked([*front, *middle, *back])


def chosen_sizes(x: Tensor, flags: Sequence[Size]) -> list[Size]:
    """The sizes of the flagged axes, and 1 for the others."""
    pairs = zip(flags, x.shape, strict=True)
    return [x.graph.as_size(size_select(flag, size, 1), "a size") for flag, size in pairs]


def around_axis(x: Tensor, axis: Size) -> Tensor:
    """`x` as [what precedes `axis`, `axis`, what follows it]."""
    parts = (
        [less(i, axis) for i in range(x.rank)],
        [equal(i, axis) for i in range(x.rank)],
        [less(axis, i) for i in range(x.rank)],
    )
    return x.reshape_unchecked(element_count(chosen_sizes(x, flags)) for flags in parts)
