"""Kernels that reduce: pooling, depthwise convolution, softmax, normalisations.

A row is all that one result is reduced from. Each reduction is one pass over the row while it is in
cache, and a last pass writes the results that have the row's full size.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from functools import partial
from typing import cast

from onnxkiln.ir import Op, Value, element_count
from onnxkiln.loops.elementwise import scalar_function
from onnxkiln.loops.ops import register_type, with_lanes
from onnxkiln.loops.sizes import SCALAR, Lanes
from onnxkiln.lower.byte_sums import Factors, add_taps
from onnxkiln.lower.kernel import Kernel, Reader
from onnxkiln.lower.nests import (
    outer_loops,
    summing_loop,
    vector_loop,
    vector_nest,
)
from onnxkiln.prims import kiln
from onnxkiln.prims.index_maps import (
    Index,
    delinearize,
    linearize,
)
from onnxkiln.prims.queries import tensor_type
from onnxkiln.prims.scalar import reduction_identity
from onnxkiln.schedules.kernels import Output
from onnxkiln.schedules.nests import NO_LOOP, Loop, place_all
from onnxkiln.schedules.reductions import (
    ReduceSchedule,
    RowLoops,
    Rows,
    paired_product,
    summed_product,
)
from onnxkiln.symbolic import Dim, Size, ceil_div, less_equal, size_min

Step = Callable[[list[Index], Lanes, Sequence[Value]], Sequence[Value]]
Taps = Callable[[list[list[list[Index]]], Sequence[Value]], Sequence[Value]]


class Reductions:
    def __init__(self, kernel: Kernel, given: Index = ()) -> None:
        """It does only the rows whose indices start with `given`."""
        self.kernel, self.b, self.given = kernel, kernel.b, given
        self.schedule, self.rows = kernel.schedule(ReduceSchedule), Rows.of(kernel.body)
        self.loops = RowLoops.of(self.schedule.loops, self.rows, len(given))
        self.along = self.loops.along
        costly = self.rows.costly_values() if self.schedule.saves else {}
        length = element_count(self.rows.space[axis] for axis in self.rows.axes)
        self.saved = {
            value: (op, kernel.task.allocate(register_type(tensor_type(value).dtype), length))
            for value, op in costly.items()
        }

    def run(self) -> None:
        jam = self.schedule.jam
        can_jam = less_equal(jam, self.loops.kept[-1].extent) if jam > 1 else 0
        self.b.when(can_jam, partial(self.all_rows, jam))
        self.b.when(1 - can_jam, partial(self.all_rows, 1))

    def all_rows(self, jam: int) -> None:
        task, kept, across = self.kernel.task, self.loops.kept, self.loops.across
        origin = (*self.given, *[0] * len(self.rows.space[len(self.given) :]))
        extents = [loop.extent for loop in kept]
        if jam > 1:
            extents[-1] = ceil_div(extents[-1], jam)

        def body(positions: Index, position: Size, lanes: Lanes) -> None:
            indices = [place_all([*kept, across], origin, (*positions, position))]
            if jam > 1:  # the last group may overlap the one before
                start = size_min(positions[-1] * jam, kept[-1].extent - jam)
                if isinstance(kept[-1].extent, Dim):
                    start = self.b.in_range(start, kept[-1].extent - jam + 1)
                indices = [kept[-1].place(indices[0], start + i) for i in range(jam)]
            self.finish_rows(indices, lanes)

        if self.along is not NO_LOOP:
            outer_loops(task, extents, lambda positions: body(positions, 0, SCALAR), shared=True)
            return
        width, extent = self.schedule.lanes, across.extent
        has_windows = bool(self.kernel.ops_named(kiln.WINDOW))
        if not (isinstance(extent, int) and extent > width and extent % width and has_windows):
            vector_nest(task, extents, extent, width, body)
            return

        def overlapping(positions: Index) -> None:
            """The last vector repeats some lanes, as a mask would slow each of its many reads."""
            start, lanes = size_min(positions[-1] * width, extent - width), self.b.lanes(width)
            body(positions[:-1], self.b.in_range(start, extent - width + 1) + lanes.position, lanes)

        outer_loops(task, [*extents, ceil_div(extent, width)], overlapping, shared=True)

    def some_rows(self, first: Size, count: Size) -> None:
        """`count` rows of all, from `first` on."""

        def one(row: Size) -> None:
            number = self.b.in_range(first + row, element_count(self.rows.kept_shape))
            self.finish_rows([delinearize(number, self.rows.kept_shape)], SCALAR)

        self.b.each(count, one)

    def finish_rows(self, starts: list[Index], lanes: Lanes) -> None:
        """Everything for the rows that begin at `starts`."""
        totals: list[dict[Value, Value]] = [{} for _ in starts]
        for op in self.rows.reduces:
            for total, result in zip(totals, self.reduce(op, starts, lanes, totals), strict=True):
                total[op.result] = result
        for start, total in zip(starts, totals, strict=True):
            self.write(self.rows.short, Reader(self.kernel, lanes, total), start)

        def finish(indices: list[Index], lanes: Lanes, carried: Sequence[Value]) -> Sequence[Value]:
            for index, total in zip(indices, totals, strict=True):
                self.write(self.rows.full, self.reader(index, lanes, total), index)
            return carried

        if self.rows.full:
            self.sweep(self.loops.reduced, starts, lanes, finish, ())

    def write(self, outputs: Sequence[Output], reader: Reader, index: Index) -> None:
        for output in outputs:
            reader.write(output, self.rows.place(output.core, index))

    def reader(self, index: Index, lanes: Lanes, totals: dict[Value, Value]) -> Reader:
        reader = Reader(self.kernel, lanes, totals)
        for value, (op, memory) in self.saved.items():
            if op.result in totals:
                element = self.b.load(memory, self.row_offset(index), lanes, settled=False)
                reader.known[value, self.rows.place(value, index)] = element
        return reader

    def row_offset(self, index: Index) -> Size:
        return linearize(
            [index[a] for a in self.rows.axes], [self.rows.space[a] for a in self.rows.axes]
        )

    def reduce(
        self, op: Op, starts: list[Index], lanes: Lanes, totals: list[dict[Value, Value]]
    ) -> Sequence[Value]:
        b, fn, dtype, source = self.b, op.attrs["fn"], tensor_type(op.result).dtype, op.operands[0]
        is_along = self.along is not NO_LOOP
        product = summed_product(op)

        def step(indices: list[Index], lanes: Lanes, sums: Sequence[Value]) -> Sequence[Value]:
            results = []
            for index, total, so_far in zip(indices, totals, sums, strict=True):
                reader = self.reader(index, lanes, total)
                if product is not None:
                    left, right = reader.operands(product.operands, index)
                    result = b.multiply_add(left, right, so_far)
                else:
                    result = scalar_function(b, fn, dtype, reader.read(source, index), so_far)
                for value, (first, memory) in self.saved.items():
                    if first is op:
                        element = reader.read(value, self.rows.place(value, index))
                        b.store(memory, self.row_offset(index), lanes, element)
                results.append(
                    b.select(lanes.mask, result, so_far) if is_along and lanes.mask else result
                )
            return results

        def paired_taps(lines: list[list[list[Index]]], sums: Sequence[Value]) -> Sequence[Value]:
            def factors(index: Index, total: dict[Value, Value]) -> Factors:
                assert paired is not None
                return self.reader(index, lanes, total).operands(paired.operands, index)

            return [
                add_taps(b, [[factors(tap[row], total) for tap in line] for line in lines], so_far)
                for row, (total, so_far) in enumerate(zip(totals, sums, strict=True))
            ]

        paired = paired_product(op, self.kernel.task.cpu)
        can_pair = paired and lanes.count in range(4, self.kernel.task.cpu.lanes + 1)
        type = with_lanes(register_type(dtype), self.schedule.lanes if is_along else lanes.count)
        nothing = b.constant(reduction_identity(fn, dtype), type)
        sums = self.sweep(
            self.loops.reduced,
            starts,
            lanes,
            step,
            [nothing] * len(starts),
            sums=fn == "add" and dtype.is_float,
            at_once=paired_taps if can_pair else None,
        )
        if not is_along:
            return sums
        return [
            b.fold_lanes(each, lambda x, y: scalar_function(b, fn, dtype, x, y)) for each in sums
        ]

    def sweep(
        self,
        loops: Sequence[Loop],
        indices: list[Index],
        lanes: Lanes,
        step: Step,
        carried: Sequence[Value],
        *,
        sums: bool = False,
        at_once: Taps | None = None,
    ) -> Sequence[Value]:
        """One pass over the rows. With `sums`, each step adds to the carried floats.

        `at_once` takes the place of the steps that are spelt out.
        """
        if not loops:
            if self.along is NO_LOOP:
                return step(indices, lanes, carried)
            return vector_loop(
                self.b,
                self.along.extent,
                self.schedule.lanes,
                lambda i, lanes, values: step(
                    [self.along.place(x, i) for x in indices], lanes, values
                ),
                carried,
                sums=sums,
            )

        def body(position: Size, values: Sequence[Value]) -> Sequence[Value]:
            placed = [loops[0].place(index, position) for index in indices]
            return self.sweep(loops[1:], placed, lanes, step, values, sums=sums, at_once=at_once)

        extent, taps = loops[0].extent, element_count(loop.extent for loop in loops)
        is_short = taps in range(self.schedule.unroll + 1)
        if isinstance(extent, int) and is_short and self.along is NO_LOOP:
            if at_once and taps:
                return at_once(_taps(loops, indices), carried)
            for position in range(extent if taps else 0):
                carried = body(position, carried)
            return carried
        return (partial(summing_loop, self.b) if sums else self.b.loop)(extent, body, carried)


def _taps(loops: Sequence[Loop], indices: list[Index]) -> list[list[list[Index]]]:
    """For each step of the first loop and each of the others together, the index in each row."""
    first, *others = (range(cast(int, loop.extent)) for loop in loops)
    return [
        [[place_all(loops, x, (line, *tap)) for x in indices] for tap in itertools.product(*others)]
        for line in first
    ]
