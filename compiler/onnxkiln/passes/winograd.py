"""Winograd convolution: fewer multiplications, for transforms of the image and of the result.

A tile of `points` samples on each axis gives `points - taps + 1` outputs, from one matrix product
for each sample. A dilated axis is so many interleaved plain ones.

Each output then has a rounding error in proportion to the largest sample of its whole tile, not of
its own window. So it is used only between learned layers, and lower/transforms.py computes a pixel
directly where that error would show.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cache
from typing import cast

import numpy as np
from numpy.polynomial import polynomial

from onnxkiln.ir import Array, Op, Value, element_count
from onnxkiln.microkernels.forms import I16, Form
from onnxkiln.passes.products import contract, left_side
from onnxkiln.passes.quantization.rounding import by_rounded
from onnxkiln.passes.winograd_weights import Matrix, float_panels, rounded_panels
from onnxkiln.prims import Tensor, kiln
from onnxkiln.prims.constants import constant_of, is_finite, may_change
from onnxkiln.prims.index_maps import shape_of
from onnxkiln.prims.type_rules import Ints, window_count
from onnxkiln.symbolic import ceil_div
from onnxkiln.target import Tuning

# Where the polynomials are evaluated, besides 0 and infinity. More would cost too much accuracy.
_POINTS = {4: (1, -1), 6: (0.625, -0.625, 1.5, -1.5), 8: (1, -1, 0.5, -0.5, 2, -2)}
_MOST_POINTS = {1: 8, 2: 6}  # by the number of spatial axes
_LONGEST_STEP = 4  # a longer one makes the weights larger for little gain
# Learned filters have many values and few zeros. Masks, kernels of image processing and pruned
# filters do not, and people expect exact zeros and exact integers from them.
_LEAST_DISTINCT_VALUES, _MOST_ZEROS, _SAMPLED_WEIGHTS = 64, 0.1, 4096


def is_learned(filters: Value) -> bool:
    if may_change(filters):  # the code must serve whatever training makes of them
        return is_finite(filters)
    w = np.asarray(constant_of(filters))
    # The golden ratio spreads the samples evenly, and in step with no axis.
    spread = np.arange(_SAMPLED_WEIGHTS) * (math.sqrt(5) - 1) / 2 % 1 * w.size
    sample = w.flat[spread.astype(int)]
    return bool(
        len(set(sample.tolist())) >= _LEAST_DISTINCT_VALUES
        and np.mean(sample == 0) <= _MOST_ZEROS
        and (sample != np.rint(sample)).any()
        and is_finite(filters)
    )


def tile_sizes(conv: Op, tuning: Tuning) -> list[int]:
    """The numbers of points on an axis that are worth trying."""
    filters, channels, *taps = shape_of(conv.operands[1])
    if not all(isinstance(size, int) for size in (filters, channels, *taps)):
        return []
    is_plain = set(conv.attrs["strides"]) == {1} == {len(set(taps))}
    narrowest = min(cast(Ints, (filters // conv.attrs["groups"], channels)))
    if not is_plain or narrowest < tuning.least_winograd_channels:
        return []
    length = cast(int, taps[0])
    most = min(_MOST_POINTS.get(len(taps), 0), length + _LONGEST_STEP - 1)
    return [points for points in _POINTS if length < points <= most]


def winograd_conv(
    x: Tensor,
    w: Tensor,
    dilations: Sequence[int],
    points: int,
    form: Form,
) -> Tensor:
    """[N, *space, C] by [M, C / groups, *taps] gives [N, *space, M]."""
    graph, rank, (filters, depth, taps) = x.graph, len(dilations), cast(Ints, w.shape[:3])
    groups = (channels := cast(int, x.shape[-1])) // depth
    step = points - taps + 1
    of_image, of_filter, of_product = _matrices(points, taps)
    sizes = tuple(window_count(n, taps, 1, d) for n, d in zip(x.shape[1:], dilations, strict=False))
    lengths = [
        ceil_div(n, step * d) * step + taps - 1 for n, d in zip(sizes, dilations, strict=True)
    ]
    missing = [n * d - have for n, d, have in zip(lengths, dilations, x.shape[1:], strict=False)]
    x = x.pad([0] * x.rank, [0, *missing, 0])
    patches = x
    for axis, dilation in enumerate(dilations, 1):
        patches = patches.window(axis, taps, 1, dilation)
    interleaved = [size for pair in zip(lengths, dilations, strict=True) for size in pair]
    x = x.reshape_unchecked([x.shape[0], *interleaved, channels])
    for axis in range(rank):
        x = x.window(1 + 2 * axis, points, step)
    tiles = x.moveaxis(1 + 2 * rank, -1)
    grid = tiles.shape[: 1 + 2 * rank]
    samples = graph.emit(kiln.TRANSFORM, [tiles], matrix=of_image, image=())
    samples = samples.reshape_unchecked([element_count(grid), points**rank * groups, depth])

    with graph.folder.unlimited():
        filter = w.transpose([*range(2, w.rank), 1, 0]).split_axis(-1, groups, filters // groups)
    samples = samples.transpose([1, 0, 2])
    if form is I16:
        filter, codes = rounded_panels(filter, of_filter)
        products = by_rounded(samples, codes, form, 1, filters // groups)
    else:
        filter, panels = float_panels(filter, of_filter)
        products = contract(form, [left_side(samples, depth, 1), panels], 1, filters // groups)
    products = graph.emit(kiln.COPY, [products.transpose([1, 0, 2])])
    products = products.reshape_unchecked([*grid, *[points] * rank, filters])
    direct = patches.moveaxis(1 + rank, -1), filter.merge_axes(-2)
    return graph.emit(kiln.TRANSFORM, [products, *direct], matrix=of_product, image=sizes)


@cache
def _matrices(count: int, taps: int) -> tuple[Matrix, ...]:
    """The transforms of the image, the filter and the product: Toom-Cook's, transposed."""
    points = np.array([0, *_POINTS[count]], float)

    def evaluation(terms: int) -> Array:
        return np.vstack([np.vander(points, terms, increasing=True), np.eye(terms)[-1]])

    of_image, of_filter = np.zeros((count, count)), evaluation(taps)
    of_image[-1] = polynomial.polyfromroots(points)
    for row, point in enumerate(points):
        others = np.delete(points, row)
        of_image[row, :-1] = polynomial.polyfromroots(others)
        of_filter[row] /= np.prod(point - others)
    of_product = evaluation(count - taps + 1).T
    return tuple(tuple(map(tuple, each.tolist())) for each in (of_image, of_filter, of_product))
