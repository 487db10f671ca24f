"""Builds the two forms of a product: register tiles over packed panels, or a plain reduction.

The packing is the same for every CPU, so a library holds each weight once. A panel is one cache
line of sums wide, and a tile covers a part of one or several side by side.
"""

from __future__ import annotations

from collections.abc import Sequence

from onnxkiln.ir import DType
from onnxkiln.prims import Tensor, clip, gather, kiln
from onnxkiln.prims.index_maps import depth_strides
from onnxkiln.symbolic import Size, ceil_div
from onnxkiln.target import CACHE_LINE

BYTE_RUN = 4  # neighbours along the depth that a dot product of bytes takes at once
_LEAST_PANEL_BYTES = 16  # the shortest vector


def sum_of_products(a: Tensor, b: Tensor, axes: Sequence[int]) -> Tensor:
    if a.dtype is not b.dtype:
        a, b = a.cast(DType.i32), b.cast(DType.i32)
    return (a * b).sum(axes)


def contract(a: Tensor, b: Tensor, batch: int) -> Tensor:
    """[*B, *M, *K] by [*B, *K, N]. Packing a constant `b` folds away."""
    depth_axes, columns = b.rank - batch - 1, b.shape[-1]
    rows = a.rank - batch - depth_axes
    if a.dtype is b.dtype and a.dtype.itemsize < 4:
        return contract(a.cast(DType.i32), b.cast(DType.i32), batch).cast(a.dtype)
    run = 1 if a.dtype is b.dtype else BYTE_RUN
    a = _padded(a, -1, ceil_div(a.shape[-1], run) * run)
    if depth_strides(a.value, depth_axes) is None:
        a = _stored(a)
    panels = _pack(b, batch, run)
    return a.graph.emit(kiln.CONTRACT, [a, panels], batch=batch, rows=rows, columns=columns)


def gather_columns(matrix: Tensor, index: Tensor) -> Tensor:
    """[*index, K]: columns of a [K, N] matrix, read from the panels that a product would use."""
    run = BYTE_RUN if matrix.dtype.itemsize == 1 else 1
    panels, (depth, columns) = _pack(matrix, 0, run), matrix.shape
    _, runs, width, _ = panels.shape
    column = clip(index.cast(DType.i64), 0, columns - 1).unsqueeze(-1).unsqueeze(-1)
    panel, iota = column / width, matrix.graph.iota
    # Every axis is indexed, as a transpose of the panels would fold into a second copy.
    picked = gather(panels, [panel, iota(runs, 0, 2), column - panel * width, iota(run)])
    return picked.merge_axes(-2).slice(-1, 0, depth)


def _pack(b: Tensor, batch: int, run: int) -> Tensor:
    """[*B, *K, N] as [*B, panels, *K, width, run]."""
    columns, sum_bytes = b.shape[-1], b.dtype.itemsize * run
    width = CACHE_LINE // sum_bytes
    if isinstance(columns, int):
        while columns <= width // 2 and width * sum_bytes > _LEAST_PANEL_BYTES:
            width //= 2
        panels = ceil_div(columns, width)
    else:
        panels = 2 * ceil_div(columns, 2 * width)  # so that a tile can take them in pairs
    runs = ceil_div(b.shape[-2], run)
    b = _padded(_padded(b, -2, runs * run), -1, panels * width)
    b = b.reshape_unchecked([*b.shape[:-2], runs, run, panels, width])
    last = b.rank - 1
    return _stored(b.transpose([*range(batch), last - 1, *range(batch, last - 2), last, last - 2]))


def _stored(x: Tensor) -> Tensor:
    return x.graph.emit(kiln.COPY, [x])


def _padded(x: Tensor, axis: int, size: Size) -> Tensor:
    """Pads beneath a transpose, where the kernel that computes `x` can do it."""
    axis = x.axis(axis)
    if transpose := x.made_by(kiln.TRANSPOSE):
        perm = transpose.attrs["perm"]
        return _padded(x.operand(0), perm[axis], size).transpose(perm)
    return x.pad_axis(axis, 0, size - x.shape[axis])
