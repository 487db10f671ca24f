"""The kernels in which every element is independent: maps, copies, joins and padding."""

from __future__ import annotations

from collections.abc import Iterator

from onnxkiln.ir import Shape, Value
from onnxkiln.loops.sizes import Lanes
from onnxkiln.lower.kernel import Kernel, Output, Reader, aligned_values, reads_of
from onnxkiln.lower.nests import for_each_element
from onnxkiln.prims.index_maps import Index, linearize, reshape_index, shape_of
from onnxkiln.prims.tensor import replaced
from onnxkiln.symbolic import Size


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

    for_each_element(
        kernel.task,
        space,
        lambda index: {o for each, place in places(index) for o in reads_of(each.core, place)},
        lambda index: [each.offset(place) for each, place in places(index)],
        body,
    )


def lower_concat(kernel: Kernel) -> None:
    (op,) = kernel.ops_named("kiln.concat")
    start: Size = 0
    for piece in op.operands:
        corner = replaced((0,) * len(shape_of(piece)), op.attrs["axis"], start)
        copy_into(kernel, op.result, corner, piece)
        start += shape_of(piece)[op.attrs["axis"]]


def fill_padding(kernel: Kernel) -> None:
    """Writes the border of each padded result. The inside comes from the kernel's own loops."""
    for pad in kernel.ops_named("kiln.pad"):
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
