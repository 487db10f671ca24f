"""Pools, and convolutions of few channels, that stay channels-first, with vectors along lines.

Between two transposes, moving the image would take longer than multiplying it.
"""

from __future__ import annotations

import math

from onnxkiln.ir import Op
from onnxkiln.passes.patches import beneath_pad
from onnxkiln.passes.products import stored, sum_of_products
from onnxkiln.prims import Tensor, gather, kiln
from onnxkiln.prims.index_maps import shape_of, typical_count
from onnxkiln.prims.patterns import equal_to, made_by, named
from onnxkiln.symbolic import less

_MOST_CHANNELS, _MOST_DEPTH, _LEAST_WIDTH = 8, 128, 16
_COLOURS = 4
_PADDED = made_by(kiln.PAD, named("image"), equal_to(-math.inf)).named("padded")
_PADDED_WINDOWS = made_by(kiln.WINDOW, made_by(kiln.WINDOW, _PADDED).named("columns"))


def stays_planar(op: Op, x: Tensor, *, is_last: bool) -> bool:
    """`x` is its image as laid out so far. A later convolution would want the result transposed."""
    (filters, channels, *taps), groups = shape_of(op.operands[1]), op.attrs["groups"]
    # Picking out every other pixel pays only if several filters share that work.
    most_stride = 1 if groups > _COLOURS and filters == groups else 2
    if not _is_planar(x) or (op.attrs["strides"][-1] > most_stride and not _has_many_filters(op)):
        return False
    count, each, width = (typical_count([n]) for n in (filters, channels, shape_of(op.result)[-1]))
    is_small = count <= _MOST_CHANNELS * groups or each * typical_count(taps) <= _MOST_DEPTH
    is_narrow = each <= _MOST_CHANNELS and is_small and width >= _LEAST_WIDTH
    return is_narrow and (is_last or count <= _COLOURS)


def _is_planar(x: Tensor) -> bool:
    return x.dtype.is_float and not beneath_pad(x).made_by(kiln.TRANSPOSE)


def _has_many_filters(op: Op) -> bool:
    return less(_MOST_CHANNELS, shape_of(op.operands[1])[0] // op.attrs["groups"]) == 1


def planar_conv(op: Op, x: Tensor, w: Tensor) -> Tensor:
    (filters, channels, *taps), groups, count = w.shape, op.attrs["groups"], x.rank - 2
    *windows, along_line = zip(taps, op.attrs["strides"], op.attrs["dilations"], strict=True)
    patches = x.reshape_unchecked([x.shape[0], groups, 1, channels, *x.shape[2:]])
    patches = patches.window(3 + count, *along_line)
    if op.attrs["strides"][-1] > 1 and _has_many_filters(op):
        patches = stored(patches.moveaxis(-1, -2)).moveaxis(-2, -1)  # for many filters to read
    for axis, window in enumerate(windows):
        patches = patches.window(4 + axis, *window)
    patches = patches.moveaxis(4 + count, -1)
    kernel = w.reshape_unchecked([1, groups, filters // groups, channels, *[1] * count, *taps])
    sums = sum_of_products(patches, kernel, [3, *range(-count, 0)])
    return sums.reshape_unchecked(shape_of(op.result))


def planar_max(op: Op, windows: Tensor) -> Tensor | None:
    """Down the columns and then along the lines, which needs no padded copy of the image."""
    if (found := windows.match(_PADDED_WINDOWS)) is None or not _is_planar(image := found["image"]):
        return None
    down, along, pad = found["columns"].value.op, windows.value.op, found["padded"].value.op
    assert down and along and pad
    axis, graph = image.rank - 2, image.graph
    (*planes, top, left), (*others, bottom, right) = pad.attrs["before"], pad.attrs["after"]
    size, stride, dilation = (down.attrs[name] for name in ("size", "stride", "dilation"))
    axes = down.attrs["axis"], along.attrs["axis"], *op.attrs["axes"]
    is_pool = axes == tuple(range(axis, axis + 4)) and {*planes, *others} <= {0}
    # The gather takes the nearest line for one that is padding, so the window must hold that.
    if not is_pool or dilation != 1 or less(top + bottom, size) != 1:
        return None
    lines = graph.iota(windows.shape[axis], 0, 2) * stride + graph.iota(size) - top
    columns = gather(image, [lines], axis).max(-2).pad_axis(-1, left, right, -math.inf)
    greatest = graph.emit(kiln.WINDOW, [columns], **along.attrs).max(-1)
    return greatest.reshape_unchecked(shape_of(op.result))
