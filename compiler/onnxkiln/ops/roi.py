"""Pooling over regions of interest."""

from __future__ import annotations

import math
from collections.abc import Sequence

from onnxkiln.ir import DType
from onnxkiln.ops.registry import op
from onnxkiln.ops.sampling import weighted_neighbours
from onnxkiln.ops.support.arguments import (
    require_choice,
    require_length,
    require_positive,
    require_rank,
    with_shape,
)
from onnxkiln.prims import Tensor, ceil, clip, floor, gather, maximum, where
from onnxkiln.symbolic import MAX_SIZE, Size


def _checked_regions(x: Tensor, rois: Tensor, columns: int) -> Tensor:
    require_rank("the input", x, 4)
    require_rank("rois", rois, 2)
    return with_shape("rois", rois, [rois.shape[0], columns]).widened()


def _image_numbers(x: Tensor, numbers: Tensor) -> Tensor:
    message = "a region names an image outside the batch of {}"
    valid = (numbers >= 0) & (numbers < x.shape[0])
    x.graph.require(valid, message, x.shape[0], code="invalid-value")
    return numbers.cast(DType.i64)


@op("RoiAlign")
def roi_align(
    x: Tensor,
    rois: Tensor,
    batch_indices: Tensor,
    *,
    mode: str,
    output_height: int,
    output_width: int,
    sampling_ratio: int,
    spatial_scale: float,
    coordinate_transformation_mode: str = "output_half_pixel",
) -> Tensor:
    """Points have the axes [samples down, samples across, regions, bins down, bins across]. All
    regions get as many samples as the one that needs most, and their surplus is masked."""
    shifts = {"half_pixel": 0.5, "output_half_pixel": 0.0}
    require_choice("coordinate_transformation_mode", coordinate_transformation_mode, shifts)
    require_choice("mode", mode, ("avg", "max"))
    require_positive("the output size", output_height, output_width)
    graph, shift, rois = (
        x.graph,
        shifts[coordinate_transformation_mode],
        _checked_regions(x, rois, 4),
    )
    regions = (1, 1, rois.shape[0], 1, 1)
    images = _image_numbers(x, with_shape("batch_indices", batch_indices, rois.shape[:1]))
    corners = rois * spatial_scale - shift
    places, count = [], graph.constant(1, rois.dtype)
    taken = inside = graph.constant(True)
    for axis, bins in enumerate((output_height, output_width)):
        start, end = (corners[:, column - axis].reshape(regions) for column in (1, 3))
        step = (end - start if shift else maximum(end - start, 1)) / bins
        most: Size = sampling_ratio
        samples = graph.constant(sampling_ratio, rois.dtype)
        if sampling_ratio <= 0:
            samples = where(step > 0, ceil(step), 0)
            most = graph.as_size(graph.to_dim(clip(samples.max(), 1, 2 * MAX_SIZE)), "a region")
        sample = graph.iota(most, axis, 5).cast(rois.dtype)
        edge = start + graph.iota(bins, 3 + axis, 5).cast(rois.dtype) * step
        place = edge + (sample + 0.5) * step / maximum(samples, 1)
        taken, count = taken & (sample < samples), count * samples
        inside = inside & (place >= -1) & (place <= x.shape[2 + axis])
        places.append(clip(place, 0, x.shape[2 + axis] - 1))
    terms = weighted_neighbours(x, images.reshape(regions), places, padding="border")
    terms = where((taken & inside).unsqueeze(-1), terms, 0)
    count = count.broadcast_to(regions).reshape([rois.shape[0], 1, 1, 1])
    if mode == "avg":
        return (terms.sum(range(4)) / maximum(count, 1)).moveaxis(-1, 1)
    # The standard's tests take the greatest term, where the greatest sample might be expected.
    greatest = where(taken.unsqueeze(-1), terms, -math.inf).max(range(4))
    return where(count > 0, greatest, 0).moveaxis(-1, 1)


@op("MaxRoiPool")
def max_roi_pool(
    x: Tensor, rois: Tensor, *, pooled_shape: Sequence[int], spatial_scale: float
) -> Tensor:
    require_length("pooled_shape", pooled_shape, 2)
    require_positive("pooled_shape", *pooled_shape)
    graph, rois = x.graph, _checked_regions(x, rois, 5)
    y = gather(x.widened(), [_image_numbers(x, rois[:, 0])])
    rounded = floor(abs(rois * spatial_scale) + 0.5)
    corners = where(rois * spatial_scale < 0, -rounded, rounded)
    empty = graph.constant(False)
    for axis, bins in enumerate(pooled_shape):
        start, end = (
            corners[:, column - axis].reshape([rois.shape[0], 1, 1, 1, 1]) for column in (2, 4)
        )
        step = maximum(end - start + 1, 1) / bins
        number = graph.iota(bins, 2 + axis, 5).cast(rois.dtype)
        pixel = graph.iota(x.shape[2 + axis], 4, 5).cast(rois.dtype) - start
        covered = (pixel >= floor(number * step)) & (pixel < ceil((number + 1) * step))
        y = where(covered, y.moveaxis(2 + axis, -1).unsqueeze(2 + axis), -math.inf).max(-1)
        empty = empty | ~covered.max(-1)
    return where(empty, 0, y)
