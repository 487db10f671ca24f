"""Computes at compile time what can be: constants, and small tensors of symbolic sizes."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

import numpy as np

from onnxkiln.ir import Array, Attrs, DType, TensorType, Value
from onnxkiln.prims import kiln
from onnxkiln.prims.scalar import SCALAR_FUNCTIONS, cast_size, reduction_identity
from onnxkiln.symbolic import Dim, Size

MAX_SYMBOLIC_ELEMENTS = 64
_LONGEST_EXPRESSION = 1000
I32 = np.iinfo(np.int32)
_HUGE_FACTOR = 1 << 24
_MOST_WIDENED = 64  # operators may need the values of so few
SIZE_DTYPES = (DType.i64, DType.i32, DType.bool)


def constant_of(value: Value) -> Array | None:
    op = value.op
    return op.attrs["value"] if op is not None and op.name == kiln.CONSTANT else None


def sizes_of(value: Value) -> Array | None:
    """The elements as an object array of sizes, if the value is a small table of them."""
    if value.op is not None and value.op.name == kiln.FROM_DIMS:
        return _object_array(value.op.attrs["values"]).reshape(value.op.attrs["shape"])
    array = constant_of(value)
    if array is None or array.size > MAX_SYMBOLIC_ELEMENTS or DType.of(array) not in SIZE_DTYPES:
        return None
    return array.astype(np.int64).astype(object)


def static_count(type: TensorType) -> int | None:
    sizes = [size for size in type.shape if isinstance(size, int)]
    return math.prod(sizes) if len(sizes) == len(type.shape) else None


def widens(name: str, operand: TensorType, result: TensorType) -> bool:
    """Whether an op with this first operand would make narrow weights larger."""
    is_narrow = operand.dtype.itemsize < 4 and operand.dtype is not DType.bool
    is_cast = name == kiln.MAP and is_narrow and result.dtype is DType.f32
    return (is_cast or name == kiln.UNPACK) and (static_count(result) or 0) > _MOST_WIDENED


def has_symbols(attrs: Attrs) -> bool:
    values = (v for each in attrs.values() for v in (each if isinstance(each, tuple) else (each,)))
    return any(isinstance(value, Dim) for value in values)


def is_long(size: Size) -> bool:
    """Such a size is left to run time, as a chain of ops may double its text at each step."""
    return isinstance(size, Dim) and len(size.key) > _LONGEST_EXPRESSION


def fold_sizes(
    name: str, operands: Sequence[Value], attrs: Attrs, result: TensorType
) -> list[Size] | None:
    """The result's elements as sizes, where the operands are sizes and the op keeps them so."""
    count = static_count(result)
    if count is None or count > MAX_SYMBOLIC_ELEMENTS or result.dtype not in SIZE_DTYPES:
        return None
    tables = [table for table in map(sizes_of, operands) if table is not None]
    if not tables or len(tables) < len(operands) or has_symbols(attrs):
        return None
    elements: list[Size | None]
    if name in kiln.MOVES:
        elements = list(np.asarray(kiln.compute(name, tables, attrs), object).flat)
    elif name == kiln.GATHER:
        indices = [index for index in map(constant_of, operands[1:]) if index is not None]
        if len(indices) < len(operands) - 1:
            return None
        elements = list(np.asarray(kiln.compute(name, [tables[0], *indices], attrs), object).flat)
    elif name == kiln.MAP:
        rows = zip(*(table.flat for table in np.broadcast_arrays(*tables)), strict=True)
        elements = [_apply(attrs["fn"], row, result.dtype) for row in rows]
        if any(is_long(element) for element in elements if element is not None):
            return None
    elif name == kiln.REDUCE:
        elements = list(_reduce(tables[0], attrs["fn"], attrs["axes"], count, result.dtype))
    else:
        return None
    known = [element for element in elements if element is not None]
    if result.dtype is DType.i32 and any(map(_is_likely_to_wrap, known)):
        return None
    return known if len(known) == len(elements) else None


def _is_likely_to_wrap(size: Size) -> bool:
    """In i32, as a hash does. Left to run time, it wraps around there."""
    if isinstance(size, int):
        return not I32.min <= size <= I32.max
    return any(abs(factor) >= _HUGE_FACTOR for factor in size.terms.values())


def _object_array(values: Sequence[Size]) -> Array:
    return np.fromiter(values, object, len(values))


def _apply(fn: str, arguments: Sequence[Size], dtype: DType) -> Size | None:
    if fn == "cast":
        return cast_size(arguments[0], dtype)
    on_sizes = SCALAR_FUNCTIONS[fn].on_sizes if fn in SCALAR_FUNCTIONS else None
    return on_sizes(*arguments) if on_sizes else None


def _reduce(table: Array, fn: str, axes: tuple[int, ...], count: int, dtype: DType) -> list[Size]:
    combine = SCALAR_FUNCTIONS[fn].on_sizes
    assert combine is not None
    rows = np.moveaxis(table, axes, range(-len(axes), 0)).reshape(count, table.size // count)
    empty = int(reduction_identity(fn, dtype))
    return [functools.reduce(combine, row) if len(row) else empty for row in rows]
