"""Operators that shorten or lengthen axes: Slice, Split, Pad and CenterCropPad."""

from __future__ import annotations

from collections.abc import Sequence

from onnxkiln.diagnostics import ModelError
from onnxkiln.ir import DType
from onnxkiln.ops.registry import Node, op
from onnxkiln.ops.support.arguments import (
    Integers,
    checked_shape,
    clamped_size,
    distinct_axes,
    integers,
    of_length,
    require_choice,
    require_length,
    scalar,
    spread,
)
from onnxkiln.prims import Graph, Operand, Tensor, apply, clip, concat, gather, minimum
from onnxkiln.symbolic import (
    MAX_SIZE,
    Size,
    ceil_div,
    equal,
    less,
    size_max,
    size_min,
    size_select,
)


@op("Slice", since=10)
def slice_axes(
    x: Tensor,
    starts: Integers,
    ends: Integers,
    axes: Integers | None = None,
    steps: Integers | None = None,
) -> Tensor:
    graph, count = x.graph, _common_length(starts, ends, axes, steps)
    if count > x.rank:
        raise ModelError("invalid-axis", f"starts has {count} values, but the input is {x}")
    first, last = of_length("starts", starts, count), of_length("ends", ends, count)
    chosen = distinct_axes(graph, of_length("axes", axes, count) or range(len(first)), x.rank)
    strides = of_length("steps", steps, count) or [1] * len(first)
    for name, values in (("ends", last), ("axes", chosen), ("steps", strides)):
        require_length(name, values, len(first))
    for step in strides:
        graph.require(1 - equal(step, 0), "a step cannot be 0", code="invalid-value")
    ranges = zip(
        spread(chosen, first, [0] * x.rank),
        spread(chosen, last, [MAX_SIZE] * x.rank),
        spread(chosen, strides, [1] * x.rank),
        strict=True,
    )
    for axis, (start, end, step) in enumerate(ranges):
        if (start, end, step) != (0, MAX_SIZE, 1):
            x = _slice_axis(x, axis, start, end, clamped_size(step))
    return x


def _common_length(starts: Integers, *others: Integers | None) -> int:
    """It is enough that one of the lists has a known length."""
    lengths = (x.size if isinstance(x, Tensor) else len(x or ()) for x in (starts, *others))
    return next((n for n in lengths if isinstance(n, int) and n), 0) or len(integers(starts))


def _slice_axis(x: Tensor, axis: int, start: Size, end: Size, step: Size) -> Tensor:
    graph, size, backward = x.graph, x.shape[axis], less(step, 0)
    first = _position(graph, start, size, lowest=0)
    last = _least(graph, _position(graph, end, size, lowest=-backward), size)
    first = size_select(backward, size_min(first, size - 1), first)
    direction = 1 - 2 * backward
    count = _at_least_zero(graph, ceil_div((last - first) * direction, step * direction))
    return x.slice(axis, first, graph.as_size(count, "the length of a slice"), step)


def _position(graph: Graph, index: Size, size: Size, *, lowest: Size) -> Size:
    """`index` counted from the front, and at least `lowest`. It may lie past the end."""
    if isinstance(index, int) and abs(index) >= MAX_SIZE:
        return size if index > 0 else lowest
    index = clamped_size(index)
    from_end = size - _least(graph, -index, size - lowest)
    return size_select(graph.simplified(less(index, 0)), from_end, index)


def _least(graph: Graph, likely: Size, other: Size) -> Size:
    return likely if graph.simplified(less(other, likely)) == 0 else size_min(likely, other)


def _at_least_zero(graph: Graph, size: Size) -> Size:
    return size if graph.simplified(less(size, 0)) == 0 else size_max(size, 0)


@op("Slice")
def slice_by_attributes(
    x: Tensor, *, starts: Sequence[int], ends: Sequence[int], axes: Sequence[int] | None = None
) -> Tensor:
    return slice_axes(x, starts, ends, axes)


@op("Split", since=13)
def split_parts(
    x: Tensor,
    lengths: Integers | None = None,
    *,
    axis: int = 0,
    num_outputs: int | None = None,
    node: Node,
) -> list[Tensor]:
    graph, axis, count = x.graph, x.axis(axis), len(node.outputs)
    size = x.shape[axis]
    if num_outputs not in (None, count):
        message = f"num_outputs is {num_outputs}, but the node has {count} outputs"
        raise ModelError("invalid-attribute", message)
    if sizes := integers(lengths):
        require_length("split", sizes, count)
    elif num_outputs is None:
        message = f"an axis of size {{}} cannot be split into {count} equal parts"
        graph.require(equal(size % count, 0), message, size, culprits=[(x, axis)])
        sizes = [size // count] * count
    else:
        part = ceil_div(size, count)
        sizes = [*[part] * (count - 1), size - part * (count - 1)]
    sizes = [graph.as_size(each, "the length of a part") for each in sizes]
    if sum(sizes) != size:
        message = "the parts add up to {}, but the axis has size {}"
        graph.require(equal(sum(sizes), size), message, sum(sizes), size, culprits=[(x, axis)])
    return [x.slice(axis, sum(sizes[:i]), length) for i, length in enumerate(sizes)]


@op("Split")
def split_by_attribute(
    x: Tensor,
    lengths: Tensor | None = None,
    *,
    axis: int = 0,
    split: Sequence[int] | None = None,
    node: Node,
) -> list[Tensor]:
    return split_parts(x, split if lengths is None else lengths, axis=axis, node=node)


def pad_or_crop(
    x: Tensor, before: Sequence[Size], after: Sequence[Size], fill: Operand = 0
) -> Tensor:
    """A negative amount crops. The amounts are small enough to be added up."""
    graph = x.graph
    sizes = [a + n + b for a, n, b in zip(before, x.shape, after, strict=True)]
    shape = checked_shape(graph, sizes, "a padded size")

    def positive_part(amount: Size) -> Size:
        return graph.as_size(_at_least_zero(graph, amount), "an amount of padding")

    x = x.pad(map(positive_part, before), map(positive_part, after), fill)
    for axis, size in enumerate(shape):
        x = x.slice(axis, positive_part(-before[axis]), size)
    return x


@op("Pad", since=11)
def pad(
    x: Tensor,
    pads: Integers,
    value: Tensor | None = None,
    axes: Tensor | None = None,
    *,
    mode: str,
) -> Tensor:
    require_choice("mode", mode, ("constant", "reflect", "edge", "wrap"))
    chosen = distinct_axes(x.graph, range(x.rank) if axes is None else axes.dims(), x.rank)
    amounts = [clamped_size(amount) for amount in of_length("pads", pads, 2 * len(chosen))]
    require_length("pads", amounts, 2 * len(chosen))
    before = spread(chosen, amounts[: len(chosen)], [0] * x.rank)
    after = spread(chosen, amounts[len(chosen) :], [0] * x.rank)
    if mode == "constant":
        if value is None or value.size == 0:
            return pad_or_crop(x, before, after, "" if x.dtype is DType.string else 0)
        return pad_or_crop(x, before, after, scalar(value, "constant_value"))
    margins = {}
    for axis, (front, back) in enumerate(zip(before, after, strict=True)):
        start = x.graph.as_size(size_max(-front, 0), "an amount of cropping")
        kept = x.graph.as_size(x.shape[axis] - start + size_min(back, 0), "a cropped size")
        x = x.slice(axis, start, kept)
        added = [x.graph.as_size(size_max(n, 0), "an amount of padding") for n in (front, back)]
        if added != [0, 0]:
            margins[axis] = added
    return _extend(x, margins, mode) if margins else x


def _extend(x: Tensor, margins: dict[int, list[Size]], mode: str) -> Tensor:
    """On the last of the axes only the margins are gathered, so the bulk moves once, in rows."""

    def picked(x: Tensor, axis: int, start: Size, count: Size) -> Tensor:
        if count == 0:
            return x.slice(axis, 0, 0)
        places, size = x.graph.iota(count) + start, x.shape[axis]
        if mode == "edge":
            places = clip(places, 0, size - 1)
        elif mode == "wrap":
            places = apply("rem", apply("rem", places, size) + size, size)
        else:
            places = apply("rem", abs(places), 2 * size - 2)
            places = minimum(places, 2 * size - 2 - places)
        return gather(x, [places], axis)

    *outer, (last, (before, after)) = margins.items()
    pieces = [picked(x, last, -before, before), x, picked(x, last, x.shape[last], after)]
    for axis, (front, back) in outer:
        pieces = [picked(each, axis, -front, front + x.shape[axis] + back) for each in pieces]
    return concat(pieces, last)


@op("Pad")
def pad_by_attributes(
    x: Tensor, *, mode: str, value: float, pads: Sequence[int] = (), paddings: Sequence[int] = ()
) -> Tensor:
    return pad(x, pads or paddings, x.graph.constant(value, x.dtype), mode=mode)


@op("CenterCropPad")
def center_crop_pad(x: Tensor, shape: Tensor, *, axes: Sequence[int] | None = None) -> Tensor:
    chosen = distinct_axes(x.graph, axes or range(x.rank), x.rank)
    sizes = checked_shape(x.graph, shape.dims(), "a size in the shape")
    require_length("shape", sizes, len(chosen))
    growth = [
        want - have for want, have in zip(spread(chosen, sizes, x.shape), x.shape, strict=True)
    ]
    before = [size_max(each, 0) // 2 - size_max(-each, 0) // 2 for each in growth]
    return pad_or_crop(
        x, before, [each - front for each, front in zip(growth, before, strict=True)]
    )
