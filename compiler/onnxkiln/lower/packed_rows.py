"""The left side of a GEMM that rounds it: a block of rows as dense codes, in scratch memory."""

from __future__ import annotations

import operator
from collections.abc import Sequence

from onnxkiln.ir import Value, element_count
from onnxkiln.loops.ops import F32, I64, INDEX, storage_type
from onnxkiln.loops.sizes import SCALAR, Lanes
from onnxkiln.lower.kernel import Buffer, Task
from onnxkiln.lower.nests import outer_loops, vector_loop
from onnxkiln.microkernels.row_packing import MOST_OVERRUN, ROW_PARAMETERS, PackArguments, RowPacker
from onnxkiln.prims.index_maps import Index, linearize
from onnxkiln.schedules.gemm import GemmPlan
from onnxkiln.symbolic import Size, ceil_div


class PackedRows:
    def __init__(
        self, task: Task, plan: GemmPlan, packer: type[RowPacker], height: Size, is_balanced: bool
    ) -> None:
        self.task, self.b, self.axes, self.height = task, task.b, plan.source_axes, height
        self.name = task.shared_function(packer.codes, lambda: packer(task.cpu).build())
        self.length = element_count(axis.size for axis in self.axes)
        self.block = plan.depth.chunk * plan.tile.panels.step
        # An odd number of cache lines keeps the rows of a tile out of each other's sets.
        self.stride = (2 * ceil_div(self.length, 2 * MOST_OVERRUN) + 1) * MOST_OVERRUN
        self.offsets = task.allocate(I64, height)
        self.codes = task.allocate(storage_type(packer.codes), height * self.stride)
        self.parameters = task.allocate(F32, plan.depth.passes * height * ROW_PARAMETERS)
        self.gathers = is_balanced or len(self.axes) > 1
        if self.gathers:
            self.gathered = task.allocate(F32, self.length + task.cpu.lanes)

    def fill(self, left: Buffer, row_offsets: Value, count: Size, affine: Value | None) -> None:
        b = self.b
        given = PackArguments(self.length, self.block, self.height * ROW_PARAMETERS)

        def one_row(row: Size) -> None:
            offset = b.resize(b.load(row_offsets, row, SCALAR, settled=False), INDEX)
            source = b.offset(left.memory, b.name(offset, None) - left.first)
            b.store(self.offsets, row, SCALAR, b.size(row * self.stride, I64))
            buffers = [
                self.gather(source, affine) if self.gathers else source,
                b.offset(self.codes, row * self.stride),
                self.parameters_of(0, row),
            ]
            b.effect("func.call", [*buffers, *map(b.size, given)], callee=self.name)

        b.each(count, one_row)

    def parameters_of(self, block: Size, row: Size) -> Value:
        return self.b.offset(self.parameters, (block * self.height + row) * ROW_PARAMETERS)

    def gather(self, source: Value, affine: Value | None) -> Value:
        """As one dense row, balanced. Each run is written in whole vectors, which is quicker."""
        b, (*outer, run) = self.b, self.axes
        sizes, strides = [axis.size for axis in outer], [axis.stride for axis in outer]

        def one_run(index: Index) -> None:
            start = sum(map(operator.mul, index, strides))
            target = linearize(index, sizes) * run.size

            def copy(position: Size, lanes: Lanes, carried: Sequence[Value]) -> Sequence[Value]:
                values, at = (
                    b.load(source, start + position, lanes, settled=False),
                    target + position,
                )
                if affine:
                    gains, offsets = (b.load(affine, at + n, lanes) for n in (0, self.length))
                    values = b.multiply_add(values, gains, offsets)
                whole = b.lanes(lanes.count)
                b.store(self.gathered, at - lanes.position + whole.position, whole, values)
                return carried

            is_long = isinstance(run.size, int) and run.size % (4 * self.task.cpu.lanes) == 0
            vector_loop(b, run.size, self.task.cpu.lanes * (4 if is_long else 1), copy)

        outer_loops(self.task, sizes, one_run, shared=False)
        return self.gathered
