"""Schedules maps, joins, scans and scatters."""

from __future__ import annotations

from onnxkiln.ir import Region, Shape, Value
from onnxkiln.passes.scheduling.nests import nest_of, plan_loops, reads_of
from onnxkiln.prims import kiln
from onnxkiln.prims.index_maps import Index, linearize, shape_of
from onnxkiln.prims.queries import anchor_of
from onnxkiln.prims.tensor import replaced
from onnxkiln.schedules.elementwise import (
    MapSchedule,
    MapSpace,
    NestsSchedule,
    nest_shapes,
    owned_axis,
)
from onnxkiln.schedules.kernels import ops_named
from onnxkiln.schedules.nests import Axes, Nest
from onnxkiln.symbolic import symbol
from onnxkiln.target import Cpu


def schedule_map(body: Region, cpu: Cpu) -> MapSchedule:
    space = MapSpace.of(body)
    if 0 in space.shape:
        return MapSchedule((), ())
    loops = plan_loops(
        space.shape,
        lambda index: {o for each, at in space.places(index) for o in reads_of(each.core, at)},
        lambda index: [each.offset(at) for each, at in space.places(index)],
        cpu,
    )
    is_copy = (
        space.can_transpose
        and len(ops_named(body, kiln.MAP)) <= cpu.tuning.most_transposed_maps
        and not ops_named(body, kiln.GATHER)
    )
    transposed: Axes = ()
    if is_copy and loops and loops[-1].sparse_reads >= 1 and not loops[-1].sparse_writes:
        transposed = next((each.axes for each in loops[-2::-1] if not each.sparse_reads), ())
    return MapSchedule(nest_of(loops), transposed)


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

    if op.name != kiln.SCATTER:
        pairs = zip(op.operands, shapes, strict=True)
        return NestsSchedule(tuple(copying(source, shape, result) for source, shape in pairs))
    (data, updates, *_), (part, piece) = op.operands, shapes
    part = replaced(part, owned_axis(op), symbol("@part")) if is_shared else part
    picks = shape_of(updates)[: len(shape_of(updates)) - len(piece)]
    pick = tuple(symbol(f"@pick{axis}", extent=size) for axis, size in enumerate(picks))
    return NestsSchedule((copying(data, part, result), copying(updates, piece, piece, pick)))
