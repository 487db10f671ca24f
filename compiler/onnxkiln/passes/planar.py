"""Convolutions of few channels that stay channels-first, with vectors along the image's lines.

Between two transposes, moving the image would take longer than multiplying it.
"""

from __future__ import annotations

from onnxkiln.ir import Op
from onnxkiln.passes.patches import beneath_pad
from onnxkiln.passes.products import stored, sum_of_products
from onnxkiln.prims import Tensor, kiln
from onnxkiln.prims.index_maps import shape_of, typical_count
from onnxkiln.symbolic import less

_MOST_CHANNELS, _MOST_DEPTH, _LEAST_WIDTH = 8, 128, 16
_COLOURS = 4


def stays_planar(op: Op, x: Tensor, *, is_last: bool) -> bool:
    """`x` is its image as laid out so far. A later convolution would want the result transposed."""
    (filters, channels, *taps), groups = shape_of(op.operands[1]), op.attrs["groups"]
    # Picking out every other pixel pays only if several filters share that work.
    most_stride = 1 if groups > _COLOURS and filters == groups else 2
    is_planar = x.dtype.is_float and not beneath_pad(x).made_by(kiln.TRANSPOSE)
    if not is_planar or op.attrs["strides"][-1] > most_stride:
        return False
    count, each, width = (typical_count([n]) for n in (filters, channels, shape_of(op.result)[-1]))
    is_small = count <= _MOST_CHANNELS * groups or each * typical_count(taps) <= _MOST_DEPTH
    is_narrow = each <= _MOST_CHANNELS and is_small and width >= _LEAST_WIDTH
    return is_narrow and (is_last or count <= _COLOURS)


def planar_conv(op: Op, x: Tensor, w: Tensor) -> Tensor:
    (filters, channels, *taps), groups, count = w.shape, op.attrs["groups"], x.rank - 2
    *windows, along_line = zip(taps, op.attrs["strides"], op.attrs["dilations"], strict=True)
    patches = x.reshape_unchecked([x.shape[0], groups, 1, channels, *x.shape[2:]])
    patches = patches.window(3 + count, *along_line)
    if op.attrs["strides"][-1] > 1 and less(_MOST_CHANNELS, filters // groups) == 1:
        patches = stored(patches.moveaxis(-1, -2)).moveaxis(-2, -1)  # for many filters to read
    for axis, window in enumerate(windows):
        patches = patches.window(4 + axis, *window)
    patches = patches.moveaxis(4 + count, -1)
    kernel = w.reshape_unchecked([1, groups, filters // groups, channels, *[1] * count, *taps])
    sums = sum_of_products(patches, kernel, [3, *range(-count, 0)])
    return sums.reshape_unchecked(shape_of(op.result))
