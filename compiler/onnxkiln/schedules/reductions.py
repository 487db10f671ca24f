"""The schedule of a kernel that reduces: which way its vectors run, and what it keeps."""

from __future__ import annotations

from collections import Counter

from onnxkiln.basics.records import record
from onnxkiln.ir import DType, Op, Region, Shape, Value, element_count
from onnxkiln.microkernels.instructions import find_instruction
from onnxkiln.prims import kiln
from onnxkiln.prims.index_maps import Index, count_of, reshape_index, shape_of
from onnxkiln.prims.patterns import made_by, mapped, matches
from onnxkiln.prims.queries import tensor_type
from onnxkiln.schedules.kernels import Output, aligned_values, is_costly, ops_named, outputs_of
from onnxkiln.schedules.nests import (
    NO_LOOP,
    Loop,
    Nest,
    check_lanes,
    check_nest,
    loops_of,
    require_schedule,
)
from onnxkiln.target import Cpu

_SUM_OF_PRODUCTS = made_by(kiln.REDUCE, mapped("mul"), contracts=True)
_SUM_OF_BYTES = made_by(kiln.REDUCE, mapped("byte_mul"), fn="add")
_MOST_JAMMED, _MOST_UNROLLED = 8, 64


@record
class Rows:
    """A row is all that one result is reduced from: the `axes` of `space`."""

    ops: list[Op]
    space: Shape
    kept_shape: Shape
    axes: tuple[int, ...]
    short: list[Output]  # with one element for each row
    full: list[Output]

    @staticmethod
    def of(body: Region) -> Rows:
        first, outputs = ops_named(body, kiln.REDUCE)[0], outputs_of(body)
        short = [each for each in outputs if count_of(each.core) == count_of(first.result)]
        full = [each for each in outputs if each not in short]
        space, kept_shape = shape_of(first.operands[0]), shape_of(first.result)
        return Rows(body.ops, space, kept_shape, first.attrs["axes"], short, full)

    @property
    def reduces(self) -> list[Op]:
        return [op for op in self.ops if op.name == kiln.REDUCE]

    def place(self, value: Value, index: Index) -> Index:
        if count_of(value) != element_count(self.kept_shape):
            return reshape_index(index, self.space, shape_of(value))
        kept = tuple(0 if axis in self.axes else each for axis, each in enumerate(index))
        return reshape_index(kept, self.kept_shape, shape_of(value))

    def covered(self, given_axes: int) -> Shape:
        """The shape that its own loops cover, where a chain's cover the first `given_axes`."""
        return (*[1] * given_axes, *self.space[given_axes:])

    def passes(self) -> list[list[Op]]:
        """Neighbours share a pass if they are of one kind, and neither needs the other's result."""
        passes: list[list[Op]] = []
        late: set[Value] = set()  # known only after the last pass
        for op in self.ops:
            is_late = not late.isdisjoint(op.operands)
            if op.name == kiln.REDUCE:
                if is_late or not passes or is_float_sum(op) != is_float_sum(passes[-1][0]):
                    passes.append([])
                    late.clear()
                passes[-1].append(op)
            if is_late or op.name == kiln.REDUCE:
                late.update(op.results)
        return passes

    def costly_values(self) -> dict[Value, Op]:
        """Those that several passes need, each with the first of those."""
        passes = [aligned_values([op.operands[0]]) for op in self.reduces]
        last = aligned_values([output.core for output in self.full])
        needs = Counter(value for values in (*passes, last) for value in values)
        found: dict[Value, Op] = {}
        for op, values in zip(self.reduces, passes, strict=True):
            for value in values:
                if value.op and is_costly(value.op) and needs[value] > 1:
                    found.setdefault(self._last_step(value), op)
        return found

    def _last_step(self, value: Value) -> Value:
        """Of the maps that alone follow it. Those may be computed with it as one, as GELU's are."""
        while len(users := [op for op in self.ops if value in op.operands]) == 1:
            if users[0].name != kiln.MAP or users[0].result.type != value.type:
                break
            value = users[0].result
        return value


@record
class RowLoops:
    """Vectors run either `along` a row, or `across` as many rows as they have lanes."""

    kept: list[Loop]
    reduced: list[Loop]
    along: Loop
    across: Loop

    @staticmethod
    def of(nest: Nest, rows: Rows, given_axes: int) -> RowLoops:
        outer, inner = loops_of(nest, rows.covered(given_axes))
        kept = [loop for loop in outer if loop.axes[0] not in rows.axes]
        reduced = [loop for loop in outer if loop.axes[0] in rows.axes]
        is_along = bool(inner.axes) and inner.axes[0] in rows.axes
        return RowLoops(kept, reduced, *((inner, NO_LOOP) if is_along else (NO_LOOP, inner)))


@record
class ReduceSchedule:
    loops: Nest  # the axes of each loop, from the outermost in; the last is vectorised
    lanes: int  # the width of a step
    jam: int  # steps of the last kept loop that go through the reduced ones together
    unroll: int  # reduced loops with at most so many steps in all are spelt out
    saves: bool  # whether a row's costly values are kept from one pass to the next

    def check(self, body: Region, cpu: Cpu, given_axes: int = 0) -> None:
        rows = Rows.of(body)
        check_nest(self.loops, rows.space)
        is_sorted = all(len({axis in rows.axes for axis in axes}) == 1 for axes in self.loops)
        require_schedule(is_sorted, "no loop may have both kept and reduced axes")
        is_own = all(min(axes) >= given_axes for axes in self.loops)
        require_schedule(is_own, "the chain has the loops over images and lines")
        check_lanes(self.lanes)
        require_schedule(0 <= self.unroll <= _MOST_UNROLLED, f"`unroll` passes {_MOST_UNROLLED}")
        loops = RowLoops.of(self.loops, rows, given_axes)
        last = loops.kept[-1].extent if loops.kept else 1
        most = min(last, _MOST_JAMMED) if isinstance(last, int) else _MOST_JAMMED
        require_schedule(self.jam == 1 or 1 < self.jam <= most, f"`jam` must be 1 to {most}")
        is_along = loops.along is not NO_LOOP
        require_schedule(is_along or not self.saves, "`saves` needs vectors along the rows")


def paired_product(reduce: Op, cpu: Cpu) -> Op | None:
    """The product of bytes that it sums, if the CPU adds two such terms in one instruction."""
    has_dot = find_instruction(DType.i16, DType.i16, DType.i32, 8 * cpu.vector_bytes, cpu)
    return reduce.operands[0].op if has_dot and matches(_SUM_OF_BYTES, reduce.result) else None


def is_float_sum(reduce: Op) -> bool:
    return reduce.attrs["fn"] == "add" and tensor_type(reduce.result).dtype.is_float


def summed_product(reduce: Op) -> Op | None:
    return reduce.operands[0].op if matches(_SUM_OF_PRODUCTS, reduce.result) else None
