"""The kernels in which every element is independent: maps, copies, joins and padding."""

from __future__ import annotations

from collections.abc import Iterator

from onnxkiln.ir import Shape, Value
from onnxkiln.loops.sizes import Lanes
from onnxkiln.lower.kernel import Kernel, Output, Reader, aligned_values, reads_of
from onnxkiln.lower.nests import for_each_element, plan_loops, run_loops
from onnxkiln.lower.transposition import transpose_blocks
from onnxkiln.prims import kiln
from onnxkiln.prims.index_maps import Index, linearize, reshape_index, shape_of
from onnxkiln.prims.queries import tensor_type
from onnxkiln.prims.tensor import replaced
from onnxkiln.symbolic import Size, less_equal, size_min

_FEW_MAPS = 8  # a block repeats the loop body once for each lane


def lower_map(kernel: Kernel) -> None:
    outputs = kernel.outputs() if len(kernel.results) > 1 else kernel.outputs(through=())
    shapes = [shape_of(value) for value in aligned_values([output.core for output in outputs])]
    # Merging axes keeps offsets linear and splitting them does not, so start from the finest.
    space = max(shapes, key=lambda shape: sum(size != 1 for size in shape))

    def places(index: Index) -> Iterator[tuple[Output, Index]]:
        return ((each, reshape_index(index, space, shape_of(each.core))) for each in outputs)

    def body(index: Index, lanes: Lanes) -> None:
        reader = Reader(kernel, lanes)
        for output, place in places(index):
            reader.write(output, place)

    def read(index: Index, lanes: Lanes) -> Value:
        ((output, place),) = places(index)
        return Reader(kernel, lanes).read(output.core, place)

    def write(index: Index, lanes: Lanes, element: Value) -> None:
        ((output, place),) = places(index)
        kernel.store(output.value, output.offset(place), lanes, element)

    if 0 in space:
        return
    task, width = kernel.task, kernel.task.target.lanes
    outer, inner = plan_loops(
        space,
        lambda index: {o for each, place in places(index) for o in reads_of(each.core, place)},
        lambda index: [each.offset(place) for each, place in places(index)],
        width,
    )
    source = next((loop for loop in reversed(outer) if not loop.sparse_reads), None)
    is_copy = len(outputs) == 1 and len(kernel.ops_named(kiln.MAP)) <= _FEW_MAPS
    is_copy &= tensor_type(outputs[0].value).dtype.itemsize == 4 and not kernel.ops_named(
        kiln.GATHER
    )
    turns: Size = 0
    if source and is_copy and inner.sparse_reads >= 1 and not inner.sparse_writes:
        turns = less_equal(width, size_min(source.extent, inner.extent))
        loops = [*(loop for loop in outer if loop is not source), source, inner]
        kernel.b.when(turns, lambda: transpose_blocks(task, len(space), loops, read, write))
    kernel.b.when(1 - turns, lambda: run_loops(task, len(space), outer, inner, body))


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
