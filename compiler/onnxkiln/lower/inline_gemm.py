"""The loops of a small `kiln.contract`, whose tiles are part of the kernel's own function.

Calling a micro-kernel, finding its rows and storing its sums would take as long as a dozen steps.
Here the strides are known, and the sums stay in registers for the epilogue.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple, cast

from onnxkiln.ir import Shape, Value, element_count
from onnxkiln.loops.ops import storage_type, with_lanes
from onnxkiln.lower.kernel import Kernel
from onnxkiln.lower.nests import outer_loops
from onnxkiln.microkernels.emitter import add_product
from onnxkiln.prims import kiln
from onnxkiln.prims.index_maps import (
    Index,
    delinearize,
    shape_of,
    stretched_index,
    view_chain,
    view_offset,
)
from onnxkiln.schedules.gemm import Axis, GemmPlan, GemmSchedule
from onnxkiln.symbolic import Size, ceil_div, less, size_max, size_min

_HALVED_HEIGHTS = 4, 6


class Line(NamedTuple):
    """Rows that a tile can take together: those whose indices in the result start alike."""

    batch: Index  # empty if the batches take turns within a tile
    start: Index
    shape: Shape


class InlineGemm:
    def __init__(self, kernel: Kernel, given: Index = ()) -> None:
        """It does only the rows whose indices start with `given`."""
        (op,) = kernel.ops_named(kiln.CONTRACT)
        self.kernel, self.b, self.op, self.given = kernel, kernel.b, op, given
        self.schedule = kernel.schedule(GemmSchedule)
        self.plan = GemmPlan.of(op, self.schedule, kernel.task.cpu)
        self.tile, batch, shape = self.plan.tile, op.attrs["batch"], shape_of(op.result)
        self.batches, self.columns = shape[:batch], cast(int, shape[-1])
        self.row_shape = shape[batch + len(given) : -1]
        # Interleaved batches share their rows' cache lines, so they take turns within a tile.
        self.outer_batches = () if self.plan.interleaving else self.batches

    def run(self) -> None:
        b, task, batch = self.b, self.kernel.task, len(self.outer_batches)
        split = max(len(self.row_shape) - cast(int, self.schedule.inline_axes), 0)
        lines, shape = (*self.outer_batches, *self.row_shape[:split]), self.row_shape[split:]
        tiles = ceil_div(element_count(shape), self.tile.rows)
        start, stop = task.share(element_count(lines) * tiles)

        def one_line(number: Size) -> None:
            index = tuple(map(b.in_range, delinearize(number, lines), lines))
            line, done = Line(index[:batch], (*self.given, *index[batch:]), shape), number * tiles
            if task.count == 1:
                return self.tiles(line, 0, tiles)
            first = b.name(b.size(size_max(start - done, 0)), None)
            return self.tiles(line, first, b.at_most(stop - done, tiles))

        mine = b.quotient(start, tiles), b.quotient(stop, tiles, rounds_up=True)
        b.each(element_count(lines), one_line, None if task.count == 1 else mine)

    def rows(self, batch: Index, first: Size, count: Size) -> None:
        """One block by all columns, and for all batches if none is given."""
        start, tiles = first // self.tile.rows, ceil_div(count, self.tile.rows)

        def one_batch(index: Index) -> None:
            self.tiles(Line(batch + index, (), self.row_shape), start, start + tiles)

        outer_loops(self.kernel.task, self.outer_batches[len(batch) :], one_batch, shared=False)

    def tiles(self, line: Line, first: Size, stop: Size) -> None:
        """A range of them. A line's last is short, or goes row by row if its height is open."""
        b, height, length = self.b, self.tile.rows, element_count(line.shape)
        whole, rest = length // height, length % height

        def some_rows(top: Size, count: int) -> None:
            top = b.in_range(top, length - count + 1)
            rows = [(*line.start, *delinearize(top + n, line.shape)) for n in range(count)]

            def one_batch(index: Index) -> None:
                self.all_columns(line.batch + index, rows)

            outer_loops(self.kernel.task, self.batches[len(line.batch) :], one_batch, shared=False)

        def last_rows() -> None:
            if isinstance(rest, int):
                some_rows(whole * height, rest)
            else:
                b.each(rest, lambda row: some_rows(whole * height + row, 1))

        b.each(whole, lambda n: some_rows(n * height, height), (first, size_min(stop, whole)))
        if rest != 0:
            b.when(less(size_max(whole, first), stop), last_rows)

    def all_columns(self, batch: Index, rows: Sequence[Index]) -> None:
        left = [self.place(self.op.operands[0], (*batch, *row)) for row in rows]
        width, height = self.width_for(len(rows)), len(rows)
        whole, rest = divmod(self.columns, width)
        # A last vector alone would wait for its adders, so it joins a group, in tiles half as tall.
        if whole and 0 < rest <= self.tile.lanes and height in _HALVED_HEIGHTS:
            whole, rest, height = whole - 1, rest + width, height // 2
        self.b.each(whole, lambda group: self.one_tile(batch, rows, left, group * width, width))
        for top in range(0, len(rows) if rest else 0, height):
            some = slice(top, top + height)
            self.one_tile(batch, rows[some], left[some], whole * width, rest)

    def width_for(self, rows: int) -> int:
        """A tile of one or two rows would wait for its adders, so it takes several groups."""
        groups = -(-self.columns // self.tile.width)
        most = max(self.tile.rows // (rows + 1), 1) if self.tile.repeats else 1
        return self.tile.width * max(n for n in range(1, most + 1) if groups % n == 0)

    def place(self, operand: Value, start: Index) -> Value:
        """Of the first element whose index starts so."""
        buffer, shape = self.kernel.inputs[view_chain(operand)[0]], shape_of(operand)
        index = stretched_index((*start, *[0] * (len(shape) - len(start))), shape)
        return self.b.offset(buffer.memory, view_offset(operand, index) - buffer.first)

    def one_tile(
        self, batch: Index, rows: Sequence[Index], left: Sequence[Value], first: Size, count: int
    ) -> None:
        """`count` columns from `first` on."""
        starts = range(0, count, self.tile.lanes)
        sums = self.sums(batch, left, [first + at for at in starts])
        for number, row in enumerate(rows):
            self.finish_row((*batch, *row), first, count, sums[number * len(starts) :])

    def finish_row(self, row: Index, first: Size, count: int, sums: Sequence[Value]) -> None:
        """In steps of a power of two of vectors."""
        lanes, done = self.tile.lanes, 0
        while done < count:
            most = min(self.schedule.epilogue_lanes, count - done + lanes - 1)
            vectors = 1 << max(most // lanes, 1).bit_length() - 1
            active = self.b.lanes(vectors * lanes, min(count - done, vectors * lanes))
            total = self.joined(sums[done // lanes :][:vectors])
            index = (*row, first + done + active.position)
            self.kernel.write_epilogue(self.op.result, index, active, total)
            done += active.count

    def joined(self, vectors: Sequence[Value]) -> Value:
        if (half := len(vectors) // 2) == 0:
            return vectors[0]
        low, high = map(self.joined, (vectors[:half], vectors[half:]))
        return self.b.shuffle(low, high, range(len(vectors) * self.tile.lanes))

    def sums(self, batch: Index, left: Sequence[Value], columns: Sequence[Size]) -> Sequence[Value]:
        """For each row, a vector from each of the `columns` on. Its terms keep their order."""
        b, right, width = self.b, self.op.operands[1], self.tile.panels.width
        form = self.tile.panels.form
        lanes, run = b.lanes(self.tile.lanes), b.lanes(form.run)
        panels = [(self.place(right, (*batch, each // width)), each % width) for each in columns]

        def one_step(offset: Size, step: Size, totals: Sequence[Value]) -> Sequence[Value]:
            vectors = [
                b.load(panel, step * width + lane + lanes.position, lanes, settled=False)
                for panel, lane in panels
            ]
            factors = (b.load(row, offset + run.position, run, settled=False) for row in left)
            pairs = ((factor, vector) for factor in factors for vector in vectors)
            return [
                add_product(b, form, *pair, total)
                for pair, total in zip(pairs, totals, strict=True)
            ]

        def over(
            axes: Sequence[Axis], offset: Size, step: Size, totals: Sequence[Value]
        ) -> Sequence[Value]:
            if not axes:
                for at in range(unrolled):
                    totals = one_step(offset + at * form.run, step * unrolled + at, totals)
                return totals
            (size, stride), *inner = axes
            return b.loop(
                size,
                lambda at, totals: over(inner, offset + at * stride, step * size + at, totals),
                totals,
            )

        *axes, (length, _) = self.plan.source_axes
        steps = length // form.run
        most = self.plan.microkernel.most_unrolled(self.tile) if len(left) == self.tile.rows else 1
        unrolled = max(n for n in range(1, most + 1) if steps % n == 0)
        element = storage_type(form.sums)
        zeros = [b.constant(0, with_lanes(element, lanes.count))] * (len(left) * len(columns))
        return over([*axes, Axis(steps // unrolled, unrolled * form.run)], 0, 0, zeros)
