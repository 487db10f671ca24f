"""The loops of `kiln.contract`: blocks of rows by spans of columns, in register tiles.

The left side is read in place through a table of row offsets, so a convolution needs no im2col
buffer. Each finished tile goes through the kernel's elementwise epilogue while it is in cache.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from onnxkiln.ir import Value, element_count
from onnxkiln.loops.ops import I64, storage_type
from onnxkiln.loops.sizes import SCALAR, Lanes
from onnxkiln.lower.inline_gemm import InlineGemm
from onnxkiln.lower.kernel import Buffer, Kernel
from onnxkiln.lower.nests import outer_loops, vector_loop
from onnxkiln.lower.packed_rows import PackedRows
from onnxkiln.lower.row_bounds import RowBounds
from onnxkiln.lower.row_table import RowTable
from onnxkiln.microkernels.decoding import ParameterPlace
from onnxkiln.microkernels.tiles import MOST_UNPREPARED_ROWS, Role, TileArguments
from onnxkiln.prims import kiln
from onnxkiln.prims.encodings import panel_operands
from onnxkiln.prims.index_maps import (
    Index,
    delinearize,
    generic_index,
    linearize,
    shape_of,
    stretched_index,
    view_chain,
    view_offset,
)
from onnxkiln.schedules.gemm import GemmPlan, GemmSchedule
from onnxkiln.symbolic import (
    Size,
    ceil_div,
    equal,
    free_symbols,
    less,
    less_equal,
    size_max,
    size_min,
    size_select,
    stride_of,
)
from onnxkiln.target import CACHE_LINE

_PRECISION = 256  # of a fixed-point fraction, which saves a division for each tile


class Corner(NamedTuple):
    """The first result of a block."""

    batch: Index
    row: Size
    column: Size
    is_direct: Size  # whether its tiles write the result themselves


def gemm_of(kernel: Kernel, given: Index = ()) -> Gemm | InlineGemm:
    """For the rows whose indices start with `given`."""
    return (InlineGemm if kernel.schedule(GemmSchedule).inline_axes else Gemm)(kernel, given)


class Gemm:
    def __init__(self, kernel: Kernel, given: Index = ()) -> None:
        """It does only the rows whose indices start with `given`."""
        (op,) = kernel.ops_named(kiln.CONTRACT)
        self.kernel, self.b, self.op = kernel, kernel.b, op
        self.schedule = schedule = kernel.schedule(GemmSchedule)
        self.plan = plan = GemmPlan.of(op, schedule, kernel.task.cpu)
        self.tile, self.depth, self.height = plan.tile, plan.depth, schedule.block_rows
        self.spans = ceil_div(plan.whole_groups, schedule.span) + (plan.narrow_tile is not None)
        self.a, (self.panels, *self.parameters) = op.operands[0], panel_operands(op)
        task, batch, shape = kernel.task, op.attrs["batch"], shape_of(op.result)
        self.batch_shape, self.columns = shape[:batch], shape[-1]
        self.batches = () if plan.groups_are_batches else self.batch_shape  # to loop over
        self.given, self.row_shape = given, shape[batch + len(given) : -1]
        self.row_count = element_count(self.row_shape)
        # The block whose rows are located outlasts a task, in the word that a launch clears.
        is_remembered = task.count != 1 and task.scratch_bytes == 0
        self.located = task.allocate(I64, 1) if is_remembered else None
        emitter = plan.microkernel.emitter
        packer = emitter.packer
        packed_rows = size_min(self.height, self.row_count)
        self.packed = None
        if packer:
            self.packed = PackedRows(task, plan, packer, packed_rows, "balanced" in op.attrs)
        self.bounds = RowBounds(task, plan, packed_rows) if emitter.needs_bounds else None
        self.table = RowTable(task, self.a, given, self.row_shape, self.height)
        kept_rows = self.tile.rows if self.depth.passes == 1 else self.height
        self.span_width = schedule.span * self.tile.width
        stride = self.stride_in_result()
        self.may_be_direct, self.result_stride = stride is not None, 0 if stride is None else stride
        if not self.may_be_direct or self.columns_overrun:
            self.sums = task.allocate(
                storage_type(self.tile.panels.form.sums), kept_rows * self.span_width
            )
        self.is_shared = less(MOST_UNPREPARED_ROWS, self.row_count) if plan.prepared else 0
        if plan.prepared:
            dtype, count = plan.prepared
            self.prepared = task.allocate(storage_type(dtype), schedule.span * count)

    def stride_in_result(self) -> Size | None:
        """Between rows, if there is no epilogue and the tiles can write the result themselves."""
        (output, *others), shape = self.kernel.outputs, shape_of(self.op.result)
        if others or output.core is not self.op.result:
            return None
        if self.columns_overrun and less(self.span_width, self.columns) == 0:
            return None
        space = (*shape[: len(self.batch_shape) + len(self.given)], self.row_count, self.columns)
        *outer, row, column = generic_index(space)
        index = (*outer, *delinearize(row, self.row_shape), column)
        offset = output.offset(stretched_index(index, shape))
        if self.plan.groups_are_batches and stride_of(offset, outer[0]) != self.tile.width:
            return None
        stride = stride_of(offset, row)
        if stride is None or stride_of(offset, column) != 1:
            return None
        return None if any(each.extent is not None for each in free_symbols(stride)) else stride

    @property
    def columns_overrun(self) -> bool:
        """Whether the last tile may have more than are left."""
        return not isinstance(self.columns, int) or self.columns % self.tile.lanes != 0

    def corner(self, batch: Index, row: Size, column: Size) -> Corner:
        fits = less_equal(column + self.span_width, self.columns) if self.columns_overrun else 1
        return Corner(batch, row, column, fits if self.may_be_direct else 0)

    def run(self) -> None:
        b, tiles = self.b, ceil_div(self.row_count, self.tile.rows)
        even = b.quotient(tiles, ceil_div(self.row_count, self.height), rounds_up=True)
        height = b.at_most(even * self.tile.rows, self.height)
        self.height = height if isinstance(height, int) and height else self.height
        # Interleaved batches share their rows' cache lines, so they take turns within a block.
        outer, inner = ((), self.batches) if self.plan.interleaving else (self.batches, ())
        units = (
            *outer,
            b.quotient(self.row_count, height, rounds_up=True),
            *inner,
            self.spans,
        )
        share = self.kernel.task.share(element_count(units))

        def unit(number: Size) -> None:
            *batch, span = map(self.b.in_range, delinearize(number, units), units)
            first = batch.pop(len(outer)) * height
            count = self.b.at_most(self.row_count - first, height)
            within = linearize((*batch[len(outer) :], span), (*inner, self.spans))
            locate = partial(self.locate_rows, tuple(batch), first, count)
            if self.located:
                mark = b.size(number - within + 1, I64)
                known = b.load(self.located, 0, SCALAR, settled=False)
                b.store(self.located, 0, SCALAR, mark)
                b.if_else(b.compare("ne", known, mark), locate)
            else:
                b.when(size_max(equal(within, 0), equal(number, share[0])), locate)
            self.block(tuple(batch), first, count, span)

        self.b.each(element_count(units), unit, share)

    def rows(self, batch: Index, first: Size, count: Size) -> None:
        """One block by all columns, and for all batches if none is given."""

        def one_batch(index: Index) -> None:
            if not self.plan.interleaving:
                self.locate_rows(batch + index, first, count)
            self.b.each(self.spans, partial(self.block, batch + index, first, count))

        if self.plan.interleaving:
            self.locate_rows(batch, first, count)
        outer_loops(self.kernel.task, self.batches[len(batch) :], one_batch, shared=False)

    def locate_rows(self, batch: Index, first: Size, count: Size) -> None:
        self.table.fill((0,) if self.plan.interleaving else batch, first, count)
        if self.packed:
            self.packed.fill(self.buffer(self.a), self.table.offsets, count, self.affine(batch))
        if self.bounds:
            fill = partial(self.bounds.fill, self.buffer(self.a), self.table.offsets, count)
            self.b.when(self.is_shared, fill)

    def buffer(self, operand: Value) -> Buffer:
        return self.kernel.inputs[view_chain(operand)[0]]

    def left_side(self, role: Role) -> tuple[Buffer, Value]:
        """What such a tile reads, and the offsets of the rows in it."""
        if self.packed:
            return Buffer(self.packed.codes), self.packed.offsets
        if self.bounds and self.bounds.lowers and role is Role.READS_PREPARED:
            return Buffer(self.bounds.codes), self.bounds.offsets
        return self.buffer(self.a), self.table.offsets

    def affine(self, batch: Index) -> Value | None:
        """The gains and the offsets of a balanced product."""
        if "balanced" not in self.op.attrs:
            return None
        operand = self.op.operands[-1]
        start = view_offset(operand, stretched_index((*batch, 0, 0), shape_of(operand)))
        return self.b.offset(self.buffer(operand).memory, start)

    def block(self, batch: Index, first: Size, count: Size, span: Size) -> None:
        """`count` rows from `first` on, by one span of columns."""
        b, tile, depth, plan = self.b, self.tile, self.depth, self.plan
        right, *parameters = map(self.buffer, (self.panels, *self.parameters))
        group, groups = self.groups_in(span)
        if plan.groups_are_batches:
            batch, group = (group,), 0
        corner = self.corner(batch, first, group * tile.width)
        is_direct = corner.is_direct
        group_start, panel_stride = self.group_place(self.panels, batch, group)
        tiles, line, step = ceil_div(count, tile.rows), tile.panels.line, tile.panels.step
        share = b.quotient(line * _PRECISION, count)
        # A tile of one or two rows would wait for its adders, so the last two share theirs evenly.
        full = b.in_range(size_max(tiles - 2, 0), self.height) * tile.rows
        middle = b.at_most(size_select(less(1, tiles), (count + full + 1) // 2, count), count)

        def one_pass(number: Size) -> None:
            sizes, strides = ([axis[i] for axis in depth.outer] for i in (0, 1))
            *outer, chunk = delinearize(number, (*sizes, depth.chunks))
            skipped = chunk * depth.chunk
            steps = b.at_most(depth.steps - skipped, depth.chunk)
            a_start = sum(map(operator.mul, outer, strides), skipped * step)
            a_start += batch[0] * plan.interleaving if plan.interleaving else 0
            done = linearize(outer, sizes) * depth.taps * depth.steps + skipped
            panels = b.offset(right.memory, group_start - right.first + done * line)
            length, is_last = depth.taps * steps, equal(number, depth.passes - 1)
            other_panels = self.schedule.span * tile.panel_count - 1
            following = length * line + is_last * other_panels * panel_stride
            decoding = [each.memory for each in parameters]
            if tile.panels.encoding:
                decoding += map(b.size, self.parameter_place(batch, group, done * step))

            def call(role: Role, top: Size, rows: Size) -> None:
                left, offsets = self.left_side(role)
                # Each tile prefetches a part of what follows, in proportion to the time it takes.
                given = TileArguments(
                    left_start=a_start - left.first,
                    panel_stride=panel_stride,
                    sum_stride=size_select(is_direct, self.result_stride, self.span_width),
                    groups=size_select(self.is_doubled(rows), groups // 2, groups),
                    group_stride=plan.groups_are_batches * (plan.interleaving or 0),
                    taps=depth.taps,
                    tap_stride=depth.line.stride,
                    line_taps=depth.line.size,
                    line_gap=depth.lines.stride - depth.line.size * depth.line.stride,
                    steps=steps,
                    resumes=number,
                    prefetch_start=following + length * (share * top // _PRECISION),
                    prefetch_stride=ceil_div(share * rows, _PRECISION),
                )
                table = b.offset(offsets, top)
                buffers = [left.memory, table, panels, self.sums_from(corner, top)]
                more = [self.packed.parameters_of(number, top)] if self.packed else []
                more += [] if role is Role.WHOLE else [self.prepared]
                if self.bounds and role is Role.PREPARES:
                    more += self.bounds.arguments(done * step, steps)
                self.call(role, rows, span, [*buffers, *map(b.size, given), *decoding, *more])

            def one_tile(position: Size) -> None:
                top = b.at_most(position * tile.rows, middle)
                is_inner = less(position, tiles - 1)
                stop = size_select(is_inner, size_min(top + tile.rows, middle), count)
                rows = b.at_most(stop - top, tile.rows)
                b.when(is_last, partial(self.prefetch, corner, top, rows))
                b.when(1 - self.is_shared, partial(call, Role.WHOLE, top, rows))
                b.when(self.is_shared, partial(call, Role.READS_PREPARED, top, rows))
                b.when(is_last * (1 - is_direct), partial(self.finish, corner, top, rows, groups))

            b.when(self.is_shared, partial(call, Role.PREPARES, 0, 1))
            b.each(tiles, one_tile)

        b.each(depth.passes, one_pass)

    def is_narrow(self, span: Size) -> Size:
        return equal(span, self.spans - 1) if self.plan.narrow_tile else 0

    def is_doubled(self, rows: Size) -> Size:
        """Whether a tile of so many rows takes two groups at once."""
        return less(rows, 3) if self.plan.may_double and self.schedule.span % 2 == 0 else 0

    def groups_in(self, span: Size) -> tuple[Size, Size]:
        """The first, and their number."""
        most, whole, is_narrow = self.schedule.span, self.plan.whole_groups, self.is_narrow(span)
        if whole % most == 0:
            return span * most, most - (most - 1) * is_narrow
        first = self.b.at_most(span * most, whole) if self.plan.narrow_tile else span * most
        return first, self.b.at_most(whole + is_narrow - first, most)

    def first_sum(self, top: Size) -> Size:
        return 0 if self.depth.passes == 1 else top * self.span_width

    def sums_from(self, corner: Corner, top: Size) -> Value:
        b, is_direct = self.b, corner.is_direct

        def in_scratch() -> list[Value]:
            return [b.offset(self.sums, self.first_sum(top))]

        def in_result() -> list[Value]:
            (output,), origin = self.kernel.outputs, (*self.given, *[0] * len(self.row_shape))
            buffer = self.kernel.results[output.value]
            start = output.offset((*corner.batch, *origin, corner.column)) - buffer.first
            return [b.offset(buffer.memory, start + (corner.row + top) * self.result_stride)]

        if isinstance(is_direct, int):
            return (in_result if is_direct else in_scratch)()[0]
        return b.if_else(b.condition(is_direct), in_result, in_scratch)[0]

    def group_place(self, panels: Value, batch: Index, group: Size) -> tuple[Size, Size]:
        """Where a group's first column starts, and the stride of panels."""
        shape, width = shape_of(panels), self.tile.panels.width
        stride, column = element_count(shape[len(batch) + 1 :]), group * self.tile.width
        corner = stretched_index((*batch, *[0] * (len(shape) - len(batch))), shape)
        within = 0 if shape[-1] == 1 else column % width  # a panel's columns may share a scale
        return view_offset(panels, corner) + column // width * stride + within, stride

    def parameter_place(self, batch: Index, group: Size, depth: Size) -> ParameterPlace:
        if not self.parameters:
            return ParameterPlace(0, 0, depth)
        start, stride = self.group_place(self.parameters[-1], batch, group)
        if self.packed and (block := self.op.attrs["block"]):
            start += depth // block * self.tile.panels.width
        return ParameterPlace(start, stride, depth)

    def heights(self, role: Role) -> list[int]:
        """Of the tiles that can occur."""
        tallest = self.tile.rows
        if role is Role.PREPARES:
            return [1]
        if isinstance(self.row_count, int):
            last = (self.row_count - 1) % self.height + 1
            shared = last - max(math.ceil(last / tallest) - 2, 0) * tallest
            ends = [last] if last <= tallest else [shared // 2, (shared + 1) // 2]
            return sorted({*ends, *[tallest] * (self.row_count > shared)})
        if role is Role.WHOLE and self.plan.prepared:
            tallest = min(tallest, MOST_UNPREPARED_ROWS)
        return list(range(1, tallest + 1))

    def call(self, role: Role, rows: Size, span: Size, arguments: list[Value]) -> None:
        """Calls the tile that has `rows` rows and the span's width."""
        heights, widths = self.heights(role), [self.tile, self.plan.narrow_tile]
        microkernel, shared = self.plan.microkernel, self.kernel.task.shared_function
        tiles = (
            replace(t, rows=n, vectors=t.vectors * (2 if self.is_doubled(n) else 1), role=role)
            for t in filter(None, widths)
            for n in heights
        )
        names = tuple(shared((microkernel.name, t), partial(microkernel.build, t)) for t in tiles)
        if len(names) == 1:
            self.b.effect("func.call", arguments, callee=names[0])
            return
        is_whole = heights == list(range(1, len(heights) + 1))
        position = rows - 1 if is_whole else sum(less(each, rows) for each in heights[:-1])
        choice = self.b.size(self.is_narrow(span) * len(heights) + position)
        self.b.effect("kiln.call_one_of", [choice, *arguments], callees=names)

    def prefetch(self, corner: Corner, top: Size, rows: Size) -> None:
        """What the epilogue reads and writes then arrives while the tile is summed."""
        line = CACHE_LINE // self.kernel.epilogue_itemsize

        def one_row(row: Size) -> None:
            outer = (*corner.batch, *self.table.index(corner.row, top + row))
            for column in range(0, self.span_width, line):
                self.kernel.prefetch_epilogue(self.op.result, (*outer, corner.column + column))

        is_a_stream = self.spans == 1  # which the CPU follows by itself
        if not is_a_stream and any(buffer.settled for buffer in self.kernel.epilogue_buffers):
            self.b.each(rows, one_row)

    def finish(self, corner: Corner, top: Size, rows: Size, groups: Size) -> None:
        """Takes the sums of one call through the elementwise epilogue into the results."""
        b, kernel, result, start = self.b, self.kernel, self.op.result, corner.column
        width = self.schedule.epilogue_lanes
        batches: Size = 1
        most = groups * self.tile.width if self.plan.narrow_tile else self.span_width
        if self.plan.groups_are_batches:
            batches, columns = groups, self.columns
        elif self.columns % self.tile.width == 0:
            columns = groups * self.tile.width
        elif self.columns % width == 0:
            columns = b.at_most((self.columns - start) // width, most // width) * width
        else:
            columns = b.at_most(self.columns - start, most)

        def one_row(position: Index) -> None:
            row, later = position
            batch = tuple(each + later for each in corner.batch)
            outer = (*batch, *self.table.index(corner.row, top + row))
            sums = self.first_sum(top) + row * self.span_width + later * self.tile.width

            def step(column: Size, lanes: Lanes, carried: Sequence[Value]) -> Sequence[Value]:
                total = b.load(self.sums, sums + column, lanes, settled=False)
                kernel.write_epilogue(result, (*outer, start + column), lanes, total)
                return carried

            vector_loop(b, columns, width, step)

        outer_loops(kernel.task, (rows, batches), one_row, shared=False)
