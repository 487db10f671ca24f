"""The kernels in which every element is independent: maps, copies, joins and padding."""

from __future__ import annotations

import operator
from functools import partial
from typing import NamedTuple

from onnxkiln.ir import Op, Shape, Value, element_count
from onnxkiln.loops.sizes import SCALAR, Lanes
from onnxkiln.lower.kernel import Kernel, Reader
from onnxkiln.lower.nests import for_each_element
from onnxkiln.lower.transposition import interleave, transpose_blocks
from onnxkiln.prims import kiln
from onnxkiln.prims.index_maps import (
    Index,
    count_of,
    delinearize,
    linearize,
    shape_of,
)
from onnxkiln.schedules.elementwise import (
    MOST_INTERLEAVED,
    MapSchedule,
    MapSpace,
    NestsSchedule,
    Piece,
    pieces_of,
)
from onnxkiln.schedules.nests import Nest, loops_of
from onnxkiln.symbolic import Size, equal, less_equal, size_min


def lower_map(kernel: Kernel) -> None:
    task, space, schedule = kernel.task, MapSpace.of(kernel.body), kernel.schedule(MapSchedule)

    def body(index: Index, lanes: Lanes) -> None:
        reader = Reader(kernel, lanes)
        for output, place in space.places(index):
            reader.write(output, place)

    def read(index: Index, lanes: Lanes) -> Value:
        ((output, place),) = space.places(index)
        return Reader(kernel, lanes).read(output.core, place)

    def write(index: Index, lanes: Lanes, element: Value) -> None:
        ((output, place),) = space.places(index)
        kernel.store(output.value, output.offset(place), lanes, element)

    in_blocks: Size = 0
    if schedule.transposed:
        outer, inner = loops_of(schedule.loops, space.shape)
        loops = [*sorted(outer, key=lambda loop: loop.axes == schedule.transposed), inner]
        is_short = inner.extent in range(2, MOST_INTERLEAVED + 1) and inner.extent != task.cpu.lanes
        least = loops[-2].extent if is_short else size_min(loops[-2].extent, inner.extent)
        in_blocks = less_equal(task.cpu.lanes, least)
        move = interleave if is_short else transpose_blocks
        kernel.b.when(in_blocks, lambda: move(task, len(space.shape), loops, read, write))
    kernel.b.when(
        1 - in_blocks,
        lambda: for_each_element(task, space.shape, schedule.loops, body, schedule.lanes),
    )


class Box(NamedTuple):
    corner: Index
    shape: Shape


def lower_concat(kernel: Kernel) -> None:
    (op,) = kernel.ops_named(kiln.CONCAT)

    def copy(piece: Piece, index: Index, lanes: Lanes) -> None:
        element = Reader(kernel, lanes).read(piece.value, index)
        kernel.write_epilogue(op.result, piece.in_result(index), lanes, element)

    for piece, nest in zip(pieces_of(op), kernel.schedule(NestsSchedule).nests, strict=True):
        for_each_element(kernel.task, shape_of(piece.value), nest, partial(copy, piece))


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
        start = b.either(equal(gap, 0), 0, first_cell(gap - 1) + inner[last])
        stop = b.either(equal(gap, runs), element_count(outer[: last + 1]), first_cell(gap))
        length = b.name(b.size(stop - start), None)

        def write(position: Size, lanes: Lanes) -> None:
            element = Reader(kernel, lanes).read(pad.operands[1], ())
            kernel.store(pad.result, start * cell + position, lanes, element)

        # Most gaps of a channels-first image are an element or two, which a mask is slow to write.
        lanes = b.lanes(kernel.task.cpu.lanes)
        whole, rest = length * cell // lanes.count, length * cell % lanes.count
        b.each(whole, lambda number: write(number * lanes.count + lanes.position, lanes))
        b.each(rest, lambda number: write(whole * lanes.count + number, SCALAR))

    b.each(runs + 1, fill, kernel.task.share(runs + 1))


def copy_into(
    kernel: Kernel, result: Value, source: Value, box: Box, corner: Index, nest: Nest
) -> None:
    """Stores a box of `source` at a corner of `result`. A scalar has no corner, and fills it."""

    def offset(index: Index) -> Size:
        return linearize(list(map(operator.add, corner, index)), shape_of(result))

    def in_source(index: Index) -> Index:
        return tuple(map(operator.add, box.corner, index))

    def body(index: Index, lanes: Lanes) -> None:
        element = Reader(kernel, lanes).read(source, in_source(index))
        kernel.store(result, offset(index), lanes, element)

    for_each_element(kernel.task, box.shape, nest, body)
