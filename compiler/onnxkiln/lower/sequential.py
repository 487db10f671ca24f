"""The kernels whose steps have an order: running reductions and scatters."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from functools import partial, reduce

from onnxkiln.ir import Op, Value
from onnxkiln.loops.elementwise import from_storage, scalar_function
from onnxkiln.loops.ops import INDEX, register_type, with_lanes
from onnxkiln.loops.sizes import SCALAR, Lanes
from onnxkiln.lower.elementwise import Box, copy_into
from onnxkiln.lower.kernel import Kernel, Reader
from onnxkiln.lower.nests import for_each_element, outer_loops
from onnxkiln.prims import kiln
from onnxkiln.prims.index_maps import Index, count_of, linearize, shape_of
from onnxkiln.prims.queries import tensor_type
from onnxkiln.prims.scalar import reduction_identity
from onnxkiln.prims.tensor import replaced
from onnxkiln.prims.type_rules import joint_shape
from onnxkiln.schedules.elementwise import NestsSchedule, counting_axis, owned_axis
from onnxkiln.schedules.nests import Nest
from onnxkiln.symbolic import Size, size_max, size_min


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

    (nest,) = kernel.schedule(NestsSchedule).nests
    for_each_element(kernel.task, replaced(shape, axis, 1), nest, line)


def lower_scatter(kernel: Kernel) -> None:
    (op,) = kernel.ops_named(kiln.SCATTER)
    b, axis, shape = kernel.b, owned_axis(op), shape_of(op.result)
    start, stop = kernel.task.share(shape[axis])
    length = stop if start == 0 else b.at_most(stop - start, shape[axis])
    part = Box(replaced((0,) * len(shape), axis, start), replaced(shape, axis, length))
    copy_nest, update_nest = kernel.schedule(NestsSchedule).nests
    with kernel.task.alone():
        if not op.attrs.get("in_place"):
            copy_into(kernel, op.result, op.operands[0], part, part.corner, copy_nest)
        if count_of(op.operands[1]) != 0:
            _update_part(kernel, op, part, update_nest)


def _update_part(kernel: Kernel, op: Op, part: Box, nest: Nest) -> None:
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
            lambda: for_each_element(kernel.task, piece, nest, element),
        )

    picks, owned = joint_shape(list(map(shape_of, indices))), owned_axis(op)
    first: Index = (0,) * len(picks)
    if (axis := counting_axis(op)) is not None:
        first, left = replaced(first, axis, part.corner[owned]), picks[axis] - part.corner[owned]
        picks = replaced(picks, axis, size_min(size_max(left, 0), part.shape[owned]))
    outer_loops(
        kernel.task, picks, lambda at: update(tuple(map(operator.add, first, at))), shared=False
    )
