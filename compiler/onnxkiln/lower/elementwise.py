"""The kernels in which every element is independent: maps, copies, joins and padding."""

from __future__ import annotations

import operator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from onnxkiln.ir import Op, Shape, Value, element_count
from onnxkiln.loops.sizes import Lanes
from onnxkiln.lower.kernel import Kernel, Output, Reader, aligned_values, reads_of
from onnxkiln.lower.nests import NO_LOOP, Loop, for_each_element, plan_loops, run_loops, vector_nest
from onnxkiln.lower.transposition import transpose_blocks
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
from onnxkiln.prims.tensor import replaced
from onnxkiln.symbolic import Size, equal, less_equal, size_min, size_select


@dataclass(frozen=True)
class MapSchedule:
    outputs: list[Output]
    space: Shape
    outer: list[Loop]
    inner: Loop
    # A loop that is dense to read where `inner` is not. Blocks of both are turned in registers.
    turned: Loop | None

    def places(self, index: Index) -> list[tuple[Output, Index]]:
        return _places(self.outputs, self.space, index)


def _places(outputs: list[Output], space: Shape, index: Index) -> list[tuple[Output, Index]]:
    return [(each, reshape_index(index, space, shape_of(each.core))) for each in outputs]


def schedule_map(kernel: Kernel) -> MapSchedule:
    cpu = kernel.task.cpu
    outputs = kernel.outputs() if len(kernel.results) > 1 else kernel.outputs(through=())
    shapes = [shape_of(value) for value in aligned_values([output.core for output in outputs])]
    # Merging axes keeps offsets linear and splitting them does not, so start from the finest.
    space = max(shapes, key=lambda shape: sum(size != 1 for size in shape))
    if 0 in space:
        return MapSchedule([], space, [], NO_LOOP, None)
    places = partial(_places, outputs, space)
    outer, inner = plan_loops(
        space,
        lambda index: {o for each, place in places(index) for o in reads_of(each.core, place)},
        lambda index: [each.offset(place) for each, place in places(index)],
        cpu,
    )
    is_copy = (
        len(outputs) == 1
        and tensor_type(outputs[0].value).dtype.itemsize == 4
        and len(kernel.ops_named(kiln.MAP)) <= cpu.tuning.most_transposed_maps
        and not kernel.ops_named(kiln.GATHER)
    )
    turned = None
    if is_copy and inner.sparse_reads >= 1 and not inner.sparse_writes:
        turned = next((loop for loop in reversed(outer) if not loop.sparse_reads), None)
    return MapSchedule(outputs, space, outer, inner, turned)


def lower_map(kernel: Kernel, schedule: MapSchedule) -> None:
    def body(index: Index, lanes: Lanes) -> None:
        reader = Reader(kernel, lanes)
        for output, place in schedule.places(index):
            reader.write(output, place)

    def read(index: Index, lanes: Lanes) -> Value:
        ((output, place),) = schedule.places(index)
        return Reader(kernel, lanes).read(output.core, place)

    def write(index: Index, lanes: Lanes, element: Value) -> None:
        ((output, place),) = schedule.places(index)
        kernel.store(output.value, output.offset(place), lanes, element)

    if not schedule.outputs:
        return
    task, rank, outer, inner = kernel.task, len(schedule.space), schedule.outer, schedule.inner
    turns: Size = 0
    if turned := schedule.turned:
        turns = less_equal(task.cpu.lanes, size_min(turned.extent, inner.extent))
        loops = [*(loop for loop in outer if loop is not turned), turned, inner]
        kernel.b.when(turns, lambda: transpose_blocks(task, rank, loops, read, write))
    kernel.b.when(1 - turns, lambda: run_loops(task, rank, outer, inner, body))


class Box(NamedTuple):
    corner: Index
    shape: Shape


def lower_concat(kernel: Kernel) -> None:
    (op,) = kernel.ops_named(kiln.CONCAT)
    start: Size = 0
    for piece in op.operands:
        whole = Box((0,) * len(shape_of(piece)), shape_of(piece))
        copy_into(kernel, op.result, piece, whole, replaced(whole.corner, op.attrs["axis"], start))
        start += shape_of(piece)[op.attrs["axis"]]


def fill_padding(kernel: Kernel) -> None:
    """Writes the border of each padded result. The inside comes from the kernel's own loops."""
    for pad in kernel.ops_named(kiln.PAD):
        if count_of(pad.result) != 0:
            _fill_gaps(kernel, pad)


def _fill_gaps(kernel: Kernel, pad: Op) -> None:
    """The inside lies in dense runs, and the border is what comes before, between and after."""
    b, before = kernel.b, pad.attrs["before"]
    inner, outer = shape_of(pad.operands[0]), shape_of(pad.result)
    last = max((axis for axis, size in enumerate(inner) if size != outer[axis]), default=0)
    runs, cell = element_count(inner[:last]), element_count(outer[last + 1 :])

    def first_cell(run: Size) -> Size:
        index = (*delinearize(b.in_range(run, runs), inner[:last]), 0)
        return linearize(list(map(operator.add, index, before)), outer[: last + 1])

    def fill(gap: Size) -> None:
        start = size_select(equal(gap, 0), 0, first_cell(gap - 1) + inner[last])
        stop = size_select(equal(gap, runs), element_count(outer[: last + 1]), first_cell(gap))
        start, length = (b.name(b.size(each), None) for each in (start, stop - start))

        def step(_: Index, position: Size, lanes: Lanes) -> None:
            element = Reader(kernel, lanes).read(pad.operands[1], ())
            kernel.store(pad.result, start * cell + position, lanes, element)

        vector_nest(kernel.task, [], length * cell, kernel.task.cpu.lanes, step, shared=False)

    b.each(runs + 1, fill, kernel.task.share(runs + 1))


def copy_into(kernel: Kernel, result: Value, source: Value, box: Box, corner: Index) -> None:
    """Stores a box of `source` at a corner of `result`. A scalar has no corner, and fills it."""

    def offset(index: Index) -> Size:
        return linearize(list(map(operator.add, corner, index)), shape_of(result))

    def in_source(index: Index) -> Index:
        return tuple(map(operator.add, box.corner, index))

    def body(index: Index, lanes: Lanes) -> None:
        element = Reader(kernel, lanes).read(source, in_source(index))
        kernel.store(result, offset(index), lanes, element)

    for_each_element(
        kernel.task,
        box.shape,
        lambda index: reads_of(source, in_source(index)),
        lambda index: [offset(index)],
        body,
    )
