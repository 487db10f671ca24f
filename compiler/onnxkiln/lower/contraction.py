"""The schedule of `kiln.contract`: blocks of rows by panels of columns, in register tiles.

The left side is read in place through a table of row offsets, so a convolution needs no im2col
buffer. Each finished tile goes through the kernel's elementwise tail while it is in cache.
"""

from __future__ import annotations

import operator
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

from onnxkiln.diagnostics import ModelError
from onnxkiln.ir import Op, Value, element_count
from onnxkiln.loops.ops import I64, storage_type
from onnxkiln.loops.sizes import SCALAR, Lanes
from onnxkiln.lower.kernel import Kernel
from onnxkiln.lower.nests import outer_loops, vector_loop
from onnxkiln.lower.tiles import Tile, tallest_tile
from onnxkiln.passes.rewrite import tensor_type
from onnxkiln.prims.index_maps import (
    Index,
    delinearize,
    depth_strides,
    linearize,
    shape_of,
    stretched_index,
    typical_count,
    view_chain,
    view_offset,
)
from onnxkiln.symbolic import Size, ceil_div, equal, less, size_max
from onnxkiln.target import CACHE_LINE, Target


@dataclass(frozen=True)
class Depth:
    """How the summed axes are walked: `outer` axes and `chunks` outside a tile, the rest inside."""

    outer: tuple[Size, ...]
    outer_strides: tuple[Size, ...]
    taps: Size
    tap_stride: Size
    steps: Size  # along the dense axis, in runs
    chunk: Size
    chunks: Size

    @property
    def passes(self) -> Size:
        return element_count(self.outer) * self.chunks


def plan_depth(sizes: Sequence[Size], strides: Sequence[Size], run: int, limit: int) -> Depth:
    """At most `limit` steps a pass, which keeps that part of a panel in cache."""
    axes: list[tuple[Size, Size]] = [(sizes[-1], 1)]
    for size, stride in zip(sizes[-2::-1], strides[-2::-1], strict=True):
        if stride == axes[0][0] * axes[0][1]:
            axes[0] = (size * axes[0][0], axes[0][1])
        elif size != 1:
            axes.insert(0, (size, stride))
    steps = axes.pop()[0] // run
    taps, tap_stride = axes.pop() if axes and less(limit, axes[-1][0] * steps) == 0 else (1, 0)
    chunks = size_max(ceil_div(steps, limit), 1)
    chunk = ceil_div(steps, chunks) if isinstance(steps, int) else limit
    outer, outer_strides = tuple(size for size, _ in axes), tuple(stride for _, stride in axes)
    return Depth(outer, outer_strides, taps, tap_stride, steps, chunk, chunks)


def block_height(op: Op, tile_rows: int, target: Target) -> int:
    """Few rows if all panels stay in cache; else as many as can stay there while panels stream."""
    (a, panels), batch = op.operands, op.attrs["batch"]
    itemsize = tensor_type(a).dtype.itemsize
    panel_bytes = typical_count(shape_of(panels)[batch:]) * itemsize
    if panel_bytes <= target.l2_bytes // 4:
        return 4 * tile_rows
    rows = typical_count(shape_of(op.result)[batch:-1])
    # Overlapping windows take no more cache than the image beneath them.
    row_bytes = (
        min(typical_count(shape_of(a)), typical_count(shape_of(view_chain(a)[0]))) * itemsize
    )
    row_bytes //= max(rows * typical_count(shape_of(a)[:batch]), 1)
    tiles = min(max(target.l2_bytes // 2 // max(row_bytes * tile_rows, 1), 8), 48)
    if isinstance(element_count(shape_of(op.result)[batch:-1]), int):
        tiles = -(-rows // (-(-rows // (tiles * tile_rows)) * tile_rows))  # blocks of equal height
    return tiles * tile_rows


class Contraction:
    def __init__(self, kernel: Kernel, height: int | None = None) -> None:
        (op,) = kernel.ops_named("kiln.contract")
        self.kernel, self.b, self.op = kernel, kernel.b, op
        self.a, self.panels = op.operands
        task, batch, shape = kernel.task, op.attrs["batch"], shape_of(op.result)
        self.batch_shape, self.row_shape, self.columns = shape[:batch], shape[batch:-1], shape[-1]
        self.row_count = element_count(self.row_shape)
        self.panel_count, *depth, width, run = shape_of(self.panels)[batch:]
        strides = depth_strides(self.a, len(depth))
        stored = all(view_chain(each)[0].op is None for each in op.operands)
        if strides is None or not stored:
            raise ModelError("unsupported", "the operands of a contraction must be strided views")
        assert isinstance(width, int) and isinstance(run, int)
        factor, dtype = tensor_type(self.a).dtype, tensor_type(op.result).dtype
        self.tile = Tile(tallest_tile(width, dtype, task.target), width, factor, dtype, run)
        limit = task.target.l2_bytes // 8 // (width * run * factor.itemsize)
        self.depth = plan_depth(shape_of(self.a)[-len(depth) :], strides, run, max(limit, 1))
        self.height = height or block_height(op, self.tile.rows, task.target)
        self.row_table = task.allocate(I64, self.height + self.tile.rows)
        kept_rows = self.tile.rows if self.depth.passes == 1 else self.height + self.tile.rows
        self.sums = task.allocate(storage_type(dtype), kept_rows * width)

    def run(self) -> None:
        units = (*self.batch_shape, ceil_div(self.row_count, self.height), self.panel_count)
        share = self.kernel.task.share(element_count(units))

        def unit(number: Size) -> None:
            *batch, block, panel = map(self.b.in_range, delinearize(number, units), units)
            first = block * self.height
            count = self.b.at_most(self.row_count - first, self.height)
            is_new = equal(panel * (number - share[0]), 0)
            self.b.when(is_new, lambda: self.locate_rows(tuple(batch), first, count))
            self.block(tuple(batch), first, count, panel)

        self.b.each(element_count(units), unit, share)

    def rows(self, batch: Index, first: Size, count: Size) -> None:
        """One block by all panels, and for all batches if none is given."""

        def one_batch(index: Index) -> None:
            self.locate_rows(batch + index, first, count)
            self.b.each(self.panel_count, partial(self.block, batch + index, first, count))

        outer_loops(self.kernel.task, self.batch_shape[len(batch) :], one_batch, shared=False)

    def locate_rows(self, batch: Index, first: Size, count: Size) -> None:
        """A tile that is taller than the rows that remain repeats the last of them."""
        b, shape = self.b, shape_of(self.a)

        def locate(row: Size) -> None:
            index = self.row_index(first + b.at_most(row, count - 1))
            index = (*batch, *index, *[0] * (len(shape) - len(batch) - len(index)))
            offset = view_offset(self.a, stretched_index(index, shape))
            b.store(self.row_table, row, SCALAR, b.size(offset, I64))

        b.each(ceil_div(count, self.tile.rows) * self.tile.rows, locate)

    def row_index(self, number: Size) -> Index:
        return delinearize(self.b.in_range(number, self.row_count), self.row_shape)

    def block(self, batch: Index, first: Size, count: Size, panel: Size) -> None:
        """`count` rows from `first` on, by one panel."""
        b, tile, depth = self.b, self.tile, self.depth
        left, right = (self.kernel.inputs[view_chain(each)[0]] for each in self.op.operands)
        shape = shape_of(self.panels)
        corner = (*batch, panel, *[0] * (len(shape) - len(batch) - 1))
        panel_start = linearize(stretched_index(corner, shape), shape) - right.first
        tiles, line = ceil_div(count, tile.rows), tile.width * tile.run

        def one_pass(number: Size) -> None:
            *outer, chunk = delinearize(number, (*depth.outer, depth.chunks))
            skipped = chunk * depth.chunk
            steps = b.at_most(depth.steps - skipped, depth.chunk)
            a_start = sum(map(operator.mul, outer, depth.outer_strides), skipped * tile.run)
            done = linearize(outer, depth.outer) * depth.taps * depth.steps + skipped
            start = panel_start + done * line

            def one_tile(position: Size) -> None:
                top = position * tile.rows
                rows = b.at_most(count - top, tile.rows)
                first_sum = 0 if depth.passes == 1 else top * tile.width
                # Each tile prefetches a part of what follows, in proportion to the time it takes.
                pace = ceil_div(line * rows, count)
                ahead = start + depth.taps * steps * (line + line * top // count)
                sizes = (a_start - left.first, top, start, first_sum, depth.taps, depth.tap_stride)
                buffers = [left.memory, self.row_table, right.memory, self.sums]
                is_last = equal(number, depth.passes - 1)
                b.when(is_last, partial(self.prefetch, batch, first + top, rows, panel))
                self.call_tile(
                    rows, buffers + [b.size(s) for s in (*sizes, steps, number, ahead, pace)]
                )
                finish = partial(self.finish, batch, first + top, rows, panel, first_sum)
                b.when(is_last, finish)

            b.each(tiles, one_tile)

        b.each(depth.passes, one_pass)

    def call_tile(self, rows: Size, arguments: list[Value]) -> None:
        """Calls the lowest tile that has `rows` rows, of the heights that can occur."""
        tallest = self.tile.rows
        heights = {tallest, *(height for height in (1, 2, 4) if height < tallest)}
        if isinstance(self.row_count, int):
            heights = {min(tallest, self.row_count), self.row_count % tallest} - {0}
        lower = 0
        for height in sorted(heights):
            tile = replace(self.tile, rows=height)
            self.kernel.task.tiles.add(tile)
            fits = (less(lower, rows) if lower else 1) * (
                less(rows, height + 1) if height < max(heights) else 1
            )
            self.b.when(fits, partial(self.b.effect, "func.call", arguments, callee=tile.name))
            lower = height

    def prefetch(self, batch: Index, first: Size, rows: Size, panel: Size) -> None:
        """What the tail reads and writes then arrives while the tile is summed."""
        width = self.tile.width

        def one_row(row: Size) -> None:
            outer = (*batch, *self.row_index(first + row))
            for column in range(0, width, CACHE_LINE // self.tile.dtype.itemsize):
                self.kernel.prefetch_tail(self.op.result, (*outer, panel * width + column))

        self.b.each(rows, one_row)

    def finish(self, batch: Index, first: Size, rows: Size, panel: Size, first_sum: Size) -> None:
        """Takes a tile of sums through the elementwise tail into the results."""
        b, width = self.b, self.tile.width
        is_whole = self.columns % width == 0
        columns = width if is_whole else b.at_most(self.columns - panel * width, width)

        def one_row(row: Size) -> None:
            outer = (*batch, *self.row_index(first + row))

            def step(column: Size, lanes: Lanes, carried: Sequence[Value]) -> Sequence[Value]:
                total = b.load(self.sums, first_sum + row * width + column, lanes, settled=False)
                self.kernel.write_tail(
                    self.op.result, (*outer, panel * width + column), lanes, total
                )
                return carried

            vector_loop(b, columns, self.kernel.tail_width(self.op.result, width), step)

        b.each(rows, one_row)
