"""The loops of `kiln.contract`: blocks of rows by groups of columns, in register tiles.

The left side is read in place through a table of row offsets, so a convolution needs no im2col
buffer. Each finished tile goes through the kernel's elementwise tail while it is in cache.
"""

from __future__ import annotations

import operator
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from onnxkiln.ir import Value, element_count
from onnxkiln.loops.ops import I64, storage_type
from onnxkiln.loops.sizes import SCALAR, Lanes
from onnxkiln.lower.contraction_schedule import ContractionSchedule
from onnxkiln.lower.decoding import ParameterPlace
from onnxkiln.lower.kernel import Kernel
from onnxkiln.lower.nests import outer_loops, vector_loop
from onnxkiln.lower.tiles import Role, Tile, TileArguments
from onnxkiln.prims import kiln
from onnxkiln.prims.index_maps import (
    Index,
    delinearize,
    from_prefixes,
    linearize,
    prefixes,
    shape_of,
    stretched_index,
    view_chain,
    view_offset,
)
from onnxkiln.symbolic import Dim, Size, ceil_div, equal, less
from onnxkiln.target import CACHE_LINE

_PRECISION = 256  # of a fixed-point fraction, which saves a division for each tile


class Contraction:
    def __init__(self, kernel: Kernel, schedule: ContractionSchedule) -> None:
        (op,) = kernel.ops_named(kiln.CONTRACT)
        self.kernel, self.b, self.op, self.schedule = kernel, kernel.b, op, schedule
        self.tile, self.depth, self.height = schedule.tile, schedule.depth, schedule.height
        self.a, self.panels, *self.parameters = op.operands
        task, batch, shape = kernel.task, op.attrs["batch"], shape_of(op.result)
        self.batch_shape, self.row_shape, self.columns = shape[:batch], shape[batch:-1], shape[-1]
        self.row_count = element_count(self.row_shape)
        self.row_table = task.allocate(I64, self.height)
        # Dividing by a dynamic size is slow, so each row's quotients are kept beside its offset.
        self.quotients = {
            axis: task.allocate(I64, self.height)
            for axis, size in enumerate(self.row_shape)
            if size != 1 and isinstance(element_count(self.row_shape[axis + 1 :]), Dim)
        }
        kept_rows = self.tile.rows if self.depth.passes == 1 else self.height
        self.sums = task.allocate(storage_type(self.tile.dtype), kept_rows * self.tile.width)
        if self.tile.prepared:
            dtype, count = self.tile.prepared
            steps = self.depth.taps * self.depth.chunk
            self.prepared = task.allocate(storage_type(dtype), steps * count)

    def run(self) -> None:
        blocks = ceil_div(self.row_count, self.height)
        even = ceil_div(ceil_div(self.row_count, self.tile.rows), blocks) * self.tile.rows
        height = self.b.at_most(even, self.height)
        # Interleaved batches share their rows' cache lines, so they take turns within a block.
        outer, inner = (
            ((), self.batch_shape) if self.schedule.interleaving else (self.batch_shape, ())
        )
        units = (*outer, ceil_div(self.row_count, height), *inner, self.schedule.groups)
        share = self.kernel.task.share(element_count(units))

        def unit(number: Size) -> None:
            *batch, group = map(self.b.in_range, delinearize(number, units), units)
            first = batch.pop(len(outer)) * height
            count = self.b.at_most(self.row_count - first, height)
            is_new = equal(sum(batch[len(outer) :], group) * (number - share[0]), 0)
            self.b.when(is_new, lambda: self.locate_rows(tuple(batch), first, count))
            self.block(tuple(batch), first, count, group)

        self.b.each(element_count(units), unit, share)

    def rows(self, batch: Index, first: Size, count: Size) -> None:
        """One block by all columns, and for all batches if none is given."""

        def one_batch(index: Index) -> None:
            self.locate_rows(batch + index, first, count)
            self.b.each(self.schedule.groups, partial(self.block, batch + index, first, count))

        outer_loops(self.kernel.task, self.batch_shape[len(batch) :], one_batch, shared=False)

    def locate_rows(self, batch: Index, first: Size, count: Size) -> None:
        b, shape = self.b, shape_of(self.a)
        batch = (0,) if self.schedule.interleaving else batch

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

    def block(self, batch: Index, first: Size, count: Size, group: Size) -> None:
        """`count` rows from `first` on, by one group of columns."""
        b, tile, depth = self.b, self.tile, self.depth
        left, right, *parameters = (self.kernel.inputs[view_chain(v)[0]] for v in self.op.operands)
        run = 1 if tile.encoding else tile.run
        group_start, panel_stride = self.group_place(self.panels, batch, group, run)
        tiles, line = ceil_div(count, tile.rows), tile.panel_width * tile.elements
        share = line * _PRECISION // count
        buffers = [left.memory, self.row_table, right.memory, self.sums]

        def one_pass(number: Size) -> None:
            *outer, chunk = delinearize(number, (*depth.outer, depth.chunks))
            skipped = chunk * depth.chunk
            steps = b.at_most(depth.steps - skipped, depth.chunk)
            a_start = sum(map(operator.mul, outer, depth.outer_strides), skipped * tile.run)
            a_start += batch[0] * self.schedule.interleaving if self.schedule.interleaving else 0
            done = linearize(outer, depth.outer) * depth.taps * depth.steps + skipped
            start, length = group_start - right.first + done * line, depth.taps * steps
            is_last = equal(number, depth.passes - 1)
            following = start + length * line + is_last * (tile.panels - 1) * panel_stride
            decoding = [each.memory for each in parameters]
            if tile.encoding:
                decoding += map(b.size, self.parameter_place(batch, group, done * tile.run))

            def arguments(top: Size, rows: Size) -> list[Value]:
                # Each tile prefetches a part of what follows, in proportion to the time it takes.
                sizes = TileArguments(
                    left_start=a_start - left.first,
                    first_row=top,
                    panel_start=start,
                    panel_stride=panel_stride,
                    first_sum=self.first_sum(top),
                    taps=depth.taps,
                    tap_stride=depth.tap_stride,
                    steps=steps,
                    resumes=number,
                    ahead=following + length * (share * top // _PRECISION),
                    pace=ceil_div(share * rows, _PRECISION),
                )
                return [*buffers, *map(b.size, sizes), *decoding]

            def one_tile(position: Size) -> None:
                top = position * tile.rows
                rows = b.at_most(count - top, tile.rows)
                b.when(is_last, partial(self.prefetch, batch, first, top, rows, group))
                given = arguments(top, rows)
                for role, wanted in ((Role.WHOLE, 1 - is_shared), (Role.READS_PREPARED, is_shared)):
                    b.when(wanted, partial(self.call, role, rows, group, given))
                b.when(is_last, partial(self.finish, batch, first, top, rows, group))

            is_shared = less(tile.cpu.tuning.few_rows, self.row_count) if tile.prepared else 0
            b.when(is_shared, lambda: self.call(Role.PREPARES, 1, group, arguments(0, 1)))
            b.each(tiles, one_tile)

        b.each(depth.passes, one_pass)

    def first_sum(self, top: Size) -> Size:
        return 0 if self.depth.passes == 1 else top * self.tile.width

    def group_place(self, panels: Value, batch: Index, group: Size, run: int) -> tuple[Size, Size]:
        """Where a group's first column starts, with `run` elements, and the stride of panels."""
        shape, width = shape_of(panels), self.tile.panel_width
        stride, column = element_count(shape[len(batch) + 1 :]), group * self.tile.width
        corner = stretched_index((*batch, *[0] * (len(shape) - len(batch))), shape)
        return view_offset(panels, corner) + column // width * stride + column % width * run, stride

    def parameter_place(self, batch: Index, group: Size, depth: Size) -> ParameterPlace:
        if not self.parameters:
            return ParameterPlace(0, 0, depth)
        last = self.parameters[-1]
        run = 0 if shape_of(last)[-1] == 1 else 1
        return ParameterPlace(*self.group_place(last, batch, group, run), depth)

    def heights(self, role: Role) -> list[int]:
        """Of the tiles that can occur."""
        tallest = self.tile.rows
        if role is Role.PREPARES:
            return [1]
        if isinstance(self.row_count, int):
            return sorted({min(tallest, self.row_count), self.row_count % tallest} - {0})
        if role is Role.WHOLE and self.tile.prepared:
            tallest = min(tallest, self.tile.cpu.tuning.few_rows)
        return list(range(1, tallest + 1))

    def call(self, role: Role, rows: Size, group: Size, arguments: list[Value]) -> None:
        """Calls the tile that has `rows` rows and the group's width."""
        heights, last_tile = self.heights(role), self.schedule.last_tile
        arguments = arguments if role is Role.WHOLE else [*arguments, self.prepared]

        def call(wide: Tile) -> None:
            for height in heights:
                name = self.kernel.task.tile_name(replace(wide, rows=height, role=role))
                effect = partial(self.b.effect, "func.call", arguments, callee=name)
                self.b.when(equal(rows, height) if len(heights) > 1 else 1, effect)

        is_narrow = 0 if last_tile == self.tile else equal(group, self.schedule.groups - 1)
        self.b.when(1 - is_narrow, partial(call, self.tile))
        self.b.when(is_narrow, partial(call, last_tile))

    def prefetch(self, batch: Index, first: Size, top: Size, rows: Size, group: Size) -> None:
        """What the tail reads and writes then arrives while the tile is summed."""
        width = self.tile.width

        def one_row(row: Size) -> None:
            outer = (*batch, *self.row_index(first, top + row))
            for column in range(0, width, CACHE_LINE // self.kernel.tail_itemsize):
                self.kernel.prefetch_tail(self.op.result, (*outer, group * width + column))

        self.b.each(rows, one_row)

    def finish(self, batch: Index, first: Size, top: Size, rows: Size, group: Size) -> None:
        """Takes a tile of sums through the elementwise tail into the results."""
        b, width, first_sum = self.b, self.tile.width, self.first_sum(top)
        is_whole = self.columns % width == 0
        columns = width if is_whole else b.at_most(self.columns - group * width, width)

        def one_row(row: Size) -> None:
            outer = (*batch, *self.row_index(first, top + row))

            def step(column: Size, lanes: Lanes, carried: Sequence[Value]) -> Sequence[Value]:
                total = b.load(self.sums, first_sum + row * width + column, lanes, settled=False)
                self.kernel.write_tail(
                    self.op.result, (*outer, group * width + column), lanes, total
                )
                return carried

            vector_loop(b, columns, self.kernel.tail_width(self.op.result, width), step)

        b.each(rows, one_row)
