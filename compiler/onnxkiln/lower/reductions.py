"""Kernels that reduce: pooling, depthwise convolution, softmax, normalisations.

A row is all that one result is reduced from. Reductions are passes over the row while it is in
cache, and a last pass writes the results that have the row's full size.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple, cast

from onnxkiln.ir import Op, Value, element_count
from onnxkiln.loops.ops import register_type
from onnxkiln.loops.sizes import SCALAR, Lanes
from onnxkiln.lower.kernel import Buffer, Kernel, Reader
from onnxkiln.lower.nests import (
    outer_loops,
    summing_loop,
    vector_loop,
    vector_nest,
)
from onnxkiln.lower.terms import Terms
from onnxkiln.prims import kiln
from onnxkiln.prims.index_maps import (
    Index,
    delinearize,
    linearize,
    shape_of,
)
from onnxkiln.prims.queries import tensor_type
from onnxkiln.schedules.kernels import Output, aligned_values, is_costly
from onnxkiln.schedules.nests import NO_LOOP, Loop, place_all
from onnxkiln.schedules.reductions import (
    ReduceSchedule,
    RowLoops,
    Rows,
    is_float_sum,
)
from onnxkiln.symbolic import Dim, Size, ceil_div, less_equal, size_min
from onnxkiln.target import CACHE_LINE

Totals = dict[Value, Value]
Window = list[list[list[Index]]]  # by line, by tap, by row
Step = Callable[[Window, Lanes, Sequence[Value]], Sequence[Value]]


class Saved(NamedTuple):
    """Where a costly value is kept, from the pass of the reduction that needs it `first`."""

    first: Op
    memory: Value
    offset: Callable[[int, Index], Size]  # by the number of a row among those jammed


class Reductions:
    def __init__(self, kernel: Kernel, given: Index = ()) -> None:
        """It does only the rows whose indices start with `given`."""
        self.kernel, self.b, self.given = kernel, kernel.b, given
        self.schedule, self.rows = kernel.schedule(ReduceSchedule), Rows.of(kernel.body)
        self.loops = RowLoops.of(self.schedule.loops, self.rows, len(given))
        self.along = self.loops.along
        costly = self.rows.costly_values() if self.schedule.saves else {}
        self.row_length = element_count(self.rows.space[axis] for axis in self.rows.axes)
        self.slowest = next(filter(_is_slow, self.rows.reduces), None)
        self.saved = {v: self.save(v, op, is_alone=len(costly) == 1) for v, op in costly.items()}

    def save(self, value: Value, first: Op, *, is_alone: bool) -> Saved:
        """A lone value waits where its result will go, which leaves more room in the cache."""
        kernel, rows, dtype = self.kernel, self.rows, tensor_type(value).dtype
        jam = self.schedule.jam
        for output in rows.full if is_alone and jam == 1 else ():
            buffer, fits = kernel.results[output.value], tensor_type(output.value).dtype is dtype
            if fits and buffer.settled and not output.path:
                return Saved(first, buffer.memory, partial(self.in_result, buffer))

        memory = kernel.task.allocate(register_type(dtype), jam * self.row_length)
        return Saved(first, memory, self.in_scratch)

    def in_result(self, buffer: Buffer, row: int, index: Index) -> Size:
        return buffer.offset(index, self.rows.space)

    def in_scratch(self, row: int, index: Index) -> Size:
        axes, space = self.rows.axes, self.rows.space
        return row * self.row_length + linearize([index[a] for a in axes], [space[a] for a in axes])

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

        b, jam, shape = self.b, self.schedule.jam, self.rows.kept_shape

        def together(group: Size) -> None:
            rows = [group * jam, *(size_min(group * jam + i, count - 1) for i in range(1, jam))]
            numbers = (b.in_range(first + row, element_count(shape)) for row in rows)
            self.finish_rows([delinearize(each, shape) for each in numbers], SCALAR)

        b.each(ceil_div(count, jam), together)

    def finish_rows(self, starts: list[Index], lanes: Lanes) -> None:
        """Everything for the rows that begin at `starts`."""
        totals: list[Totals] = [{} for _ in starts]
        for ops in self.rows.passes():
            self.reduce(ops, starts, lanes, totals)
        for start, total in zip(starts, totals, strict=True):
            self.write(self.rows.short, Reader(self.kernel, lanes, total), start)

        def finish(window: Window, lanes: Lanes, carried: Sequence[Value]) -> Sequence[Value]:
            for indices in itertools.chain(*window):
                readers = [self.reader(indices, row, lanes, totals) for row in range(len(starts))]
                # A row may come twice, and be overwritten in place.
                for reader, index in zip(readers, indices, strict=True):
                    for output in self.rows.full:
                        reader.read(output.core, self.rows.place(output.core, index))
                for reader, index in zip(readers, indices, strict=True):
                    self.write(self.rows.full, reader, index)
            return carried

        if self.rows.full:
            self.sweep(self.loops.reduced, starts, lanes, finish, ())

    def write(self, outputs: Sequence[Output], reader: Reader, index: Index) -> None:
        for output in outputs:
            reader.write(output, self.rows.place(output.core, index))

    def reader(self, indices: list[Index], row: int, lanes: Lanes, totals: list[Totals]) -> Reader:
        reader, index = Reader(self.kernel, lanes, totals[row]), indices[row]
        for value, (op, memory, offset) in self.saved.items():
            if op.result in totals[row]:
                element = self.b.load(memory, offset(row, index), lanes, settled=False)
                reader.known[value, self.rows.place(value, index)] = element
        return reader

    def prefetch(self, index: Index, lanes: Lanes) -> None:
        """What the quick passes would wait for: this row's results, and the next row."""
        kernel, place = self.kernel, self.rows.place
        wanted = [
            (x.value, kernel.results[x.value], x.offset(place(x.core, index)))
            for x in self.rows.full
        ]
        for value in aligned_values(self.rows.reduces[0].operands):
            if buffer := kernel.inputs.get(value):
                offset = buffer.offset(place(value, index), shape_of(value))
                wanted.append((value, buffer, offset + self.schedule.jam * self.row_length))
        for value, buffer, offset in wanted:
            if not lanes.mask and not self.b.varies(first := offset - lanes.position):
                for start in range(0, lanes.count, CACHE_LINE // tensor_type(value).dtype.itemsize):
                    kernel.prefetch(buffer, first + start)

    def reduce(
        self, ops: list[Op], starts: list[Index], lanes: Lanes, totals: list[Totals]
    ) -> None:
        """Adds their results to the `totals` of each row."""
        b, is_along = self.b, self.along is not NO_LOOP
        all_terms = [Terms(self.kernel, op, self.saved) for op in ops]
        sums = list(itertools.product(range(len(starts)), all_terms))

        def step(window: Window, lanes: Lanes, carried: Sequence[Value]) -> Sequence[Value]:
            results = []
            for (row, terms), so_far in zip(sums, carried, strict=True):
                lines = [
                    [(self.reader(at, row, lanes, totals), at[row]) for at in line]
                    for line in window
                ]
                result = terms.take(lines, so_far)
                if is_along:
                    self.look_ahead(terms.op, row, *lines[0][0])
                results.append(
                    b.select(lanes.mask, result, so_far) if is_along and lanes.mask else result
                )
            return results

        width = self.schedule.lanes if is_along else lanes.count
        initial = [terms.nothing(width) for _, terms in sums]
        results = self.sweep(
            self.loops.reduced, starts, lanes, step, initial, sums=is_float_sum(ops[0])
        )
        for (row, terms), result in zip(sums, results, strict=True):
            totals[row][terms.op.result] = (
                b.fold_lanes(result, terms.combine) if is_along else result
            )

    def look_ahead(self, op: Op, row: int, reader: Reader, index: Index) -> None:
        """Saves and fetches what later passes need."""
        for value, (first, memory, offset) in self.saved.items():
            if first is op:
                element = reader.read(value, self.rows.place(value, index))
                self.b.store(memory, offset(row, index), reader.lanes, element)
        if op is self.slowest:
            self.prefetch(index, reader.lanes)

    def sweep(
        self,
        loops: Sequence[Loop],
        indices: list[Index],
        lanes: Lanes,
        step: Step,
        carried: Sequence[Value],
        *,
        sums: bool = False,
    ) -> Sequence[Value]:
        """One pass over the rows. With `sums`, each step adds to the carried floats."""
        taps = element_count(loop.extent for loop in loops)
        if self.along is NO_LOOP and taps in range(max(self.schedule.unroll, 1) + 1):
            return step(_window(loops, indices), lanes, carried) if taps else carried
        if not loops:

            def vector(i: Size, lanes: Lanes, values: Sequence[Value]) -> Sequence[Value]:
                return step([[[self.along.place(x, i) for x in indices]]], lanes, values)

            width = self.schedule.lanes
            return vector_loop(self.b, self.along.extent, width, vector, carried, sums=sums)

        def body(position: Size, values: Sequence[Value]) -> Sequence[Value]:
            placed = [loops[0].place(index, position) for index in indices]
            return self.sweep(loops[1:], placed, lanes, step, values, sums=sums)

        return (partial(summing_loop, self.b) if sums else self.b.loop)(
            loops[0].extent, body, carried
        )


def _is_slow(reduce: Op) -> bool:
    return any(each.op and is_costly(each.op) for each in aligned_values(reduce.operands))


def _window(loops: Sequence[Loop], indices: list[Index]) -> Window:
    """A line for each step of the first loop."""
    taps = itertools.product(*(range(cast(int, loop.extent)) for loop in loops))
    lines = itertools.groupby(taps, key=lambda tap: tap[:1])
    return [[[place_all(loops, x, tap) for x in indices] for tap in line] for _, line in lines]
