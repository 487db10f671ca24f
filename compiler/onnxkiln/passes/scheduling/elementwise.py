"""Schedules maps, joins, scans and scatters."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from onnxkiln.ir import Op, Region, Shape, Value, element_count
from onnxkiln.passes.scheduling.nests import (
    Candidate,
    epilogue_reads,
    epilogue_writes,
    nest_of,
    plan_loops,
    reads_of,
)
from onnxkiln.prims import kiln
from onnxkiln.prims.index_maps import (
    Index,
    generic_index,
    linearize,
    shape_of,
    stretched_index,
    typical_count,
)
from onnxkiln.prims.queries import anchor_of, tensor_type
from onnxkiln.prims.tensor import replaced
from onnxkiln.schedules.elementwise import (
    MOST_INTERLEAVED,
    MapSchedule,
    MapSpace,
    NestsSchedule,
    Piece,
    nest_shapes,
    owned_axis,
    pieces_of,
)
from onnxkiln.schedules.kernels import Output, is_costly, ops_named, outputs_of
from onnxkiln.schedules.nests import Axes, Nest
from onnxkiln.symbolic import Size, stride_of, symbol
from onnxkiln.target import Cpu


def schedule_map(body: Region, cpu: Cpu) -> MapSchedule:
    space = MapSpace.of(body)
    if 0 in space.shape:
        return MapSchedule((), (), cpu.lanes)
    loops = plan_loops(
        space.shape,
        lambda index: {o for each, at in space.places(index) for o in reads_of(each.core, at)},
        lambda index: [each.offset(at) for each, at in space.places(index)],
        cpu,
    )
    is_copy = (
        len(space.outputs) == 1
        and len(ops_named(body, kiln.MAP)) <= cpu.tuning.most_transposed_maps
        and not ops_named(body, kiln.GATHER)
    )
    if is_copy and (pair := _interleaved(space, loops)):
        others = [each for each in loops if each not in pair]
        return MapSchedule(nest_of([*others, *pair]), pair[0].axes, cpu.lanes)
    transposed: Axes = ()
    is_copy &= tensor_type(space.outputs[0].value).dtype.itemsize == 4
    if is_copy and loops and loops[-1].sparse_reads >= 1 and not loops[-1].sparse_writes:
        transposed = next((each.axes for each in loops[-2::-1] if not each.sparse_reads), ())
    row = [space.shape[axis] for loop in loops[-1:] for axis in loop.axes]
    return MapSchedule(nest_of(loops), transposed, _map_lanes(body, row, cpu))


def _map_lanes(body: Region, row: Sequence[Size], cpu: Cpu) -> int:
    """An approximation's steps wait for each other, unless several vectors take turns."""
    is_long = (
        typical_count(row) >= cpu.tuning.long_row_vectors * cpu.lanes
        and typical_count(shape_of(body.yielded[0])) >= cpu.tuning.least_widened_map
    )
    return cpu.lanes * (4 if is_long and any(map(is_costly, body.ops)) else 1)


def _interleaved(space: MapSpace, loops: list[Candidate]) -> tuple[Candidate, Candidate] | None:
    """A loop that is dense to read, and a short one that completes its steps in the result."""
    (output,), shape = space.outputs, space.shape
    index = generic_index(shape)
    offset = output.offset(space.places(stretched_index(index, shape))[0][1])
    by_stride = {stride_of(offset, index[loop.axes[-1]]): loop for loop in loops}
    if (short := by_stride.get(1)) is None or not short.sparse_reads:
        return None
    count = element_count(shape[axis] for axis in short.axes)
    long = by_stride.get(count) if count in range(2, MOST_INTERLEAVED + 1) else None
    return (long, short) if long and not long.sparse_reads else None


def _joining(piece: Piece, join: Op, outputs: Sequence[Output], cpu: Cpu) -> Nest:
    def reads(index: Index) -> Iterator[Size]:
        yield from reads_of(piece.value, index)
        yield from epilogue_reads(outputs, shape_of(join.result), piece.in_result(index))

    def writes(index: Index) -> list[Size]:
        return epilogue_writes(outputs, shape_of(join.result), piece.in_result(index))

    shape = shape_of(piece.value)
    return () if 0 in shape else nest_of(plan_loops(shape, reads, writes, cpu))


def schedule_nests(body: Region, cpu: Cpu, *, is_shared: bool) -> NestsSchedule:
    op, shapes = anchor_of(body), nest_shapes(body)
    assert op is not None
    result = shape_of(op.result)

    def copying(source: Value, shape: Shape, target: Shape, outer: Index = ()) -> Nest:
        if 0 in shape or 0 in shape_of(source):
            return ()
        loops = plan_loops(
            shape,
            lambda index: reads_of(source, (*outer, *index)),
            lambda index: [linearize(index, target)],
            cpu,
        )
        return nest_of(loops)

    if op.name == kiln.CONCAT:
        outputs = outputs_of(body)
        return NestsSchedule(tuple(_joining(each, op, outputs, cpu) for each in pieces_of(op)))
    if op.name == kiln.SCAN:
        return NestsSchedule((copying(op.operands[0], shapes[0], result),))
    (data, updates, *_), (part, piece) = op.operands, shapes
    part = replaced(part, owned_axis(op), symbol("@part")) if is_shared else part
    picks = shape_of(updates)[: len(shape_of(updates)) - len(piece)]
    pick = tuple(symbol(f"@pick{axis}", extent=size) for axis, size in enumerate(picks))
    return NestsSchedule((copying(data, part, result), copying(updates, piece, piece, pick)))
