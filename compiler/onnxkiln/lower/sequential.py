"""The kernels whose steps have an order: running reductions and scatters."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial, reduce

from onnxkiln.ir import Value
from onnxkiln.loops.elementwise import from_storage, scalar_function
from onnxkiln.loops.ops import INDEX, register_type, with_lanes
from onnxkiln.loops.sizes import SCALAR, Lanes
from onnxkiln.lower.elementwise import copy_into
from onnxkiln.lower.kernel import Kernel, Reader, reads_of
from onnxkiln.lower.nests import for_each_element, outer_loops
from onnxkiln.prims import kiln
from onnxkiln.prims.index_maps import Index, count_of, linearize, shape_of
from onnxkiln.prims.queries import tensor_type
from onnxkiln.prims.scalar import reduction_identity
from onnxkiln.prims.tensor import replaced
from onnxkiln.symbolic import Size


def lower_scan(kernel: Kernel) -> None:
    (op,) = kernel.ops_named(kiln.SCAN)
    b, fn, axis = kernel.b, op.attrs["fn"], op.attrs["axis"]
    dtype, shape = tensor_type(op.result).dtype, shape_of(op.result)

    def line(start: Index, lanes: Lanes) -> None:
        def step(position: Size, carried: Sequence[Value]) -> Sequence[Value]:
            index = replaced(start, axis, position)
            element = Reader(kernel, lanes).read(op.operands[0], index)
            total = scalar_function(b, fn, dtype, carried[0], element)
            kernel.store(op.result, linearize(index, shape), lanes, total)
            return [total]

        type = with_lanes(register_type(dtype), lanes.count)
        b.loop(shape[axis], step, [b.constant(reduction_identity(fn, dtype), type)])

    for_each_element(
        kernel.task,
        replaced(shape, axis, 1),
        partial(reads_of, op.operands[0]),
        lambda index: [linearize(index, shape)],
        line,
    )


def lower_scatter(kernel: Kernel) -> None:
    """Runs as one task, as two updates may meet."""
    (op,) = kernel.ops_named(kiln.SCATTER)
    b, fn, (data, updates, *indices) = kernel.b, op.attrs["fn"], op.operands
    dtype, shape = tensor_type(op.result).dtype, shape_of(op.result)
    piece = shape[len(indices) :]
    if not op.attrs.get("in_place"):
        copy_into(kernel, op.result, (0,) * len(shape), data)

    def update(source: Index) -> None:
        positions = [
            b.resize(each, INDEX) for each in Reader(kernel, SCALAR).operands(indices, source)
        ]
        limits = list(zip(positions, shape, strict=False))
        inside = (b.compare("ult", position, b.size(size)) for position, size in limits)
        target = tuple(b.name(position, size) for position, size in limits)

        def element(index: Index, lanes: Lanes) -> None:
            offset = linearize((*target, *index), shape)
            value = Reader(kernel, lanes).read(updates, (*source, *index))
            if fn != "set":
                old = b.load(kernel.results[op.result].memory, offset, lanes, settled=False)
                value = scalar_function(b, fn, dtype, from_storage(b, old, dtype), value)
            kernel.store(op.result, offset, lanes, value)

        b.if_else(
            reduce(partial(b.apply, "arith.andi"), inside),
            lambda: for_each_element(
                kernel.task,
                piece,
                lambda index: reads_of(updates, (*source, *index)),
                lambda index: [linearize(index, piece)],
                element,
            ),
        )

    if count_of(updates) != 0:
        picks = shape_of(updates)[: len(shape_of(updates)) - len(piece)]
        outer_loops(kernel.task, picks, update, shared=False)
