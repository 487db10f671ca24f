"""The schedule of `kiln.contract`: blocks of rows by panels of columns, in register tiles.

The left side is read in place through a table of row offsets, so a convolution needs no im2col
buffer. Each finished tile goes through the kernel's elementwise tail while it is in cache.
"""

from __future__ import annotations

import operator
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from onnxkiln.diagnostics import ModelError
from onnxkiln.ir import Value, element_count
from onnxkiln.loops.ops import I64, storage_type
from onnxkiln.loops.sizes import SCALAR, Lanes
from onnxkiln.lower.blocking import plan_depth, tiles_per_block
from onnxkiln.lower.kernel import Kernel
from onnxkiln.lower.nests import outer_loops, vector_loop
from onnxkiln.lower.tiles import Tile, tallest_tile
from onnxkiln.prims import kiln
from onnxkiln.prims.index_maps import (
    Index,
    delinearize,
    depth_strides,
    from_prefixes,
    linearize,
    prefixes,
    shape_of,
    stretched_index,
    view_chain,
    view_offset,
)
from onnxkiln.prims.queries import tensor_type
from onnxkiln.symbolic import Dim, Size, ceil_div, equal
from onnxkiln.target import CACHE_LINE

_PRECISION = 256  # of a fixed-point fraction, which saves a division for each tile


class Contraction:
    def __init__(self, kernel: Kernel, height: int | None = None) -> None:
        (op,) = kernel.ops_named(kiln.CONTRACT)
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
        self.height = height or tiles_per_block(op, self.tile.rows, task.target) * self.tile.rows
        self.row_table = task.allocate(I64, self.height)
        # Dividing by a dynamic size is slow, so each row's quotients are kept beside its offset.
        self.quotients = {
            axis: task.allocate(I64, self.height)
            for axis, size in enumerate(self.row_shape)
            if size != 1 and isinstance(element_count(self.row_shape[axis + 1 :]), Dim)
        }
        kept_rows = self.tile.rows if self.depth.passes == 1 else self.height
        self.sums = task.allocate(storage_type(dtype), kept_rows * width)

    def run(self) -> None:
        blocks = ceil_div(self.row_count, self.height)
        even = ceil_div(ceil_div(self.row_count, self.tile.rows), blocks) * self.tile.rows
        height = self.b.at_most(even, self.height)
        units = (*self.batch_shape, ceil_div(self.row_count, height), self.panel_count)
        share = self.kernel.task.share(element_count(units))

        def unit(number: Size) -> None:
            *batch, block, panel = map(self.b.in_range, delinearize(number, units), units)
            first = block * height
            count = self.b.at_most(self.row_count - first, height)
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
        b, shape = self.b, shape_of(self.a)

        def locate(row: Size) -> None:
            number = b.in_range(first + row, self.row_count)
            flat = prefixes(number, self.row_shape)
            index = (*batch, *from_prefixes(flat, self.row_shape), *[0] * len(shape))[: len(shape)]
            offset = view_offset(self.a, stretched_index(index, shape))
            b.store(self.row_table, row, SCALAR, b.size(offset, I64))
            for axis, table in self.quotients.items():
                b.store(table, row, SCALAR, b.size(flat[axis], I64))

        b.each(count, locate)

    def row_index(self, first: Size, row: Size) -> Index:
        """Of a row of the block that was located last."""
        b, shape = self.b, self.row_shape
        flat = list(prefixes(b.in_range(first + row, self.row_count), shape))
        for axis, table in self.quotients.items():
            quotient = b.load(table, row, SCALAR, settled=False)
            flat[axis] = b.name(quotient, element_count(shape[: axis + 1]))
        return from_prefixes(tuple(flat), shape)

    def block(self, batch: Index, first: Size, count: Size, panel: Size) -> None:
        """`count` rows from `first` on, by one panel."""
        b, tile, depth = self.b, self.tile, self.depth
        left, right = (self.kernel.inputs[view_chain(each)[0]] for each in self.op.operands)
        shape = shape_of(self.panels)
        corner = (*batch, panel, *[0] * (len(shape) - len(batch) - 1))
        panel_start = linearize(stretched_index(corner, shape), shape) - right.first
        tiles, line = ceil_div(count, tile.rows), tile.width * tile.run
        part = line * _PRECISION // count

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
                pace = ceil_div(part * rows, _PRECISION)
                ahead = start + depth.taps * steps * (line + part * top // _PRECISION)
                sizes = (a_start - left.first, top, start, first_sum, depth.taps, depth.tap_stride)
                buffers = [left.memory, self.row_table, right.memory, self.sums]
                is_last = equal(number, depth.passes - 1)
                b.when(is_last, partial(self.prefetch, batch, first, top, rows, panel))
                self.call_tile(
                    rows, buffers + [b.size(s) for s in (*sizes, steps, number, ahead, pace)]
                )
                finish = partial(self.finish, batch, first, top, rows, panel, first_sum)
                b.when(is_last, finish)

            b.each(tiles, one_tile)

        b.each(depth.passes, one_pass)

    def call_tile(self, rows: Size, arguments: list[Value]) -> None:
        """Calls the tile that has `rows` rows, of the heights that can occur."""
        tallest = self.tile.rows
        heights = set(range(1, tallest + 1))
        if isinstance(self.row_count, int):
            heights = {min(tallest, self.row_count), self.row_count % tallest} - {0}
        for height in sorted(heights):
            self.kernel.task.tiles.add(tile := replace(self.tile, rows=height))
            call = partial(self.b.effect, "func.call", arguments, callee=tile.name)
            self.b.when(equal(rows, height) if len(heights) > 1 else 1, call)

    def prefetch(self, batch: Index, first: Size, top: Size, rows: Size, panel: Size) -> None:
        """What the tail reads and writes then arrives while the tile is summed."""
        width = self.tile.width

        def one_row(row: Size) -> None:
            outer = (*batch, *self.row_index(first, top + row))
            for column in range(0, width, CACHE_LINE // self.tile.dtype.itemsize):
                self.kernel.prefetch_tail(self.op.result, (*outer, panel * width + column))

        self.b.each(rows, one_row)

    def finish(
        self, batch: Index, first: Size, top: Size, rows: Size, panel: Size, first_sum: Size
    ) -> None:
        """Takes a tile of sums through the elementwise tail into the results."""
        b, width = self.b, self.tile.width
        is_whole = self.columns % width == 0
        columns = width if is_whole else b.at_most(self.columns - panel * width, width)

        def one_row(row: Size) -> None:
            outer = (*batch, *self.row_index(first, top + row))

            def step(column: Size, lanes: Lanes, carried: Sequence[Value]) -> Sequence[Value]:
                total = b.load(self.sums, first_sum + row * width + column, lanes, settled=False)
                self.kernel.write_tail(
                    self.op.result, (*outer, panel * width + column), lanes, total
                )
                return carried

            vector_loop(b, columns, self.kernel.tail_width(self.op.result, width), step)

        b.each(rows, one_row)
