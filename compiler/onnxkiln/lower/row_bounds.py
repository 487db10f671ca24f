"""The range that a block's bytes have at each depth, for microkernels/bounded_bytes.py."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from functools import partial

from onnxkiln.ir import Value, element_count
from onnxkiln.loops.ops import I8, I16, I32, I64, INDEX, lanes_of, with_lanes
from onnxkiln.loops.sizes import SCALAR, Lanes
from onnxkiln.lower.kernel import Buffer, Task
from onnxkiln.lower.nests import outer_loops, vector_loop
from onnxkiln.microkernels.bounded_bytes import BOUND_UNIT, TURN
from onnxkiln.prims.index_maps import Index, linearize
from onnxkiln.schedules.gemm import GemmPlan
from onnxkiln.symbolic import Size, ceil_div, less, size_max

_WORD = 4
_LEAST_LOWERING_COLUMNS = 64  # that repay a copy of the rows


class RowBounds:
    """If it `lowers` the rows, `codes` holds them less the floor of each depth."""

    def __init__(self, task: Task, plan: GemmPlan, height: Size) -> None:
        self.task, self.b, self.axes = task, task.b, plan.source_axes
        # Interleaved batches share their rows. With so few columns, looking would not pay anyway.
        has_turns = less(plan.depth.chunk, TURN) != 1
        self.looks = has_turns and not plan.interleaving and plan.whole_groups not in (0, 1)
        depth, vector = element_count(axis.size for axis in self.axes), task.cpu.vector_bytes
        # A layer that narrows follows an activation, whose floor is about 0. A copy of windows
        # would not fit the cache.
        columns = plan.whole_groups * plan.tile.width
        widens = less(columns, size_max(depth, _LEAST_LOWERING_COLUMNS)) == 0
        self.lowers = self.looks and widens and len(self.axes) == 1
        self.bounds = self.floors = task.allocate(I8, depth + vector)
        if self.lowers:
            self.stride = ceil_div(depth, vector) * vector
            self.floors = task.allocate(I8, self.stride)
            self.codes = task.allocate(I8, height * self.stride)
            self.offsets = task.allocate(I64, height)

    def fill(self, left: Buffer, row_offsets: Value, count: Size) -> None:
        b, width, (*outer, run) = self.b, self.task.cpu.lanes, self.axes
        sizes, strides = [axis.size for axis in outer], [axis.stride for axis in outer]
        words = run.size // _WORD

        def one_vector(
            index: Index, word: Size, lanes: Lanes, carried: Sequence[Value]
        ) -> Sequence[Value]:
            start, vector = sum(map(operator.mul, index, strides)), max(lanes.count, 2)
            place = linearize(index, sizes) * run.size + (word - lanes.position) * _WORD

            def bytes_of(row: Size) -> Value:
                offset = b.resize(b.load(row_offsets, row, SCALAR, settled=False), INDEX)
                source = b.view(left.memory, b.name(offset, None) + start - left.first, I32, words)
                values = b.splat(b.load(source, word, lanes, settled=False), vector)
                return b.reinterpret(values, I8)

            def widen(row: Size, ends: Sequence[Value]) -> Sequence[Value]:
                (least, most), values = ends, bytes_of(row)
                return b.apply("arith.minui", least, values), b.apply("arith.maxui", most, values)

            bottom, top = (b.constant(n, with_lanes(I8, _WORD * vector)) for n in (0, 255))
            least, most = b.loop(count, widen, [top, bottom]) if self.looks else (bottom, top)
            if self.lowers:
                floor = b.apply("arith.andi", least, -BOUND_UNIT)
                self.write(self.floors, place, b.divide(floor, BOUND_UNIT, signed=False))

                def lower(row: Size) -> None:
                    self.write(self.codes, row * self.stride + place, b.sub(bytes_of(row), floor))

                b.each(count, lower)
                most = b.sub(most, floor)
            raised = b.add(b.resize(most, I16, signed=False), BOUND_UNIT - 1)
            self.write(self.bounds, place, b.resize(b.divide(raised, BOUND_UNIT, signed=False), I8))
            return carried

        def one_run(index: Index) -> None:
            vectors = next((n for n in (4, 2) if words % (n * width) == 0), 1)
            vector_loop(b, words, vectors * width, partial(one_vector, index))

        def locate(row: Size) -> None:
            b.store(self.offsets, row, SCALAR, b.size(row * self.stride, I64))

        outer_loops(self.task, sizes, one_run, shared=False)
        if self.lowers:
            b.each(count, locate)

    def write(self, memory: Value, start: Size, vector: Value) -> None:
        """All of it. What runs past the end of a run is overwritten by the next."""
        lanes = self.b.lanes(lanes_of(vector.type))
        self.b.store(memory, start + lanes.position, lanes, vector)

    def arguments(self, depth: Size, steps: Size) -> list[Value]:
        """Of a tile that prepares so many `steps` from that `depth` on."""
        buffers = (self.b.offset(each, depth) for each in (self.bounds, self.floors))
        return [*buffers, self.b.size(steps if self.lowers else 0)]
