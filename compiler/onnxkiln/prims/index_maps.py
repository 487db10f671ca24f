"""Where each element of a movement primitive comes from, as index expressions."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import TypeAlias

from onnxkiln.ir import Op, Shape, TensorType, Value, element_count
from onnxkiln.prims import kiln
from onnxkiln.symbolic import (
    Dim,
    Size,
    Symbol,
    equal,
    floor_div,
    free_symbols,
    stride_of,
    substitute,
    symbol,
    total_of_products,
)

Index: TypeAlias = tuple[Size, ...]
_TYPICAL_SIZE = 192


def shape_of(value: Value) -> Shape:
    assert isinstance(value.type, TensorType)
    return value.type.shape


def count_of(value: Value) -> Size:
    return element_count(shape_of(value))


def symbols_of(*values: Value) -> set[Symbol]:
    """Those in their shapes."""
    return {each for value in values for size in shape_of(value) for each in free_symbols(size)}


@lru_cache(maxsize=1 << 12)
def generic_index(shape: Shape) -> tuple[Dim, ...]:
    """A symbol for each axis, to ask questions about all elements at once."""
    return tuple(symbol(f"@{axis}", extent=size) for axis, size in enumerate(shape))


def linearize(index: Sequence[Size], shape: Sequence[Size]) -> Size:
    return _linearize(tuple(index), tuple(shape))


@lru_cache(maxsize=1 << 14)
def _linearize(index: Index, shape: Shape) -> Size:
    axes = zip(index, dense_strides(shape), shape, strict=True)
    return total_of_products([(position, stride) for position, stride, size in axes if size != 1])


@lru_cache(maxsize=1 << 12)
def dense_strides(shape: Shape) -> Shape:
    return tuple(element_count(shape[axis + 1 :]) for axis in range(len(shape)))


def delinearize(offset: Size, shape: Sequence[Size]) -> Index:
    """Written so that `linearize` undoes it by plain arithmetic."""
    return from_prefixes(prefixes(offset, shape), shape)


def prefixes(offset: Size, shape: Sequence[Size]) -> Index:
    """For each axis, the flat position within the axes up to it."""
    return tuple(floor_div(offset, stride) for stride in dense_strides(tuple(shape)))


def from_prefixes(flat: Index, shape: Sequence[Size]) -> Index:
    index: list[Size] = []
    outer: Size = 0
    for prefix, size in zip(flat, shape, strict=True):
        prefix = outer if size == 1 else prefix
        index.append(prefix - outer * size)
        outer = prefix
    return tuple(index)


@lru_cache(maxsize=1 << 12)
def matching_axes(source: Shape, target: Shape) -> list[tuple[list[int], list[int]]]:
    """The shortest runs of axes that a reshape turns into each other, without axes of size 1."""
    left, right = ([i for i, n in enumerate(shape) if n != 1] for shape in (source, target))
    runs, ends = [], []
    while len(left) > 1 and len(right) > 1 and source[left[-1]] == target[right[-1]]:
        ends.append(([left.pop()], [right.pop()]))
    while left or right:
        lengths = next(
            (
                (i, j)
                for i in range(1, len(left))
                for j in range(1, len(right))
                if element_count(source[a] for a in left[:i])
                == element_count(target[a] for a in right[:j])
            ),
            (len(left), len(right)),
        )
        runs.append((left[: lengths[0]], right[: lengths[1]]))
        left, right = left[lengths[0] :], right[lengths[1] :]
    return runs + ends[::-1]


@lru_cache(maxsize=1 << 14)
def reshape_index(index: Index, source: Shape, target: Shape) -> Index:
    if source == target:
        return index
    result: list[Size] = [0] * len(target)
    for old, new in matching_axes(source, target):
        offset = linearize([index[axis] for axis in old], [source[axis] for axis in old])
        for axis, position in zip(new, delinearize(offset, [target[a] for a in new]), strict=True):
            result[axis] = position
    return tuple(result)


def stretched_index(index: Index, shape: Shape) -> Index:
    """The index into an operand that is a scalar, or has a literal 1 where it is broadcast."""
    return tuple(0 if size == 1 else i for i, size in zip(index, shape, strict=False))


def operand_index(view: Op, index: Index) -> Index:
    """The element of its operand that `view` shows at `index`."""
    attrs, source, result = view.attrs, shape_of(view.operands[0]), shape_of(view.result)
    match view.name:
        case kiln.RESHAPE:
            return reshape_index(index, result, source)
        case kiln.TRANSPOSE:
            return tuple(index[attrs["perm"].index(axis)] for axis in range(len(index)))
        case kiln.BROADCAST:
            sizes = zip(index, source, result, strict=True)
            return tuple(i if have == want else i * (1 - equal(have, 1)) for i, have, want in sizes)
        case kiln.SLICE:
            ranges = zip(index, attrs["starts"], attrs["steps"], strict=True)
            return tuple(start + i * step for i, start, step in ranges)
    *outer, tap = index
    outer[attrs["axis"]] = outer[attrs["axis"]] * attrs["stride"] + tap * attrs["dilation"]
    return tuple(outer)


def result_index(op: Op, index: Index) -> Index:
    """Where an op that uses each element at most once puts the one at `index` of its operand."""
    match op.name:
        case kiln.TRANSPOSE:
            return tuple(index[axis] for axis in op.attrs["perm"])
        case kiln.PAD:
            return tuple(i + before for i, before in zip(index, op.attrs["before"], strict=True))
    return reshape_index(index, shape_of(op.operands[0]), shape_of(op.result))


def view_chain(value: Value) -> tuple[Value, list[Op]]:
    """The value beneath the views, and those views, outermost first."""
    chain = []
    while value.op is not None and value.op.name in kiln.VIEWS:
        chain.append(value.op)
        value = value.op.operands[0]
    return value, chain


def store_path(
    result: Value, through: Sequence[str] = (kiln.RESHAPE, kiln.TRANSPOSE)
) -> tuple[Value, tuple[Op, ...]]:
    """What a kernel computes in registers for a result, and the movements that lead from there.

    `through` names the views that are applied while storing rather than while reading.
    """
    path: list[Op] = []
    while result.op is not None and result.op.name in (through if path else kiln.STORES):
        path.append(result.op)
        result = result.op.operands[0]
    return result, tuple(reversed(path))


def view_offset(value: Value, index: Index) -> Size:
    """The flat position, in the value beneath the views, of the element at `index`."""
    source, chain = view_chain(value)
    for view in chain:
        index = operand_index(view, index)
    return linearize(index, shape_of(source))


def depth_strides(value: Value, count: int) -> list[Size] | None:
    """The strides of the last `count` axes, if all rows share them and the very last is dense."""
    shape = shape_of(value)
    index = generic_index(shape)
    offset = view_offset(value, stretched_index(index, shape))
    strides: list[Size] = []
    for position in index[-count:]:
        stride = stride_of(offset, position)
        if stride is None or any(each.extent is not None for each in free_symbols(stride)):
            return None
        strides.append(stride)
    return strides if strides[-1] == 1 or shape[-1] == 1 else None


def typical_count(shape: Sequence[Size]) -> int:
    """The number of elements, with a guess for each symbol; only for choosing between schedules."""
    count = element_count(shape)
    guess = substitute(count, dict.fromkeys(free_symbols(count), _TYPICAL_SIZE))
    assert isinstance(guess, int)
    return guess
