"""What each primitive computes, in NumPy. Constant folding and the tests' oracle both use it.

Results end up in libraries, so none may depend on the machine: no rule calls BLAS on floats.
"""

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

_TERMS_AT_ONCE = 1 << 16  # which stay in cache
_UFUNCS: dict[str, np.ufunc] = {
    "add": np.add,
    "mul": np.multiply,
    "min": np.minimum,
    "max": np.maximum,
}


def constant(*, value: Array) -> Array:
    return value


def weight(*, name: str, value: Array, learned: bool | None = None) -> Array:
    return value


def iota(*, count: int) -> Array:
    return np.arange(count, dtype=np.int64)


def from_dims(*, values: Ints, shape: Ints, dtype: DType) -> Array:
    wrapped = np.array([value % 2**64 for value in values], np.uint64)
    return wrapped.astype(dtype.numpy).reshape(shape)


def nonce(*, reproducible: bool) -> Array:
    return np.array(secrets.randbits(64), np.uint64)


def map_(
    *xs: Array, fn: str, to: DType | None = None, quantized: bool = False, contracts: bool = False
) -> Array:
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


def reduce(x: Array, *, fn: str, axes: Ints, **liberties: bool) -> Any:
    initial = reduction_identity(fn, DType.of(x))
    return _UFUNCS[fn].reduce(x, axes, x.dtype, keepdims=True, initial=initial)


def scan(x: Array, *, fn: str, axis: int) -> Array:
    return _UFUNCS[fn].accumulate(x, axis, x.dtype)


def sort(keys: Array, *, count: int) -> Array:
    return np.argsort(keys, -1, kind="stable")[..., :count].astype(np.int64)


def routine(*operands: Array, function: str, sizes: Ints, dtype: DType, shape: Ints) -> Array:
    return np.asarray(ROUTINES[function](*operands, sizes=sizes, shape=shape), dtype.numpy)


def matmul(a: Array, b: Array, **rounding: object) -> Array:
    dtype = a.dtype if a.dtype == b.dtype else np.dtype(np.int32)
    if dtype.kind != "f":
        return np.asarray(np.einsum("...mk,...kn->...mn", a, b, dtype=dtype))
    a, b = (np.ascontiguousarray(each, np.float64) for each in (a, b))
    shape = (*np.broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1])
    total, step = np.zeros(shape), max(_TERMS_AT_ONCE // max(math.prod(shape), 1), 1)
    for k in range(0, a.shape[-1], step):
        terms = a[..., k : k + step, None] * b[..., None, k : k + step, :]
        total += terms.sum(-2) if step > 1 else terms[..., 0, :]
    return total.astype(dtype)


def conv(
    x: Array, w: Array, *, strides: Ints, dilations: Ints, groups: int, **method: object
) -> Array:
    for i, (stride, dilation) in enumerate(zip(strides, dilations, strict=True)):
        x = window(x, axis=2 + i, size=w.shape[2 + i], stride=stride, dilation=dilation)
    rank, depth = len(strides), math.prod(w.shape[1:])
    space = x.shape[2 : 2 + rank]
    patches = np.moveaxis(x, range(2, 2 + rank), range(-rank, 0))
    patches = patches.reshape(len(x), groups, depth, math.prod(space))
    result = matmul(w.reshape(1, groups, len(w) // groups, depth), patches)
    return result.reshape(len(x), len(w), *space)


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
    form: str,
    batch: int,
    rows: int,
    columns: int,
    codes: DType | None = None,
    block: int | None = None,
    zero: float = 0,
    row_block: int | None = None,
    rounds: bool = False,
    skips_zeros: bool = False,
    balanced: bool = False,
) -> Array:
    outer, depth = a.shape[batch : batch + rows], math.prod(a.shape[batch + rows :])
    left = a.reshape(*a.shape[:batch], math.prod(outer), depth)
    if balanced:
        left = left * parameters[-1][..., :1, :] + parameters[-1][..., 1:, :]

    def side_by_side(panels: Array) -> Array:
        lines, width = math.prod(panels.shape[batch + 1 : -1]), panels.shape[batch] * b.shape[-1]
        return np.moveaxis(panels, batch, -2).reshape(*b.shape[:batch], lines, width)

    def spread(panels: Array) -> Array:
        wide = side_by_side(np.broadcast_to(panels, (*panels.shape[:-1], b.shape[-1])))
        return wide.astype(np.float32).repeat(block or depth, -2)[..., :depth, :]

    right = split_codes(side_by_side(b), codes) if codes else side_by_side(b)
    if rounds:
        right = right[..., :depth, :] * spread(parameters[0])
    elif block is not None:
        row_scales, _, scales, zeros = Parameters.of(parameters, row_block)
        right = right.astype(np.float32) - (np.float32(zero) if zeros is None else spread(zeros))
        if scales is not None:
            right *= spread(scales.view(np.float16) if scales.itemsize == 2 else scales)
        if row_block and row_scales is not None:
            left = left * row_scales.repeat(row_block, -1).reshape(left.shape)
    elif codes is DType.bf16:
        left, right = (each.view(codes.numpy).astype(np.float32) for each in (left, right))
    product = matmul(left, right)[..., :columns]
    return product.reshape(*product.shape[:batch], *outer, columns)


def _combined(matrix: tuple[tuple[float, ...], ...], x: Array, axis: int) -> Array:
    """`matrix` times `x` along `axis`, term by term."""
    x = np.moveaxis(x, axis, 0)
    result = np.zeros((len(matrix), *x.shape[1:]), x.dtype)
    for total, factors in zip(result, matrix, strict=True):
        for factor, term in zip(factors, x, strict=True):
            if factor:
                total += term * np.float32(factor)
    return np.moveaxis(result, 0, axis)


def transform(
    x: Array, *direct: Array, matrix: tuple[tuple[float, ...], ...], image: Ints
) -> Array:
    rank = (x.ndim - 2) // 3
    source, x = x, np.empty((*x.shape[: -1 - rank], *[len(matrix)] * rank, x.shape[-1]), x.dtype)
    step = max(_TERMS_AT_ONCE // len(matrix), 1)
    for start in range(0, x.shape[-1], step):
        part = source[..., start : start + step]
        for axis in range(-1 - rank, -1):
            part = _combined(matrix, part, axis)
        x[..., start : start + step] = part
    if not image:
        return x
    order = [axis for i in range(rank) for axis in (1 + 2 * i, 1 + 2 * rank + i, 2 + 2 * i)]
    sizes = [x.shape[1 + 2 * i] * len(matrix) * x.shape[2 + 2 * i] for i in range(rank)]
    x = x.transpose(0, *order, -1).reshape(len(x), *sizes, x.shape[-1])
    return x[(slice(None), *map(slice, image))]
