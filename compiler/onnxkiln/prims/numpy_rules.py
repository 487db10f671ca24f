"""What each primitive computes, in NumPy. Constant folding and the tests' oracle both use it."""

from __future__ import annotations

import math
import secrets
from typing import Any

import numpy as np

from onnxkiln.ir import Array, DType
from onnxkiln.prims.encodings import Parameters, split_codes
from onnxkiln.prims.routines import ROUTINES
from onnxkiln.prims.scalar import SCALAR_FUNCTIONS, cast_array, reduction_identity
from onnxkiln.prims.type_rules import Ints, window_count

_UFUNCS: dict[str, np.ufunc] = {
    "add": np.add,
    "mul": np.multiply,
    "min": np.minimum,
    "max": np.maximum,
}


def constant(*, value: Array) -> Array:
    return value


def iota(*, count: int) -> Array:
    return np.arange(count, dtype=np.int64)


def from_dims(*, values: Ints, shape: Ints, dtype: DType) -> Array:
    wrapped = np.array([value % 2**64 for value in values], np.uint64)
    return wrapped.astype(dtype.numpy).reshape(shape)


def nonce(*, reproducible: bool) -> Array:
    return np.array(secrets.randbits(64), np.uint64)


def map_(*xs: Array, fn: str, to: DType | None = None) -> Array:
    if to is not None:
        return cast_array(xs[0], to) if fn == "cast" else xs[0].view(to.numpy)
    return SCALAR_FUNCTIONS[fn].evaluate(*xs)


def reshape(x: Array, *, shape: Ints) -> Array:
    return x.reshape(shape)


def transpose(x: Array, *, perm: Ints) -> Array:
    return x.transpose(perm)


def broadcast(x: Array, *, shape: Ints) -> Array:
    return np.broadcast_to(x, shape)


def slice_(x: Array, *, starts: Ints, steps: Ints, shape: Ints) -> Array:
    for axis, (start, step, count) in enumerate(zip(starts, steps, shape, strict=True)):
        onward = slice(start, None, step) if count > 1 else slice(start, None)
        x = x[(slice(None),) * axis + (onward,)][(slice(None),) * axis + (slice(count),)]
    return x


def pad(x: Array, fill: Array, *, before: Ints, after: Ints) -> Array:
    shape = [a + n + b for a, n, b in zip(before, x.shape, after, strict=True)]
    result = np.full(shape, fill, x.dtype)
    result[tuple(slice(a, a + n) for a, n in zip(before, x.shape, strict=True))] = x
    return result


def concat(*xs: Array, axis: int) -> Array:
    return np.concatenate(xs, axis)


def window(x: Array, *, axis: int, size: int, stride: int, dilation: int) -> Array:
    count = window_count(x.shape[axis], size, stride, dilation)
    assert isinstance(count, int)
    positions = np.arange(count)[:, None] * stride + np.arange(size) * dilation
    return np.moveaxis(x.take(positions, axis), axis + 1, -1)


def gather(x: Array, *indices: Array, axis: int) -> Any:
    clamped = (np.clip(index, 0, n - 1) for index, n in zip(indices, x.shape[axis:], strict=False))
    return x[(slice(None),) * axis + tuple(map(np.asarray, clamped))]


def scatter(x: Array, updates: Array, *indices: Array, fn: str, in_place: bool = False) -> Array:
    positions = np.broadcast_arrays(*indices)
    inside = np.ones(positions[0].shape, bool)
    for index, size in zip(positions, x.shape, strict=False):
        inside &= (index >= 0) & (index < size)
    result, where = x.copy(), tuple(index[inside] for index in positions)
    if fn == "set":
        result[where] = updates[inside]
    else:
        _UFUNCS[fn].at(result, where, updates[inside])
    return result


def reduce(x: Array, *, fn: str, axes: Ints) -> Any:
    initial = reduction_identity(fn, DType.of(x))
    return _UFUNCS[fn].reduce(x, axes, x.dtype, keepdims=True, initial=initial)


def scan(x: Array, *, fn: str, axis: int) -> Array:
    return _UFUNCS[fn].accumulate(x, axis, x.dtype)


def sort(keys: Array, *, count: int) -> Array:
    return np.argsort(keys, -1, kind="stable")[..., :count].astype(np.int64)


def routine(*operands: Array, function: str, sizes: Ints, dtype: DType, shape: Ints) -> Array:
    return np.asarray(ROUTINES[function](*operands, sizes=sizes, shape=shape), dtype.numpy)


def _factors(a: Array, b: Array) -> tuple[Array, Array]:
    return (a, b) if a.dtype == b.dtype else (a.astype(np.int32), b.astype(np.int32))


def matmul(a: Array, b: Array, *, least_type: DType | None = None) -> Any:
    return np.matmul(*_factors(a, b))


def conv(x: Array, w: Array, *, strides: Ints, dilations: Ints, groups: int) -> Any:
    x, w = _factors(x, w)
    for i, (stride, dilation) in enumerate(zip(strides, dilations, strict=True)):
        x = window(x, axis=2 + i, size=w.shape[2 + i], stride=stride, dilation=dilation)
    batch, group, channel, filter_ = range(4)
    space = [4 + i for i in range(len(strides))]
    taps = [axis + len(space) for axis in space]
    result = np.einsum(
        x.reshape(len(x), groups, w.shape[1], *x.shape[2:]),
        [batch, group, channel, *space, *taps],
        w.reshape(groups, len(w) // groups, *w.shape[1:]),
        [group, filter_, channel, *taps],
        [batch, group, filter_, *space],
        optimize=True,
    )
    return result.reshape(len(x), len(w), *result.shape[3:])


def unpack(x: Array, *, bits: int) -> Array:
    fields = np.empty((*x.shape, 8 // bits), np.uint8)
    for position in range(8 // bits):
        fields[..., position] = x >> position * bits & (1 << bits) - 1
    return fields.reshape(*x.shape[:-1], x.shape[-1] * (8 // bits))


def copy(x: Array) -> Array:
    return x


def present(cache: Array, *, axis: int, length: int) -> Array:
    return cache.take(range(length), axis)


def contract(
    a: Array,
    b: Array,
    *parameters: Array,
    batch: int,
    rows: int,
    columns: int,
    encoding: DType | None = None,
    block: int = 0,
    zero: float = 0,
) -> Any:
    outer, depth = a.shape[batch : batch + rows], math.prod(a.shape[batch + rows :])
    left = a.reshape(*a.shape[:batch], math.prod(outer), depth)

    def side_by_side(panels: Array) -> Array:
        lines = math.prod(panels.shape[batch + 1 :]) // panels.shape[-2]
        width = panels.shape[batch] * panels.shape[-2]
        return np.moveaxis(panels, (batch, -2), (-2, -1)).reshape(*b.shape[:batch], lines, width)

    def spread(panels: Array) -> Array:
        wide = np.broadcast_to(panels, (*panels.shape[:-1], b.shape[-2]))[..., None]
        return side_by_side(wide).astype(np.float32).repeat(block or depth, -2)[..., :depth, :]

    right = side_by_side(b)
    if encoding:
        row_scales, _, scales, zeros = Parameters.of(DType.of(a), parameters)
        right = split_codes(right, encoding) - (
            np.float32(zero) if zeros is None else spread(zeros)
        )
        if scales is not None:
            right *= spread(scales.view(np.float16) if scales.itemsize == 2 else scales)
        left = (left.view(DType.bf16.numpy) if left.itemsize == 2 else left).astype(np.float32)
        if row_scales is not None:
            left *= row_scales.repeat(depth // row_scales.shape[-1], -1).reshape(left.shape)
    product = matmul(left, right)[..., :columns]
    return product.reshape(*product.shape[:batch], *outer, columns)


def transform(
    x: Array, *direct: Array, matrix: tuple[tuple[float, ...], ...], image: Ints
) -> Array:
    rank = (x.ndim - 2) // 3
    for axis in range(-1 - rank, -1):
        x = np.moveaxis(np.moveaxis(x, axis, -1) @ np.array(matrix, x.dtype).T, -1, axis)
    if not image:
        return x
    order = [axis for i in range(rank) for axis in (1 + 2 * i, 1 + 2 * rank + i, 2 + 2 * i)]
    sizes = [x.shape[1 + 2 * i] * len(matrix) * x.shape[2 + 2 * i] for i in range(rank)]
    x = x.transpose(0, *order, -1).reshape(len(x), *sizes, x.shape[-1])
    return x[(slice(None), *map(slice, image))]
