"""Pools over windows and over whole images, and MaxUnpool."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from onnxkiln.ir import DType, element_count
from onnxkiln.ops.elementwise import power
from onnxkiln.ops.registry import Node, op
from onnxkiln.ops.support.arguments import (
    checked_shape,
    require_length,
    require_positive,
    require_rank,
    with_shape,
)
from onnxkiln.ops.support.windows import Window, plan_windows, slide
from onnxkiln.prims import Tensor, scatter, where
from onnxkiln.prims.scalar import reduction_identity
from onnxkiln.symbolic import Size, less, less_equal

Ints = Sequence[int] | None
_LEAST_OVERLAP = 5  # of windows on one pixel, for a pass along each axis to pay


def _plan(x: Tensor, kernel_shape: Sequence[int], **attributes: Any) -> list[Window]:
    require_rank("the input", x, 3, or_more=True)
    windows = plan_windows(x.shape[2:], kernel_shape, **attributes)
    for axis, window in enumerate(windows, 2):
        # A window that is only a little too large gives an empty result, as in ONNX Runtime.
        fits = less_equal(window.span, window.padded_length + 2 * window.stride - 1)
        message = f"the window spans {{}}, but dimension {axis} of the padded input is only {{}}"
        x.graph.require(fits, message, window.span, window.padded_length, culprits=[(x, axis)])
    return windows


def _taps(windows: Sequence[Window]) -> range:
    return range(-len(windows), 0)


@op("MaxPool")
def max_pool(
    x: Tensor,
    *,
    kernel_shape: Sequence[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Ints = None,
    pads: Ints = None,
    storage_order: int = 0,
    strides: Ints = None,
    node: Node,
) -> list[Tensor]:
    geometry = {"auto_pad": auto_pad, "pads": pads, "strides": strides, "dilations": dilations}
    windows = _plan(x, kernel_shape, ceil_mode=ceil_mode, **geometry)
    x = x.widened()
    least = reduction_identity("max", x.dtype)
    if len(node.outputs) < 2 and all(less(w.size, _LEAST_OVERLAP * w.stride) == 0 for w in windows):
        for axis, window in enumerate(windows, 2):  # one by one, which compares far fewer pairs
            x = x.pad_axis(axis, window.before, window.after + window.overhang, least)
            x = x.window(axis, window.size, window.stride, window.dilation)
            x = x.slice(axis, 0, window.count).max(-1)
        return [x]
    values = slide(x, windows, least)
    best = values.max(_taps(windows), keepdims=True)
    pooled = best.reshape(values.shape[: x.rank])
    if len(node.outputs) < 2:
        return [pooled]
    graph, space = x.graph, x.shape[2:]
    pixels = element_count(space)
    places = slide(graph.iota(pixels).reshape(space), windows, pixels)
    first = where(values.eq(best) | values.ne(values), places, pixels).min(_taps(windows))
    if storage_order:
        first = _column_major(first, space)
    planes = graph.iota(x.shape[0] * x.shape[1]).reshape([*x.shape[:2], *[1] * len(space)])
    return [pooled, planes * pixels + first]


def _column_major(place: Tensor, space: Sequence[Size]) -> Tensor:
    result = place.graph.constant(0, DType.i64)
    for size in reversed(space):
        result, place = result * size + (place - place / size * size), place / size
    return result


@op("AveragePool")
def average_pool(
    x: Tensor,
    *,
    kernel_shape: Sequence[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
) -> Tensor:
    geometry = {"auto_pad": auto_pad, "pads": pads, "strides": strides, "dilations": dilations}
    windows = _plan(x, kernel_shape, ceil_mode=ceil_mode, **geometry)
    total = slide(x, windows).sum(_taps(windows))
    divisor = x.graph.constant(1, total.dtype)
    for axis, window in enumerate(windows, 2):
        counts = _counted_taps(divisor, window, bool(count_include_pad))
        divisor = divisor * counts.reshape([counts.size, *[1] * (x.rank - axis - 1)])
    return total / divisor


def _counted_taps(like: Tensor, window: Window, include_padding: bool) -> Tensor:
    """How many taps count at each place of the window. What overhangs the padding never does."""
    graph = like.graph
    if not window.overhang and (include_padding or (window.before, window.after) == (0, 0)):
        return graph.constant(window.size, like.dtype)
    counted = graph.full([window.length], 1, like.dtype)
    counted = counted.pad([window.before], [window.after], int(include_padding))
    taps = counted.pad([0], [window.overhang]).window(
        0, window.size, window.stride, window.dilation
    )
    return taps.slice(0, 0, window.count).sum(1)


def lp_norm(x: Tensor, p: float, total: Callable[[Tensor], Tensor]) -> Tensor:
    if not p > 0:
        require_positive("p", math.floor(p))
    exponent = x.graph.constant(p, DType.f64)
    return power(total(power(abs(x), exponent)), 1 / exponent)


@op("LpPool")
def lp_pool(
    x: Tensor,
    *,
    auto_pad: str,
    p: float,
    kernel_shape: Sequence[int] = (),
    ceil_mode: int = 0,
    dilations: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
) -> Tensor:
    geometry = {"auto_pad": auto_pad, "pads": pads, "strides": strides, "dilations": dilations}
    windows = _plan(x, kernel_shape, ceil_mode=ceil_mode, **geometry)
    return lp_norm(x, p, lambda powers: slide(powers, windows).sum(_taps(windows)))


def _space(x: Tensor) -> range:
    require_rank("the input", x, 2, or_more=True)
    return range(2, x.rank)


@op("GlobalAveragePool")
def global_average_pool(x: Tensor) -> Tensor:
    return x.mean(_space(x), keepdims=True)


@op("GlobalMaxPool")
def global_max_pool(x: Tensor) -> Tensor:
    return x.max(_space(x), keepdims=True)


@op("GlobalLpPool")
def global_lp_pool(x: Tensor, *, p: float) -> Tensor:
    return lp_norm(x, p, lambda powers: powers.sum(_space(x), keepdims=True))


@op("MaxUnpool")
def max_unpool(
    x: Tensor,
    indices: Tensor,
    output_shape: Tensor | None = None,
    *,
    kernel_shape: Sequence[int],
    pads: Ints = None,
    strides: Ints = None,
) -> Tensor:
    graph = x.graph
    require_rank("the input", x, 3, or_more=True)
    windows = plan_windows(x.shape[2:], kernel_shape, pads=pads, strides=strides)
    space = [(w.length - 1) * w.stride + w.span - w.before - w.after for w in windows]
    wanted = [*x.shape[:2], *space] if output_shape is None else output_shape.dims()
    require_length("output_shape", wanted, x.rank)
    shape = checked_shape(graph, wanted, "a size of the output")
    count = element_count(shape)
    indices = with_shape("the indices", indices, x.shape)
    message = "an index is out of range for an output of {} elements"
    graph.require((indices >= 0) & (indices < count), message, count, code="invalid-value")
    return scatter(graph.full([count], 0, x.dtype), [indices], x).reshape(shape)
