"""Operators that read a shape, change it without moving elements, or fill a new one."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import product

from onnxkiln.ir import Array, DType, element_count
from onnxkiln.ops.registry import Unranked, op, placeholder
from onnxkiln.ops.support.arguments import (
    Integers,
    axis_flags,
    checked_shape,
    distinct_axes,
    element_type,
    integers,
    listed_axes,
    require_rank,
    scalar,
    without_axes,
    without_distinct_axes,
)
from onnxkiln.ops.support.forks import Outcome
from onnxkiln.prims import Tensor, ceil, clip, kiln
from onnxkiln.symbolic import (
    MAX_SIZE,
    Apply,
    Dim,
    Size,
    Symbol,
    bounds,
    broadcast_size,
    equal,
    exact_quotient,
    free_symbols,
    less,
    size_max,
    size_select,
    substitute,
)


@op("Shape", accepts_unranked=True)
def shape_of(x: Tensor | Unranked, *, start: int = 0, end: int | None = None) -> Tensor:
    if isinstance(x, Unranked):
        return placeholder(x.graph, DType.i64, [None])
    return x.graph.from_dims(x.shape[start:end])


@op("Size", accepts_unranked=True)
def size_of(x: Tensor | Unranked) -> Tensor:
    if isinstance(x, Unranked):
        return placeholder(x.graph, DType.i64, [])
    return x.graph.from_dim(x.size)


@op("Reshape", since=5, accepts_unranked=True)
def reshape_to_input(
    x: Tensor | Unranked, shape: Tensor | Unranked, *, allowzero: int = 0
) -> Tensor | Unranked:
    if isinstance(shape, Unranked):
        return Unranked(x.graph, x.dtype)
    if isinstance(x, Unranked):
        return placeholder(x.graph, x.dtype, [n if less(0, n) == 1 else None for n in shape.dims()])
    return reshape(x, shape.dims(), allowzero)


def reshape(x: Tensor, target: Sequence[Size], allowzero: int = 0) -> Tensor:
    graph, target = x.graph, [_as_factor(x, size) for size in target]
    literal = [_is_literal(x, target, axis) for axis in range(len(target))]
    free = [0 if flag else equal(n, -1) for n, flag in zip(target, literal, strict=True)]
    graph.require(less(sum(free), 2), "the shape holds -1 more than once", code="invalid-value")
    known: list[Size] = []
    for axis, size in enumerate(target):
        if not allowzero:
            size = _copy_if_zero(x, axis, size, literal[axis])
        known.append(size_select(free[axis], 1, size))
    known = checked_shape(graph, known, "a size in the shape")
    if sum(free) == 0:
        return x.reshape(known)
    given = [size_select(flag, -1, size) for flag, size in zip(free, known, strict=True)]
    spelt = f"[{', '.join(['{}'] * len(given))}]"
    if 0 in known:
        message = f"the -1 in {spelt} could be any size, as it stands beside a size of 0"
        graph.require(equal(sum(free), 0), message, *given, code="invalid-value")
    missing = 0 if 0 in known else _quotient(x.size, known)
    sizes = (size_select(flag, missing, size) for flag, size in zip(free, known, strict=True))
    shape = [graph.as_size(size, "a size in the shape") for size in sizes]
    graph.require(
        equal(x.size, element_count(shape)),
        f"cannot reshape {{}} elements into {spelt}, which needs a multiple of {{}}",
        x.size,
        *given,
        element_count(known),
        culprits=[(x, axis) for axis in range(x.rank)],
    )
    return x.reshape_unchecked(shape)


def _is_literal(x: Tensor, target: Sequence[Size], axis: int) -> bool:
    """Whether a computed entry is taken as it stands, which keeps later sizes simple. A check then
    refuses a 0 or -1. That is for factors of the input's size, and what else cannot mean those."""
    size = target[axis]
    if isinstance(size, int) or bounds(size)[0] == -math.inf:
        return False
    if size in x.shape or exact_quotient(x.size, size) is not None:
        return True
    if _compares(size):  # as a Where does, which chooses 0 or -1 on purpose
        return False
    symbols = set().union(*map(free_symbols, (*x.shape, *target)))
    for each, value, rest in product(size.symbols, range(1, 9), (1, 6)):
        sample: dict[Symbol, Size] = {**dict.fromkeys(symbols, rest), each: value}
        if substitute(size, sample) in (0, -1):
            have, want = ([substitute(n, sample) for n in sizes] for sizes in (x.shape, target))
            if _fits(have, want):
                return False
    return True


def _compares(size: Size) -> bool:
    atoms = (atom for term in size.terms for atom in term) if isinstance(size, Dim) else ()
    return any(isinstance(atom, Apply) and atom.function in ("eq", "lt") for atom in atoms)


def _fits(shape: Sequence[Size], target: Sequence[Size]) -> bool:
    """Whether these numbers make a valid Reshape of a tensor that is not empty."""
    sizes = [shape[i] if n == 0 and i < len(shape) else n for i, n in enumerate(target)]
    total, known = element_count(shape), element_count(n for n in sizes if n != -1)
    if less(0, total) * less(0, known) != 1:
        return False
    return total % known == 0 if sizes.count(-1) == 1 else total == known and -1 not in sizes


def _as_factor(x: Tensor, size: Size) -> Size:
    """Exporters work out again what a convolution gave, in a form that differs for tiny inputs."""
    simple = x.graph.simplified(size)
    return simple if simple != size and exact_quotient(x.size, simple) is not None else size


def _copy_if_zero(x: Tensor, axis: int, size: Size, literal: bool) -> Size:
    if axis >= x.rank:
        message = f"entry {axis} of the shape is 0, which copies a dimension that {x} lacks"
        x.graph.require(1 - equal(size, 0), message, code="invalid-value")
        return size
    copied = x.shape[axis]
    if not literal:
        return size_select(equal(size, 0), copied, size)
    if size != copied:
        harmless = size_max(1 - equal(size, 0), equal(copied, 0))
        message = f"entry {axis} of the shape is a computed size of 0, where the input has {{}}"
        x.graph.require(harmless, message, copied, code="invalid-value")
    return size


def _quotient(total: Size, factors: Sequence[Size]) -> Size:
    """Cancels what it can, so that the result stays a polynomial."""
    divisor: Size = 1
    for factor in factors:
        quotient = exact_quotient(total, factor)
        total, divisor = (total, divisor * factor) if quotient is None else (quotient, divisor)
    return total // divisor


@op("Reshape")
def reshape_to_attribute(x: Tensor, *, shape: Sequence[int] = ()) -> Tensor:
    return reshape(x, shape)


@op("Flatten")
def flatten(x: Tensor, *, axis: int) -> Tensor:
    return x.flatten(axis)


@op("Squeeze", since=13)
def squeeze(x: Tensor, axes: Integers | None = None) -> Outcome:
    listed, count = listed_axes(x.graph, axes, x.rank)
    for axis, (flag, size) in enumerate(zip(listed, x.shape, strict=True)):
        message = f"cannot squeeze dimension {axis}, whose size is {{}}"
        x.graph.require(size_max(1 - flag, equal(size, 1)), message, size, culprits=[(x, axis)])
    if isinstance(count, int) and count:
        return without_distinct_axes(x, listed, count)
    ones = (x.graph.simplified(equal(size, 1)) * equal(count, 0) for size in x.shape)
    return without_axes(x, list(map(size_max, listed, ones)))


@op("Squeeze")
def squeeze_by_attribute(x: Tensor, *, axes: Sequence[int] | None = None) -> Outcome:
    return squeeze(x, axes)


@op("Unsqueeze", since=13)
def unsqueeze(x: Tensor, axes: Integers) -> Tensor:
    graph, given = x.graph, integers(axes)
    rank = x.rank + len(given)
    shape: list[Size] = []
    source: Size = 0
    for is_new in axis_flags(graph, distinct_axes(graph, given, rank), rank):
        size = sum(equal(source, axis) * size for axis, size in enumerate(x.shape))
        shape.append(graph.as_size(size_select(is_new, 1, size), "a size"))
        source += 1 - is_new
    return x.reshape_unchecked(shape)


@op("Unsqueeze")
def unsqueeze_by_attribute(x: Tensor, *, axes: Sequence[int]) -> Tensor:
    return unsqueeze(x, axes)


@op("Expand")
def expand(x: Tensor, shape: Tensor) -> Tensor:
    target = checked_shape(x.graph, shape.dims(), "a size in the shape")
    rank = max(x.rank, len(target))
    target, padded = [1] * (rank - len(target)) + target, x.with_rank(rank)
    for axis, (have, want) in enumerate(zip(padded.shape, target, strict=True)):
        fits = size_max(equal(have, want), size_max(equal(have, 1), equal(want, 1)))
        message = f"size {{}} cannot be expanded to {{}} on dimension {axis}"
        x.graph.require(fits, message, have, want, culprits=[(padded, axis)])
    return x.graph.emit(
        kiln.BROADCAST, [padded], shape=tuple(map(broadcast_size, padded.shape, target))
    )


@op("ConstantOfShape")
def constant_of_shape(shape: Tensor, *, value: Array | None = None) -> Tensor:
    graph = shape.graph
    fill = graph.constant(0, DType.f32) if value is None else graph.constant(value)
    sizes = checked_shape(graph, shape.dims(), "a size in the shape")
    return scalar(fill, "value").broadcast_to(sizes)


@op("Range")
def arange(start: Tensor, limit: Tensor, delta: Tensor) -> Tensor:
    graph = start.graph
    start, limit = scalar(start, "start").widened(), scalar(limit, "limit").widened()
    delta = scalar(delta, "delta").widened()
    graph.require(delta.ne(0), "delta cannot be 0", code="invalid-value")
    count: Size
    if start.dtype.is_float:
        steps = ceil((limit - start).cast(DType.f64) / delta.cast(DType.f64))
        graph.require(steps.eq(steps), "the length of the range is NaN", code="invalid-value")
        count = graph.to_dim(clip(steps, 0, 2 * MAX_SIZE))
    else:
        first, last, step = map(graph.to_dim, (start, limit, delta))
        for end in (first, last):  # so that their difference cannot overflow
            small = less(-(2**62), end) * less(end, 2**62)
            graph.require(small, "an end of the range is too large: {}", end, code="invalid-value")
        count = size_max(-((first - last) // step), 0)
    positions = graph.iota(graph.as_size(count, "the length of the range"))
    return positions.cast(start.dtype) * delta + start


@op("EyeLike")
def eye_like(x: Tensor, *, k: int, dtype: int | None = None) -> Tensor:
    require_rank("the input", x, 2)
    diagonal = (x.graph.iota(x.shape[1], 1, 2) - x.graph.iota(x.shape[0], 0, 2)).eq(k)
    return diagonal.cast(x.dtype if dtype is None else element_type(dtype))
