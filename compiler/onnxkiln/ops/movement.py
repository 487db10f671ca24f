"""Operators that rearrange, join or repeat elements."""

from __future__ import annotations

from collections.abc import Sequence

from onnxkiln.diagnostics import ModelError
from onnxkiln.ir import DType
from onnxkiln.ops.registry import op
from onnxkiln.ops.support.arguments import (
    checked_shape,
    distinct_axes,
    divided,
    integer,
    require_choice,
    require_length,
    require_positive,
    require_rank,
    scalar,
    spread,
    with_shape,
)
from onnxkiln.ops.support.joining import as_new_symbol, joined
from onnxkiln.prims import Tensor, concat, take_along, where
from onnxkiln.prims.tensor import replaced
from onnxkiln.symbolic import Size, equal, size_max, size_select

_MOST_NESTED_CHOICES = 4  # in the expression for one size


@op("Transpose")
def transpose(x: Tensor, *, perm: Sequence[int] | None = None) -> Tensor:
    return x.transpose(reversed(range(x.rank)) if perm is None else perm)


@op("Concat")
def join(*inputs: Tensor, axis: int = 1) -> Tensor:
    """As in ONNX Runtime, an operand that is empty along the axis may have any other sizes."""
    axis = inputs[0].axis(axis)
    if any(x.rank != inputs[0].rank for x in inputs):
        return concat(inputs, axis)  # which says so
    given = [x for x in inputs if x.shape[axis] != 0] or [inputs[0]]
    for other in range(given[0].rank):
        if other != axis and len({x.shape[other] for x in given}) > 1:
            given = _agreed_unless_empty(given, axis, other)
    return joined(given, axis)


def _agreed_unless_empty(operands: list[Tensor], axis: int, other: int) -> list[Tensor]:
    """Gives the operands one size on the axis `other`."""
    fixed = [x for x in operands if isinstance(x.shape[other], int)]
    if len({x.shape[other] for x in fixed}) > 1:
        return operands  # an error now is better than one in every run that has elements
    graph = operands[0].graph
    filled = [x for x in operands if graph.simplified(equal(x.shape[axis], 0)) == 0]
    leader = (fixed or filled or operands)[0]
    size = leader.shape[other]
    if not fixed and not filled:
        size = _size_unless_empty(operands, axis, other)
    message = f"Concat inputs differ on dimension {other}, which is not the axis: {{}} and {{}}"
    for x in operands:
        fits = size_max(equal(x.shape[other], size), equal(x.shape[axis], 0))
        graph.require(fits, message, size, x.shape[other], culprits=[(leader, other), (x, other)])
    return [x.reshape_unchecked(replaced(x.shape, other, size)) for x in operands]


def _size_unless_empty(operands: list[Tensor], axis: int, other: int) -> Size:
    """That on the axis `other` of an operand that is not empty along `axis`, else of the first."""
    graph, size = operands[0].graph, operands[0].shape[other]
    for position, x in enumerate(reversed(operands), 1):
        size = size_select(equal(x.shape[axis], 0), size, x.shape[other])
        if position % _MOST_NESTED_CHOICES == 0:
            size = as_new_symbol(graph, size)
    return graph.as_size(size, "a size")


def _repeat(x: Tensor, repeats: Sequence[Size]) -> Tensor:
    require_length("repeats", repeats, x.rank)
    pairs = zip(repeats, x.shape, strict=True)
    shape = checked_shape(x.graph, [n for pair in pairs for n in pair], "a number of repeats")
    tiles = x.reshape(n for size in x.shape for n in (1, size)).broadcast_to(shape)
    return tiles.reshape(count * size for count, size in zip(shape[::2], shape[1::2], strict=True))


@op("Tile", since=6)
def tile(x: Tensor, repeats: Tensor) -> Tensor:
    return _repeat(x, repeats.dims())


@op("Tile")
def tile_one_axis(x: Tensor, tiles: Tensor, axis: Tensor) -> Tensor:
    axes = distinct_axes(x.graph, [integer(axis, "axis")], x.rank)
    return _repeat(x, spread(axes, [integer(tiles, "tiles")], [1] * x.rank))


@op("Trilu")
def triangle(x: Tensor, k: Tensor | None = None, *, upper: int) -> Tensor:
    require_rank("the input", x, 2, or_more=True)
    diagonal = x.graph.iota(x.shape[-1], 1, 2) - x.graph.iota(x.shape[-2], 0, 2)
    offset = 0 if k is None else scalar(k, "k")
    kept = diagonal >= offset if upper else diagonal <= offset
    return where(kept, x, "" if x.dtype is DType.string else 0)


def _check_blocks(x: Tensor, blocksize: int, mode: str) -> None:
    require_rank("the input", x, 4)
    require_positive("blocksize", blocksize)
    require_choice("mode", mode, ("DCR", "CRD"))


@op("DepthToSpace")
def depth_to_space(x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    _check_blocks(x, blocksize, mode)
    channels = divided(x, 1, blocksize**2)
    if mode == "DCR":
        blocks = x.split_axis(1, blocksize, blocksize, channels).moveaxis(3, 1)
    else:
        blocks = x.split_axis(1, channels, blocksize, blocksize)
    return blocks.transpose([0, 1, 4, 2, 5, 3]).merge_axes(4).merge_axes(2)


@op("SpaceToDepth")
def space_to_depth(x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    _check_blocks(x, blocksize, mode)
    height, width = divided(x, 2, blocksize), divided(x, 3, blocksize)
    blocks = x.split_axis(3, width, blocksize).split_axis(2, height, blocksize)
    order = [0, 3, 5, 1, 2, 4] if mode == "DCR" else [0, 1, 3, 5, 2, 4]
    return blocks.transpose(order).merge_axes(1, 3)


@op("ReverseSequence")
def reverse_sequence(x: Tensor, lengths: Tensor, *, batch_axis: int, time_axis: int) -> Tensor:
    if {batch_axis, time_axis} != {0, 1}:
        raise ModelError(
            "invalid-attribute", "batch_axis and time_axis must be 0 and 1, or 1 and 0"
        )
    require_rank("the input", x, 2, or_more=True)
    steps = x.shape[time_axis]
    lengths = with_shape("sequence_lens", lengths, [x.shape[batch_axis]]).unsqueeze(time_axis)
    message = "a sequence length is negative or greater than {}"
    x.graph.require((lengths >= 0) & (lengths <= steps), message, steps, code="invalid-value")
    time = x.graph.iota(steps, time_axis, 2)
    return take_along(x, where(time < lengths, lengths - 1 - time, time), time_axis)
