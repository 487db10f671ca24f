"""The schedules of the kernels that are plain loop nests: maps, joins, scans and scatters."""

from __future__ import annotations

from itertools import accumulate
from typing import NamedTuple

from onnxkiln.basics.records import record
from onnxkiln.ir import Op, Region, Shape, Value
from onnxkiln.prims import kiln
from onnxkiln.prims.index_maps import Index, reshape_index, shape_of
from onnxkiln.prims.queries import anchor_of, beneath_reshapes
from onnxkiln.prims.tensor import replaced
from onnxkiln.schedules.kernels import Output, aligned_values, outputs_of
from onnxkiln.schedules.nests import Axes, Nest, check_lanes, check_nest, require_schedule
from onnxkiln.symbolic import Size
from onnxkiln.target import Cpu

MOST_INTERLEAVED = 4  # vectors, where the last loop of a transposition is that short


@record
class MapSpace:
    """The shape that a map's loops cover, and the results that they write."""

    shape: Shape
    outputs: list[Output]

    @staticmethod
    def of(body: Region) -> MapSpace:
        outputs = outputs_of(body) if len(body.yielded) > 1 else outputs_of(body, through=())
        shapes = [shape_of(value) for value in aligned_values([each.core for each in outputs])]
        # Merging axes keeps offsets linear and splitting them does not, so start from the finest.
        return MapSpace(max(shapes, key=lambda shape: sum(size != 1 for size in shape)), outputs)

    def places(self, index: Index) -> list[tuple[Output, Index]]:
        return [(o, reshape_index(index, self.shape, shape_of(o.core))) for o in self.outputs]


@record
class MapSchedule:
    loops: Nest
    # An outer loop that is dense to read. Blocks of it and the last are transposed in registers.
    transposed: Axes
    lanes: int  # the width of a step

    def check(self, body: Region, cpu: Cpu) -> None:
        space = MapSpace.of(body)
        check_nest(self.loops, space.shape)
        check_lanes(self.lanes)
        fits = len(space.outputs) == 1 and self.transposed in self.loops[:-1]
        message = "`transposed` must be an outer loop of a kernel with one result"
        require_schedule(fits or not self.transposed, message)


@record
class NestsSchedule:
    """A nest for each of `nest_shapes`."""

    nests: tuple[Nest, ...]

    def check(self, body: Region, cpu: Cpu) -> None:
        shapes = nest_shapes(body)
        require_schedule(len(self.nests) == len(shapes), f"this kernel has {len(shapes)} nests")
        for nest, shape in zip(self.nests, shapes, strict=True):
            check_nest(nest, shape)


class Piece(NamedTuple):
    """An operand of a join."""

    value: Value
    axis: int
    start: Size

    def in_result(self, index: Index) -> Index:
        return replaced(index, self.axis, self.start + index[self.axis])


def pieces_of(join: Op) -> list[Piece]:
    axis = join.attrs["axis"]
    starts = accumulate((shape_of(each)[axis] for each in join.operands), initial=0)
    return [Piece(each, axis, start) for each, start in zip(join.operands, starts, strict=False)]


def nest_shapes(body: Region) -> list[Shape]:
    """Each piece of a join; the lines of a scan; the copy and one update of a scatter."""
    op = anchor_of(body)
    assert op is not None
    shape = shape_of(op.result)
    if op.name == kiln.CONCAT:
        return list(map(shape_of, op.operands))
    if op.name == kiln.SCAN:
        return [replaced(shape, op.attrs["axis"], 1)]
    return [shape, shape[len(op.operands) - 2 :]]


def owned_axis(scatter: Op) -> int:
    """Two updates may meet, so each task owns a part of this axis, and does those within it."""
    indexed = shape_of(scatter.result)[: len(scatter.operands) - 2]
    return next((axis for axis, size in enumerate(indexed) if size != 1), 0)


def counting_axis(scatter: Op) -> int | None:
    """The axis of the indices along which the one into the owned axis is 0, 1, 2 and so on."""
    index = scatter.operands[2 + owned_axis(scatter)]
    source, axes = beneath_reshapes(index).op, [i for i, n in enumerate(shape_of(index)) if n != 1]
    return axes[0] if source is not None and source.name == kiln.IOTA and len(axes) == 1 else None
