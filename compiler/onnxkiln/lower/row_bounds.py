"""The greatest byte that a block of rows has at each depth, for microkernels/bounded_bytes.py."""

from __future__ import annotations

import operator
from collections.abc import Sequence

from onnxkiln.ir import Value, element_count
from onnxkiln.loops.ops import I8, I16, I32, INDEX, lanes_of, with_lanes
from onnxkiln.loops.sizes import SCALAR, Lanes
from onnxkiln.lower.kernel import Buffer, Task
from onnxkiln.lower.nests import outer_loops, vector_loop
from onnxkiln.microkernels.bounded_bytes import BOUND_UNIT
from onnxkiln.prims.index_maps import Index, linearize
from onnxkiln.schedules.gemm import GemmPlan
from onnxkiln.symbolic import Size

_WORD = 4


class RowBounds:
    def __init__(self, task: Task, plan: GemmPlan) -> None:
        self.task, self.b, self.axes = task, task.b, plan.source_axes
        # Interleaved batches share their rows. With so few columns, looking would not pay anyway.
        self.looks = not plan.interleaving and plan.whole_groups not in (0, 1)
        depth = element_count(axis.size for axis in self.axes)
        self.memory = task.allocate(I8, depth + task.cpu.vector_bytes)

    def fill(self, left: Buffer, row_offsets: Value, count: Size) -> None:
        b, width, (*outer, run) = self.b, self.task.cpu.lanes, self.axes
        sizes, strides = [axis.size for axis in outer], [axis.stride for axis in outer]
        words = run.size // _WORD

        def greatest(start: Size, word: Size, lanes: Lanes) -> Value:
            vector = max(lanes.count, 2)

            def one_row(row: Size, so_far: Sequence[Value]) -> Sequence[Value]:
                offset = b.resize(b.load(row_offsets, row, SCALAR, settled=False), INDEX)
                source = b.view(left.memory, b.name(offset, None) + start, I32, words)
                values = b.splat(b.load(source, word, lanes, settled=False), vector)
                return [b.apply("arith.maxui", *so_far, b.reinterpret(values, I8))]

            initial = b.constant(0 if self.looks else 255, with_lanes(I8, _WORD * vector))
            return b.loop(count if self.looks else 0, one_row, [initial])[0]

        def one_run(index: Index) -> None:
            start = sum(map(operator.mul, index, strides)) - left.first

            def one_vector(word: Size, lanes: Lanes, carried: Sequence[Value]) -> Sequence[Value]:
                place = linearize(index, sizes) * run.size + (word - lanes.position) * _WORD
                self.write(place, greatest(start, word, lanes))
                return carried

            vectors = next((n for n in (4, 2) if words % (n * width) == 0), 1)
            vector_loop(b, words, vectors * width, one_vector)

        outer_loops(self.task, sizes, one_run, shared=False)

    def write(self, start: Size, greatest: Value) -> None:
        """A whole vector. What runs past the end of a run is overwritten by the next."""
        b, lanes = self.b, self.b.lanes(lanes_of(greatest.type))
        raised = b.add(b.resize(greatest, I16, signed=False), BOUND_UNIT - 1)
        units = b.divide(raised, BOUND_UNIT, signed=False)
        b.store(self.memory, start + lanes.position, lanes, b.resize(units, I8))
