"""The schedule of `kiln.contract`: its register tile, how deep one pass sums, and its blocks."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from onnxkiln.diagnostics import ModelError
from onnxkiln.ir import DType, Op, element_count
from onnxkiln.lower.decoding import Encoding
from onnxkiln.lower.tiles import Tile, tallest_tile, tile_lanes
from onnxkiln.prims.index_maps import (
    depth_strides,
    generic_index,
    shape_of,
    stretched_index,
    typical_count,
    view_chain,
    view_offset,
)
from onnxkiln.prims.queries import tensor_type
from onnxkiln.symbolic import Size, ceil_div, less, size_max, stride_of
from onnxkiln.target import Cpu


class Axis(NamedTuple):
    size: Size = 1
    stride: Size = 0


@dataclass(frozen=True)
class Depth:
    """How the summed axes are walked: `outer` axes and `chunks` outside a tile, the rest inside."""

    outer: tuple[Axis, ...]
    lines: Axis  # of taps
    line: Axis
    steps: Size  # along the dense axis, in runs
    chunk: Size
    chunks: Size

    @property
    def passes(self) -> Size:
        return element_count(axis.size for axis in self.outer) * self.chunks

    @property
    def taps(self) -> Size:
        return self.lines.size * self.line.size


@dataclass(frozen=True)
class ContractionSchedule:
    """The rows go in blocks of `height`, and the columns in groups of one tile's width.

    One call of a tile does a `span` of groups, so that shallow products spend little on calls.
    """

    tile: Tile
    narrow_tile: Tile | None  # for one more group, after the whole ones
    whole_groups: Size
    span: int
    depth: Depth
    height: int
    # For batches that lie side by side within a row, as a convolution's groups do: their stride.
    interleaving: int | None
    groups_are_batches: bool  # if one tile has all the columns of such a batch

    @property
    def spans(self) -> Size:
        return ceil_div(self.whole_groups, self.span) + (self.narrow_tile is not None)

    def __post_init__(self) -> None:
        # Only the last tile of all may be short: no other heights are built for a known row count.
        assert self.height % self.tile.rows == 0, "a block is a whole number of tiles"


def schedule_contraction(op: Op, cpu: Cpu) -> ContractionSchedule:
    (a, panels, *_), batch, encoding = op.operands, op.attrs["batch"], Encoding.of(op)
    panel_count, *depth, panel_width, run = shape_of(panels)[batch:]
    strides = depth_strides(a, len(depth))
    if strides is None or any(view_chain(each)[0].op is not None for each in op.operands):
        raise ModelError("unsupported", "the operands of a contraction must be strided views")
    assert isinstance(panel_width, int) and isinstance(run, int)
    factor, dtype = tensor_type(a).dtype, tensor_type(op.result).dtype
    if encoding:
        run = _row_block(op) if factor is DType.i8 else len(encoding.shifts)
    lanes = tile_lanes(panel_width, dtype, cpu)
    columns = op.attrs["columns"]
    needed = (
        ceil_div(columns, lanes) if isinstance(columns, int) else panel_count * panel_width // lanes
    )
    row_count = element_count(shape_of(op.result)[batch:-1])
    vectors = _tile_vectors(needed, panel_width // lanes, row_count, cpu)
    rows = tallest_tile(vectors, factor, cpu)
    tile = Tile(cpu, rows, vectors, panel_width, factor, dtype, run, encoding)
    rest = needed % vectors
    assert isinstance(rest, int)
    limit = cpu.tuning.pass_bytes // (max(tile.width, panel_width) * run * factor.itemsize)
    plan = _plan_depth(shape_of(a)[-len(depth) :], strides, run, max(limit, 1))
    whole_groups, interleaving = ceil_div(columns, tile.width) - (rest > 0), _interleaving(op)
    has_all = tile.repeats and (whole_groups, rest, panel_count) == (1, 0, tile.panels)
    groups_are_batches = has_all and bool(interleaving) and shape_of(panels)[0] == shape_of(a)[0]
    whole_groups = shape_of(a)[0] if groups_are_batches else whole_groups
    return ContractionSchedule(
        tile,
        replace(tile, vectors=rest) if rest else None,
        whole_groups,
        _span(tile, plan, whole_groups, must_divide=rest > 0),
        plan,
        _tiles_per_block(op, tile) * rows,
        interleaving,
        groups_are_batches,
    )


def _span(tile: Tile, depth: Depth, groups: Size, *, must_divide: bool) -> int:
    """As many groups as keep their panels in the first cache, and divide the columns evenly."""
    steps = depth.taps * depth.chunk
    if not tile.repeats or depth.passes != 1 or not isinstance(steps, int):
        return 1
    group_bytes = max(steps, tile.rows) * tile.run * tile.width * tile.factor.itemsize
    most = max(tile.cpu.tuning.span_bytes // group_bytes, 1)
    if not isinstance(groups, int):
        return most
    if must_divide:
        return max(span for span in range(1, most + 1) if groups % span == 0)
    return math.ceil(groups / math.ceil(groups / most)) if groups else 1


def _interleaving(op: Op) -> int | None:
    shape = shape_of(op.operands[0])
    if op.attrs["batch"] != 1 or shape[0] == 1:
        return None
    index = generic_index(shape)
    stride = stride_of(view_offset(op.operands[0], stretched_index(index, shape)), index[0])
    return stride if isinstance(stride, int) and stride == shape[-1] else None


def _row_block(op: Op) -> int:
    block = shape_of(op.operands[0])[-1] // shape_of(op.operands[2])[-1]
    assert isinstance(block, int)
    return block


def _tile_vectors(needed: Size, per_panel: int, row_count: Size, cpu: Cpu) -> int:
    """The width at which a row of `needed` vectors is quickest."""
    slowdown = cpu.tuning.tile_slowdown
    is_roomy = cpu.registers >= 32 or row_count in (1, 2)
    widest = len(slowdown) if is_roomy else cpu.tuning.narrow_tile_vectors
    # Each tile must start at the same place within a panel, or lie within one.
    widths = [n for n in range(widest, 0, -1) if n % per_panel == 0 or per_panel % n == 0]
    if not isinstance(needed, int):
        return next(n for n in widths if needed % n == 0)

    def time(vectors: int) -> float:
        whole, rest = divmod(needed, vectors)
        return whole * vectors * slowdown[vectors - 1] + rest * slowdown[rest - 1]

    return min((n for n in widths if n <= max(needed, 1)), key=time)


def _plan_depth(sizes: Sequence[Size], strides: Sequence[Size], run: int, limit: int) -> Depth:
    """At most `limit` steps a pass, which keeps that part of a panel in cache."""
    axes = [Axis(sizes[-1], 1)]
    for size, stride in zip(sizes[-2::-1], strides[-2::-1], strict=True):
        if stride == axes[0].size * axes[0].stride:
            axes[0] = Axis(size * axes[0].size, axes[0].stride)
        elif size != 1:
            axes.insert(0, Axis(size, stride))
    steps = axes.pop().size // run

    def next_that_fits(inner_steps: Size) -> Axis:
        return axes.pop() if axes and less(limit, axes[-1].size * inner_steps) == 0 else Axis()

    line = next_that_fits(steps)
    lines = next_that_fits(line.size * steps)
    chunks = size_max(ceil_div(steps, limit), 1)
    chunk = ceil_div(steps, chunks) if isinstance(steps, int) else limit
    return Depth(tuple(axes), lines, line, steps, chunk, chunks)


def _tiles_per_block(op: Op, tile: Tile) -> int:
    """Few if all panels stay in cache; else as many as can stay there while the panels stream."""
    (a, panels, *_), batch, tuning = op.operands, op.attrs["batch"], tile.cpu.tuning
    itemsize = tile.factor.itemsize
    panel_bytes = typical_count(shape_of(panels)[batch:]) * tensor_type(panels).dtype.itemsize
    if panel_bytes <= tuning.resident_panel_bytes and not tile.prepared:
        return tuning.resident_tiles
    # Overlapping windows take no more cache than the image beneath them.
    elements = min(typical_count(shape_of(each)) for each in (a, view_chain(a)[0]))
    rows = typical_count(shape_of(a)[: batch + op.attrs["rows"]])
    fitting = tuning.block_bytes // max(elements // max(rows, 1) * tile.rows * itemsize, 1)
    return min(max(fitting, tuning.least_streaming_tiles), tuning.most_streaming_tiles)
