"""Kernels that reduce: pooling, depthwise convolution, softmax, normalisations.

A row is all that one result is reduced from. Each reduction is one pass over the row while it is in
cache, and a last pass writes the results that have the row's full size.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial

from onnxkiln.ir import Op, Value, element_count
from onnxkiln.loops.approximations import APPROXIMATIONS
from onnxkiln.loops.elementwise import scalar_function
from onnxkiln.loops.ops import register_type, with_lanes
from onnxkiln.loops.sizes import SCALAR, Lanes
from onnxkiln.lower.kernel import Kernel, Output, Reader, aligned_values, reads_of
from onnxkiln.lower.nests import (
    NO_LOOP,
    Loop,
    fitted_width,
    outer_loops,
    place_all,
    plan_loops,
    summing_loop,
    vector_loop,
    vector_nest,
)
from onnxkiln.prims import kiln
from onnxkiln.prims.index_maps import (
    Index,
    count_of,
    delinearize,
    linearize,
    reshape_index,
    shape_of,
)
from onnxkiln.prims.queries import tensor_type
from onnxkiln.prims.scalar import reduction_identity
from onnxkiln.symbolic import Size, size_min

_UNROLLED_TAPS = 9
_COSTLY = {*APPROXIMATIONS, "pow"}

Step = Callable[[list[Index], Lanes, Sequence[Value]], Sequence[Value]]


class Reductions:
    def __init__(self, kernel: Kernel) -> None:
        self.kernel, self.b = kernel, kernel.b
        self.reduces = kernel.ops_named(kiln.REDUCE)
        first = self.reduces[0]
        self.space, self.kept_shape = shape_of(first.operands[0]), shape_of(first.result)
        self.axes = first.attrs["axes"]
        outputs = kernel.outputs()
        self.short = [each for each in outputs if count_of(each.core) == count_of(first.result)]
        self.full = [each for each in outputs if each not in self.short]
        lanes = kernel.task.target.lanes
        outer, inner = plan_loops(self.space, self.reads, self.writes, lanes, self.axes)
        self.kept = [loop for loop in outer if loop.axes[0] not in self.axes]
        self.reduced = [loop for loop in outer if loop.axes[0] in self.axes]
        # The vectors run either along a row, or across as many rows as they have lanes.
        is_along = bool(inner.axes) and inner.axes[0] in self.axes
        self.along, self.across = (inner, NO_LOOP) if is_along else (NO_LOOP, inner)
        self.saved = self.plan_saving() if is_along else {}

    def place(self, value: Value, index: Index) -> Index:
        if count_of(value) != element_count(self.kept_shape):
            return reshape_index(index, self.space, shape_of(value))
        kept = tuple(0 if axis in self.axes else each for axis, each in enumerate(index))
        return reshape_index(kept, self.kept_shape, shape_of(value))

    def reads(self, index: Index) -> Iterator[Size]:
        for op in self.reduces:
            yield from reads_of(op.operands[0], index)
        for output in self.full + self.short:
            yield from reads_of(output.core, self.place(output.core, index))

    def writes(self, index: Index) -> list[Size]:
        return [each.offset(self.place(each.core, index)) for each in self.full + self.short]

    def plan_saving(self) -> dict[Value, tuple[Op, Value]]:
        """Costly values that several passes need, with the first of them and a row of scratch."""
        passes = [aligned_values([op.operands[0]]) for op in self.reduces]
        last = aligned_values([output.core for output in self.full])
        needs = Counter(value for values in (*passes, last) for value in values)
        saved: dict[Value, tuple[Op, Value]] = {}
        length = element_count(self.space[axis] for axis in self.axes)
        for op, values in zip(self.reduces, passes, strict=True):
            for value in values:
                is_costly = value.op is not None and value.op.attrs.get("fn") in _COSTLY
                if is_costly and needs[value] > 1 and value not in saved:
                    element = register_type(tensor_type(value).dtype)
                    saved[value] = op, self.kernel.task.allocate(element, length)
        return saved

    def run(self) -> None:
        task, origin = self.kernel.task, (0,) * len(self.space)
        extents = [loop.extent for loop in self.kept]
        if self.along is not NO_LOOP:
            outer_loops(
                task,
                extents,
                lambda positions: self.finish_rows(
                    [place_all(self.kept, origin, positions)], SCALAR
                ),
                shared=True,
            )
            return
        # Neighbouring windows share most of their loads, so several go through the loop together.
        jam, last, width = 1, extents[-1] if extents else 1, task.target.lanes
        if self.kernel.ops_named(kiln.WINDOW) and isinstance(last, int) and last >= 4:
            jam = min((4, 5, 3), key=lambda n: -(-last // n) * n if n <= last else 2 * last)
            extents[-1] = -(-last // jam)
        elif self.across.extent % (4 * width) == 0:
            width *= 4  # independent sums, to hide the adder's latency

        def body(positions: Index, position: Size, lanes: Lanes) -> None:
            index = place_all([*self.kept, self.across], origin, (*positions, position))
            if jam == 1:
                return self.finish_rows([index], lanes)
            start = size_min(positions[-1] * jam, last - jam)  # the last group may overlap
            return self.finish_rows(
                [self.kept[-1].place(index, start + i) for i in range(jam)], lanes
            )

        vector_nest(task, extents, self.across.extent, width, body)

    def rows(self, first: Size, count: Size) -> None:
        """`count` rows of all, from `first` on."""

        def one(row: Size) -> None:
            number = self.b.in_range(first + row, element_count(self.kept_shape))
            self.finish_rows([delinearize(number, self.kept_shape)], SCALAR)

        self.b.each(count, one)

    def finish_rows(self, starts: list[Index], lanes: Lanes) -> None:
        """Everything for the rows that begin at `starts`."""
        totals: list[dict[Value, Value]] = [{} for _ in starts]
        for op in self.reduces:
            for total, result in zip(totals, self.reduce(op, starts, lanes, totals), strict=True):
                total[op.result] = result
        for start, total in zip(starts, totals, strict=True):
            self.write(self.short, Reader(self.kernel, lanes, total), start)

        def finish(indices: list[Index], lanes: Lanes, carried: Sequence[Value]) -> Sequence[Value]:
            for index, total in zip(indices, totals, strict=True):
                self.write(self.full, self.reader(index, lanes, total), index)
            return carried

        if self.full:
            self.sweep(self.reduced, starts, lanes, finish, ())

    def write(self, outputs: Sequence[Output], reader: Reader, index: Index) -> None:
        for output in outputs:
            reader.write(output, self.place(output.core, index))

    def reader(self, index: Index, lanes: Lanes, totals: dict[Value, Value]) -> Reader:
        reader = Reader(self.kernel, lanes, totals)
        for value, (op, memory) in self.saved.items():
            if op.result in totals:
                element = self.b.load(memory, self.row_offset(index), lanes, settled=False)
                reader.known[value, self.place(value, index)] = element
        return reader

    def row_offset(self, index: Index) -> Size:
        return linearize([index[a] for a in self.axes], [self.space[a] for a in self.axes])

    @property
    def width_along(self) -> int:
        return fitted_width(self.along.extent, 2 * self.kernel.task.target.lanes)

    def reduce(
        self, op: Op, starts: list[Index], lanes: Lanes, totals: list[dict[Value, Value]]
    ) -> Sequence[Value]:
        b, fn, dtype, source = self.b, op.attrs["fn"], tensor_type(op.result).dtype, op.operands[0]
        is_along = self.along is not NO_LOOP
        product = (
            source.op if source.op and (fn, source.op.attrs.get("fn")) == ("add", "mul") else None
        )

        def step(indices: list[Index], lanes: Lanes, sums: Sequence[Value]) -> Sequence[Value]:
            results = []
            for index, total, so_far in zip(indices, totals, sums, strict=True):
                reader = self.reader(index, lanes, total)
                if product is not None and product.name == kiln.MAP:
                    left, right = reader.operands(product.operands, index)
                    result = b.multiply_add(left, right, so_far)
                else:
                    result = scalar_function(b, fn, dtype, reader.read(source, index), so_far)
                for value, (first, memory) in self.saved.items():
                    if first is op:
                        element = reader.read(value, self.place(value, index))
                        b.store(memory, self.row_offset(index), lanes, element)
                results.append(
                    b.select(lanes.mask, result, so_far) if is_along and lanes.mask else result
                )
            return results

        type = with_lanes(register_type(dtype), self.width_along if is_along else lanes.count)
        nothing = b.constant(reduction_identity(fn, dtype), type)
        sums = self.sweep(
            self.reduced,
            starts,
            lanes,
            step,
            [nothing] * len(starts),
            sums=fn == "add" and dtype.is_float,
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
    ) -> Sequence[Value]:
        """One pass over the rows. With `sums`, each step adds to the carried floats."""
        if not loops:
            if self.along is NO_LOOP:
                return step(indices, lanes, carried)
            return vector_loop(
                self.b,
                self.along.extent,
                self.width_along,
                lambda i, lanes, values: step([self.along.place(indices[0], i)], lanes, values),
                carried,
                sums=sums,
            )

        def body(position: Size, values: Sequence[Value]) -> Sequence[Value]:
            placed = [loops[0].place(index, position) for index in indices]
            return self.sweep(loops[1:], placed, lanes, step, values, sums=sums)

        extent, taps = loops[0].extent, element_count(loop.extent for loop in loops)
        if isinstance(extent, int) and taps in range(_UNROLLED_TAPS + 1) and self.along is NO_LOOP:
            for position in range(extent if taps else 0):
                carried = body(position, carried)
            return carried
        return (partial(summing_loop, self.b) if sums else self.b.loop)(extent, body, carried)
