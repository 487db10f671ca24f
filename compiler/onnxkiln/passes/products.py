"""Builds the two forms of a product: register tiles over packed panels, or a plain reduction.

The packing is the same for every CPU, so a library holds each weight once. A panel is one cache
line of sums wide, and a tile covers a part of one or several side by side.
"""

from __future__ import annotations

from collections.abc import Sequence

from onnxkiln.ir import DType, element_count
from onnxkiln.prims import Tensor, clip, gather, kiln
from onnxkiln.prims.index_maps import depth_strides
from onnxkiln.symbolic import Size, ceil_div, less
from onnxkiln.target import CACHE_LINE

BYTE_RUN = 4  # neighbours along the depth that a dot product of bytes takes at once
_LEAST_PANEL_BYTES = 16  # the shortest vector
_EXACT_FLOAT_TERMS = 2**24 // (255 * 128)


def sum_of_products(a: Tensor, b: Tensor, axes: Sequence[int]) -> Tensor:
    if a.dtype is b.dtype:
        return (a * b).sum(axes)
    # Floats multiply and add in one instruction, and hold a short sum of bytes exactly.
    is_short = less(_EXACT_FLOAT_TERMS, element_count(b.shape[axis] for axis in axes)) == 0
    dtype = DType.f32 if is_short else DType.i32
    return (a.cast(dtype) * b.cast(dtype)).sum(axes).cast(DType.i32)


def contract(a: Tensor, b: Tensor, batch: int) -> Tensor:
    """[*B, *M, *K] by [*B, *K, N]. Packing a constant `b` folds away."""
    depth_axes, columns = b.rank - batch - 1, b.shape[-1]
    rows = a.rank - batch - depth_axes
    if a.dtype is b.dtype and a.dtype.itemsize < 4:
        return contract(a.cast(DType.i32), b.cast(DType.i32), batch).cast(a.dtype)
    run = 1 if a.dtype is b.dtype else BYTE_RUN
    a = left_side(a, ceil_div(a.shape[-1], run) * run, depth_axes)
    panels = pack(b, batch, run, panel_width(columns, b.dtype.itemsize * run))
    return a.graph.emit(kiln.CONTRACT, [a, panels], batch=batch, rows=rows, columns=columns)


def left_side(a: Tensor, length: Size, depth_axes: int) -> Tensor:
    """With its last axis padded to `length`, and in a form that a tile can read in place."""
    a = _padded(a, -1, length)
    return _stored(a) if depth_strides(a.value, depth_axes) is None else a


def gather_columns(matrix: Tensor, index: Tensor) -> Tensor:
    """[*index, K]: columns of a [K, N] matrix, read from the panels that a product would use."""
    run, (depth, columns) = BYTE_RUN if matrix.dtype.itemsize == 1 else 1, matrix.shape
    panels = pack(matrix, 0, run, panel_width(columns, matrix.dtype.itemsize * run))
    _, runs, width, _ = panels.shape
    column = clip(index.cast(DType.i64), 0, columns - 1).unsqueeze(-1).unsqueeze(-1)
    panel, iota = column / width, matrix.graph.iota
    # Every axis is indexed, as a transpose of the panels would fold into a second copy.
    picked = gather(panels, [panel, iota(runs, 0, 2), column - panel * width, iota(run)])
    return picked.merge_axes(-2).slice(-1, 0, depth)


def panel_width(columns: Size, sum_bytes: int) -> int:
    width = CACHE_LINE // sum_bytes
    while less(width // 2, columns) == 0 and width * sum_bytes > _LEAST_PANEL_BYTES:
        width //= 2
    return width


def pack(b: Tensor, batch: int, run: int, width: int) -> Tensor:
    """[*B, *K, N] as [*B, panels, *K, width, run]."""
    columns, runs = b.shape[-1], ceil_div(b.shape[-2], run)
    # An open number of panels is even, so that a tile can take them in pairs.
    together = 1 if isinstance(columns, int) else 2
    panels = together * ceil_div(columns, together * width)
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
