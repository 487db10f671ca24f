"""The kernels in which every element is independent: maps, copies, joins and padding."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

from onnxkiln.ir import Shape, Value
from onnxkiln.loops.sizes import Lanes
from onnxkiln.lower.kernel import Kernel, Output, Reader, aligned_values, reads_of
from onnxkiln.lower.nests import NO_LOOP, Loop, for_each_element, plan_loops, run_loops
from onnxkiln.lower.transposition import transpose_blocks
from onnxkiln.prims import kiln
from onnxkiln.prims.index_maps import Index, linearize, reshape_index, shape_of
from onnxkiln.prims.queries import tensor_type
from onnxkiln.prims.tensor import replaced
from onnxkiln.symbolic import Size, less_equal, size_min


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


def lower_concat(kernel: Kernel) -> None:
    (op,) = kernel.ops_named(kiln.CONCAT)
    start: Size = 0
    for piece in op.operands:
        corner = replaced((0,) * len(shape_of(piece)), op.attrs["axis"], start)
        copy_into(kernel, op.result, corner, piece)
        start += shape_of(piece)[op.attrs["axis"]]


def fill_padding(kernel: Kernel) -> None:
    """Writes the border of each padded result. The inside comes from the kernel's own loops."""
    for pad in kernel.ops_named(kiln.PAD):
        inner, outer, before = shape_of(pad.operands[0]), shape_of(pad.result), pad.attrs["before"]
        for axis in range(len(inner)):
            end = before[axis] + inner[axis]
            for start, size in ((0, before[axis]), (end, outer[axis] - end)):
                corner = (*before[:axis], start, *[0] * (len(inner) - axis - 1))
                slab = (*inner[:axis], size, *outer[axis + 1 :])
                copy_into(kernel, pad.result, corner, pad.operands[1], slab)


def copy_into(
    kernel: Kernel, result: Value, corner: Index, source: Value, shape: Shape | None = None
) -> None:
    """Stores `source` in a box of `result`; with `shape`, fills such a box with that scalar."""

    def offset(index: Index) -> Size:
        return linearize([a + b for a, b in zip(corner, index, strict=True)], shape_of(result))

    def body(index: Index, lanes: Lanes) -> None:
        element = Reader(kernel, lanes).read(source, index if shape is None else ())
        kernel.store(result, offset(index), lanes, element)

    for_each_element(
        kernel.task,
        shape_of(source) if shape is None else shape,
        lambda index: reads_of(source, index) if shape is None else (),
        lambda index: [offset(index)],
        body,
    )
