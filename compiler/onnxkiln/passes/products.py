"""Builds the two forms of a product: register tiles over packed panels, or a plain reduction."""

from __future__ import annotations

from collections.abc import Sequence

from onnxkiln.ir import DType, element_count
from onnxkiln.prims import Tensor, kiln
from onnxkiln.prims.index_maps import depth_strides
from onnxkiln.symbolic import Size, ceil_div
from onnxkiln.target import Target

_BYTE_DOT_PRODUCTS = {"avxvnni", "avx512vnni"}


def sum_of_products(a: Tensor, b: Tensor, axes: Sequence[int]) -> Tensor:
    if a.dtype is not b.dtype:
        a, b = a.cast(DType.i32), b.cast(DType.i32)
    return (a * b).sum(axes)


def contract(a: Tensor, b: Tensor, batch: int, target: Target) -> Tensor:
    """[*B, *M, *K] by [*B, *K, N]. Packing a constant `b` folds away."""
    depth_axes, columns = b.rank - batch - 1, b.shape[-1]
    rows = a.rank - batch - depth_axes
    dtype, run = a.dtype, 1
    if a.dtype is not b.dtype:
        dtype, run = DType.i32, 4
        if _BYTE_DOT_PRODUCTS.isdisjoint(target.extensions):
            a, b, run = _stored(a.cast(DType.i16)), b.cast(DType.i16), 2
    elif dtype.itemsize < 4:
        return contract(a.cast(DType.i32), b.cast(DType.i32), batch, target).cast(dtype)
    runs = ceil_div(a.shape[-1], run)
    a, b = _padded(a, -1, runs * run), _padded(b, -2, runs * run)
    if depth_strides(a.value, depth_axes) is None:
        a = _stored(a)
    lanes = target.vector_bytes // dtype.itemsize
    width = lanes * _panel_vectors(
        element_count(a.shape[batch : batch + rows]), columns, lanes, target
    )
    panels = ceil_div(columns, width)
    b = _padded(b, -1, panels * width).reshape_unchecked([*b.shape[:-2], runs, run, panels, width])
    last = b.rank - 1
    b = b.transpose([*range(batch), last - 1, *range(batch, last - 2), last, last - 2])
    return a.graph.emit(kiln.CONTRACT, [a, _stored(b)], batch=batch, rows=rows, columns=columns)


def _panel_vectors(rows: Size, columns: Size, lanes: int, target: Target) -> int:
    """How many vectors wide a panel is: the fastest tile, allowing for the columns it wastes."""
    widest = 4 if target.registers >= 32 or rows in (1, 2) else 2
    if not isinstance(columns, int):
        return 2
    vectors = -(-columns // lanes)
    slowdown = {1: 1.3, 2: 1.04 if widest == 4 else 1.0, 3: 1.02, 4: 1.0}
    return min(range(widest, 0, -1), key=lambda n: -(-vectors // n) * n * slowdown[n])


def _stored(x: Tensor) -> Tensor:
    return x.graph.emit(kiln.COPY, [x])


def _padded(x: Tensor, axis: int, size: Size) -> Tensor:
    """Pads beneath a transpose, where the kernel that computes `x` can do it."""
    axis = x.axis(axis)
    if transpose := x.made_by(kiln.TRANSPOSE):
        perm = transpose.attrs["perm"]
        return _padded(x.operand(0), perm[axis], size).transpose(perm)
    return x.pad_axis(axis, 0, size - x.shape[axis])
