"""Conv, ConvTranspose and Col2Im."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from onnxkiln.diagnostics import ModelError
from onnxkiln.ir import element_count
from onnxkiln.ops.phases import convolve_by_phases
from onnxkiln.ops.registry import op
from onnxkiln.ops.support.arguments import (
    checked_shape,
    require_length,
    require_positive,
    require_rank,
    with_shape,
)
from onnxkiln.ops.support.windows import Window, pad_for, plan_windows, share_padding, slide
from onnxkiln.prims import Operand, Tensor, conv, same_size, scatter
from onnxkiln.symbolic import equal, less_equal, size_max

Ints = Sequence[int] | None


def check_weights(x: Tensor, w: Tensor, group: int, kernel_shape: Ints) -> None:
    require_rank("the input", x, 3, or_more=True)
    if w.rank != x.rank:
        raise ModelError("shape-mismatch", f"the input {x} and the weights {w} differ in rank")
    require_positive("group", group)
    if kernel_shape:
        require_length("kernel_shape", kernel_shape, x.rank - 2)
        with_shape("the weights", w, [*w.shape[:2], *kernel_shape])


def by_channel(name: str, values: Tensor, x: Tensor) -> Tensor:
    """A vector with an element for each channel of `x`, shaped to broadcast against it."""
    return with_shape(name, values, [x.shape[1]], (x, 1)).reshape([x.shape[1], *[1] * (x.rank - 2)])


def convolve(
    x: Tensor, w: Tensor, windows: Sequence[Window], group: int, fill: Operand = 0
) -> Tensor:
    for axis, window in enumerate(windows, 2):
        message = f"the kernel spans {{}}, but dimension {axis} of the padded input is only {{}}"
        sizes = window.span, window.padded_length
        x.graph.require(less_equal(*sizes), message, *sizes, culprits=[(x, axis), (w, axis)])
    strides, dilations = [each.stride for each in windows], [each.dilation for each in windows]
    return conv(pad_for(x, windows, fill), w, strides, dilations, group)


@op("Conv")
def convolution(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints = None,
    group: int = 1,
    kernel_shape: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
) -> Tensor:
    check_weights(x, w, group, kernel_shape)
    windows = plan_windows(
        x.shape[2:], w.shape[2:], auto_pad=auto_pad, pads=pads, strides=strides, dilations=dilations
    )
    y = convolve(x, w, windows, group)
    return y if bias is None else y + by_channel("the bias", bias, y)


@op("ConvTranspose")
def transposed_convolution(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: str,
    group: int,
    dilations: Ints = None,
    kernel_shape: Ints = None,
    output_padding: Ints = None,
    output_shape: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
) -> Tensor:
    check_weights(x, w, group, kernel_shape)
    channels = same_size(x, 1, w, 0, "the input has {} channels, but the weights expect {}")
    message = "{} channels cannot be divided into {} groups"
    x.graph.require(equal(channels % group, 0), message, channels, group, culprits=[(w, 0)])
    rank = x.rank - 2
    extra = output_padding or [0] * rank
    require_length("output_padding", extra, rank)
    if output_shape and len(output_shape) != x.rank:  # some exporters include batch and channels
        require_length("output_shape", output_shape, rank)
    if any(amount < 0 for amount in extra):
        raise ModelError("invalid-attribute", "output_padding cannot be negative")
    given = plan_windows(
        x.shape[2:], w.shape[2:], auto_pad=auto_pad, pads=pads, strides=strides, dilations=dilations
    )
    windows = []
    for i, window in enumerate(given):
        full = (window.length - 1) * window.stride + window.span + extra[i]
        before, length = window.before, full - window.before - window.after
        if output_shape or auto_pad.startswith("SAME"):
            length = output_shape[i - rank] if output_shape else window.length * window.stride
            before, _ = share_padding(size_max(full - length, 0), auto_pad)
        length = x.graph.as_size(length, "a size of the output")
        windows.append(replace(window, length=length, before=before))
    y = convolve_by_phases(x, w, windows, group)
    return y if bias is None else y + by_channel("the bias", bias, y)


@op("Col2Im")
def columns_to_image(
    x: Tensor,
    image_shape: Tensor,
    block_shape: Tensor,
    *,
    dilations: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
) -> Tensor:
    graph = x.graph
    require_rank("the input", x, 3)
    space = checked_shape(graph, image_shape.dims(), "a size of the image")
    block = checked_shape(graph, block_shape.dims(), "a size of the block")
    windows = plan_windows(space, block, pads=pads, strides=strides, dilations=dilations)
    taps, places = element_count(block), element_count(window.count for window in windows)
    graph.require(less_equal(1, taps), "the block cannot be empty", code="invalid-value")
    columns = with_shape("the input", x, [*x.shape[:2], places])
    columns = columns.split_axis(1, x.shape[1] // taps, taps).transpose([3, 2, 0, 1])
    pixels = element_count(space)
    targets = slide(graph.iota(pixels).reshape(space), windows, -1)
    image = graph.full([pixels, *columns.shape[2:]], 0, x.dtype)
    image = scatter(image, [targets.reshape_unchecked([places, taps])], columns, "add")
    return image.moveaxis(0, 2).split_axis(2, *space)
