"""Reading images at fractional coordinates: GridSample, AffineGrid and DeformConv."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from onnxkiln.diagnostics import ModelError
from onnxkiln.ir import DType, element_count
from onnxkiln.ops.convolution import Ints, by_channel, check_weights
from onnxkiln.ops.registry import op
from onnxkiln.ops.support.arguments import (
    checked_shape,
    divided,
    require_choice,
    require_positive,
    require_rank,
    with_shape,
)
from onnxkiln.ops.support.windows import plan_windows
from onnxkiln.prims import (
    Tensor,
    apply,
    clip,
    floor,
    gather,
    matmul,
    maximum,
    minimum,
    rint,
    where,
)
from onnxkiln.symbolic import MAX_SIZE, Size


def linear_weight(distance: Tensor) -> Tensor:
    return maximum(1 - distance, 0)


def cubic_weight(distance: Tensor, a: float = -0.75) -> Tensor:
    """Keys' cubic convolution kernel."""
    near = ((a + 2) * distance - (a + 3)) * distance * distance + 1
    far = a * (distance - 1) * (distance - 2) * (distance - 2)
    return where(distance < 1, near, where(distance < 2, far, 0))


def in_type_of(x: Tensor, interpolated: Tensor) -> Tensor:
    """Rounds and saturates where `x` holds integers."""
    if not (x.dtype.is_integer and interpolated.dtype.is_float):
        return interpolated
    limits = np.iinfo(x.dtype.numpy)
    greatest = limits.max if limits.bits < 64 else float(np.nextafter(float(limits.max), 0))
    return clip(rint(interpolated), limits.min, greatest).cast(x.dtype)


def _within_image(place: Tensor, size: Size, padding: str, corners: bool) -> Tensor:
    if padding == "reflection":
        margin = 0 if corners else 0.5
        period = place.graph.from_dim(2 * size - 2 * corners, place.dtype)
        turned = where(period > 0, apply("rem", abs(place + margin), period), 0)
        place = minimum(turned, period - turned) - margin
    return place if padding == "zeros" else clip(place, 0, size - 1)


def weighted_neighbours(
    images: Tensor,
    chosen: Tensor,
    places: Sequence[Tensor],
    mode: str = "linear",
    padding: str = "zeros",
    corners: bool = False,
) -> Tensor:
    """The terms whose sum over the leading axes, one for each of `places`, interpolates.

    `images` is [N, C, *space]. `chosen` picks an image and `places` a point in it; all of them
    have one rank and broadcast. The result is [*neighbours, *their shape, C].
    """
    graph, rank = images.graph, len(places) + chosen.rank
    weight, inside = graph.constant(1, places[0].dtype), graph.constant(True)
    indices = [chosen]
    for axis, (place, size) in enumerate(zip(places, images.shape[2:], strict=True)):
        if mode == "nearest":
            taps = rint(_within_image(place, size, padding, corners)).with_rank(rank)
        else:
            reach = 1 if mode == "linear" else 2
            taps = floor(place) + (graph.iota(2 * reach, axis, rank) + 1 - reach).cast(place.dtype)
            kernel = linear_weight if mode == "linear" else cubic_weight
            weight = weight * kernel(abs(taps - place))
            taps = _within_image(taps, size, padding, corners)
        if padding == "zeros":
            inside = inside & (taps >= 0) & (taps < size)
        indices.append(clip(taps, 0, MAX_SIZE).cast(DType.i64))
    values = gather(images.moveaxis(1, -1), indices).widened()
    if mode != "nearest":
        values = values * weight.unsqueeze(-1).cast(values.dtype)
    return (
        where(inside.unsqueeze(-1), values, values.dtype.numpy.type(0))
        if padding == "zeros"
        else values
    )


@op("GridSample")
def grid_sample(
    x: Tensor, grid: Tensor, *, align_corners: int, mode: str, padding_mode: str
) -> Tensor:
    mode = {"bilinear": "linear", "bicubic": "cubic"}.get(mode, mode)
    require_choice("mode", mode, ("nearest", "linear", "cubic"))
    require_choice("padding_mode", padding_mode, ("zeros", "border", "reflection"))
    require_rank("the input", x, 3, or_more=True)
    require_rank("the grid", grid, x.rank)
    rank = x.rank - 2
    grid = with_shape("the grid", grid, [x.shape[0], *grid.shape[1:-1], rank])
    places = []
    for axis, size in enumerate(x.shape[2:]):
        unit = grid[..., rank - 1 - axis] + 1
        places.append(unit / 2 * (size - 1) if align_corners else (unit * size - 1) / 2)
    images = x if x.dtype.is_float or mode == "nearest" else x.cast(DType.f64)
    batch = x.graph.iota(x.shape[0], 0, rank + 1)
    terms = weighted_neighbours(images, batch, places, mode, padding_mode, bool(align_corners))
    y = terms.reshape(terms.shape[rank:]) if mode == "nearest" else terms.sum(range(rank))
    return in_type_of(x, y.moveaxis(-1, 1))


@op("AffineGrid")
def affine_grid(theta: Tensor, size: Tensor, *, align_corners: int) -> Tensor:
    graph, shape = theta.graph, checked_shape(theta.graph, size.dims(), "a size")
    if len(shape) not in (4, 5):
        raise ModelError("shape-mismatch", f"size needs 4 or 5 values, but has {len(shape)}")
    rank = len(shape) - 2
    theta = with_shape("theta", theta, [theta.shape[0] if theta.rank else 1, rank, rank + 1])
    theta = theta.widened().split_axis(0, theta.shape[0], *[1] * rank)
    grid = theta[..., rank]
    for axis, length in enumerate(shape[2:]):
        steps = graph.iota(length, 1 + axis, rank + 2).cast(theta.dtype)
        if align_corners:
            place = 2 * steps / maximum(graph.from_dim(length - 1, theta.dtype), 1) - 1
        else:
            place = (2 * steps + 1) / length - 1
        grid = grid + theta[..., rank - 1 - axis] * place
    return grid


@op("DeformConv")
def deformable_convolution(
    x: Tensor,
    w: Tensor,
    offset: Tensor,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    *,
    group: int,
    offset_group: int,
    dilations: Ints = None,
    kernel_shape: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
) -> Tensor:
    check_weights(x, w, group, kernel_shape)
    require_positive("offset_group", offset_group)
    graph, batch, kernel, rank = x.graph, x.shape[0], w.shape[2:], x.rank - 2
    x = with_shape("the input", x, [batch, w.shape[1] * group, *x.shape[2:]])
    windows = plan_windows(x.shape[2:], kernel, pads=pads, strides=strides, dilations=dilations)
    space, taps = [window.count for window in windows], element_count(kernel)
    points = [batch * offset_group, *kernel, *space]
    offset = with_shape("the offsets", offset, [batch, offset_group * taps * rank, *space])
    offset = offset.reshape([*points[: 1 + rank], rank, *space]).moveaxis(1 + rank, 0).widened()
    places = []
    for i, window in enumerate(windows):
        start = graph.iota(window.count, 1 + rank + i, len(points)) * window.stride - window.before
        regular = start + graph.iota(window.size, 1 + i, len(points)) * window.dilation
        places.append(regular.cast(offset.dtype) + offset[i])
    images = x.split_axis(1, offset_group, divided(x, 1, offset_group)).merge_axes(0)
    chosen = graph.iota(points[0], 0, len(points))
    samples = weighted_neighbours(images, chosen, places).sum(range(rank)).moveaxis(-1, 1)
    if mask is not None:
        mask = with_shape("the mask", mask, [batch, offset_group * taps, *space])
        samples = samples * mask.reshape(points).unsqueeze(1)
    columns = samples.reshape([batch, group, w.shape[1] * taps, element_count(space)])
    filters = w.reshape([group, divided(w, 0, group), w.shape[1] * taps])
    y = matmul(filters, columns).reshape([batch, w.shape[0], *space])
    return y if bias is None else y + by_channel("the bias", bias, y)
