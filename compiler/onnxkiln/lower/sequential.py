"""The kernels whose steps have an order: running reductions and scatters."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from functools import partial, reduce

from onnxkiln.ir import Op, Shape, Value, element_count
from onnxkiln.loops.elementwise import from_storage, scalar_function
from onnxkiln.loops.ops import INDEX, register_type, with_lanes
from onnxkiln.loops.sizes import SCALAR, Lanes
from onnxkiln.lower.elementwise import Box, copy_into
from onnxkiln.lower.kernel import Kernel, Reader, reads_of
from onnxkiln.lower.nests import for_each_element, outer_loops
from onnxkiln.prims import kiln
from onnxkiln.prims.index_maps import Index, count_of, linearize, shape_of
from onnxkiln.prims.queries import beneath_reshapes, tensor_type
from onnxkiln.prims.scalar import reduction_identity
from onnxkiln.prims.tensor import replaced
from onnxkiln.prims.type_rules import joint_shape
from onnxkiln.symbolic import Size, size_max, size_min

_ELEMENTS_FOR_AN_INDEX = 64  # that a task moves, for looking at one to count for little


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
    """Two updates may meet, so each task owns a part of the result, and does those within it."""
    (op,) = kernel.ops_named(kiln.SCATTER)
    b, axis, shape = kernel.b, _owned_axis(op), shape_of(op.result)
    start, stop = kernel.task.share(shape[axis])
    length = stop if start == 0 else b.at_most(stop - start, shape[axis])
    part = Box(replaced((0,) * len(shape), axis, start), replaced(shape, axis, length))
    with kernel.task.alone():
        if not op.attrs.get("in_place"):
            copy_into(kernel, op.result, op.operands[0], part, part.corner)
        if count_of(op.operands[1]) != 0:
            _update_part(kernel, op, part)


def most_scatter_tasks(op: Op) -> Size | None:
    """Few, where each has to look through all the indices."""
    if _counting_axis(op) is not None:
        return None
    data, updates, *_ = op.operands
    moved = count_of(updates) + (0 if op.attrs.get("in_place") else count_of(data))
    return moved // (_ELEMENTS_FOR_AN_INDEX * size_max(element_count(_picks(op)), 1))


def _picks(op: Op) -> Shape:
    """The shape of all the indices together."""
    return joint_shape(list(map(shape_of, op.operands[2:])))


def _owned_axis(op: Op) -> int:
    indexed = shape_of(op.result)[: len(op.operands) - 2]
    return next((axis for axis, size in enumerate(indexed) if size != 1), 0)


def _counting_axis(op: Op) -> int | None:
    """The axis of the picks along which the index into the owned axis is 0, 1, 2 and so on."""
    index = op.operands[2 + _owned_axis(op)]
    source, axes = beneath_reshapes(index).op, [i for i, n in enumerate(shape_of(index)) if n != 1]
    return axes[0] if source is not None and source.name == kiln.IOTA and len(axes) == 1 else None


def _update_part(kernel: Kernel, op: Op, part: Box) -> None:
    b, fn, (_, updates, *indices) = kernel.b, op.attrs["fn"], op.operands
    dtype, shape = tensor_type(op.result).dtype, shape_of(op.result)
    piece = shape[len(indices) :]

    def update(source: Index) -> None:
        positions = [
            b.resize(each, INDEX) for each in Reader(kernel, SCALAR).operands(indices, source)
        ]
        within = (b.sub(at, b.size(n)) for at, n in zip(positions, part.corner, strict=False))
        inside = map(partial(b.compare, "ult"), within, map(b.size, part.shape))
        target = tuple(map(b.name, positions, shape))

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

    picks, owned = _picks(op), _owned_axis(op)
    first: Index = (0,) * len(picks)
    if (axis := _counting_axis(op)) is not None:
        first, left = replaced(first, axis, part.corner[owned]), picks[axis] - part.corner[owned]
        picks = replaced(picks, axis, size_min(size_max(left, 0), part.shape[owned]))
    outer_loops(
        kernel.task, picks, lambda at: update(tuple(map(operator.add, first, at))), shared=False
    )
