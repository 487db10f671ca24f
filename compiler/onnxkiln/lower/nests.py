"""Builds loop nests."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from onnxkiln.ir import Shape, Value, element_count
from onnxkiln.loops.sizes import SCALAR, Lanes, SizeBuilder
from onnxkiln.lower.kernel import Task
from onnxkiln.prims.index_maps import Index, delinearize
from onnxkiln.schedules.nests import Nest, fitted_width, loops_of, place_all
from onnxkiln.symbolic import Size, ceil_div, equal, size_min

# Enough iterations to divide evenly between threads.
_SHARED_ITERATIONS = 32
_SUM_BLOCK = 256

LoopBody = Callable[[Size, Sequence[Value]], Sequence[Value]]
VectorBody = Callable[[Size, Lanes, Sequence[Value]], Sequence[Value]]


def vector_loop(
    b: SizeBuilder,
    extent: Size,
    width: int,
    body: VectorBody,
    carried: Sequence[Value] = (),
    *,
    shared: Task | None = None,
    sums: bool = False,
) -> Sequence[Value]:
    """Whole vectors, and then what is left under a mask."""
    whole, rest = extent // width, extent % width

    def step(number: Size, values: Sequence[Value]) -> Sequence[Value]:
        lanes = b.lanes(width)
        return body(number * width + lanes.position, lanes, values)

    def remainder() -> Sequence[Value]:
        lanes = b.lanes(width if carried else fitted_width(rest, width), rest)
        return body(whole * width + lanes.position, lanes, carried)

    if sums:
        carried = summing_loop(b, whole, step, carried)
    else:
        carried = b.loop(whole, step, carried, within=shared.share(whole) if shared else None)
    wanted = (1 - equal(rest, 0)) * (equal(shared.number, 0) if shared else 1)
    if isinstance(wanted, int):
        return remainder() if wanted else carried
    return b.if_else(b.condition(wanted), remainder, lambda: carried)


def summing_loop(
    b: SizeBuilder, extent: Size, body: LoopBody, sums: Sequence[Value]
) -> Sequence[Value]:
    """Sums in blocks that each start from zero, as one long running sum loses small terms."""

    def block(number: Size, totals: Sequence[Value]) -> Sequence[Value]:
        start, zeros = number * _SUM_BLOCK, [b.constant(0, total.type) for total in totals]
        parts = b.loop(extent, body, zeros, within=(start, size_min(start + _SUM_BLOCK, extent)))
        return parts if totals == zeros else list(map(b.add, totals, parts))

    return b.loop(ceil_div(extent, _SUM_BLOCK), block, sums)


def outer_loops(
    task: Task, extents: Sequence[Size], body: Callable[[Index], object], *, shared: bool
) -> None:
    """If `shared`, the first few loops become one, of which this task runs its part."""

    def nest(positions: Index) -> None:
        if len(positions) == len(extents):
            body(positions)
        else:
            task.b.each(extents[len(positions)], lambda position: nest((*positions, position)))

    if not shared or task.count == 1:
        return nest(())
    count = 0
    while count < len(extents) and _known_product(extents[:count]) < _SHARED_ITERATIONS:
        count += 1
    total = element_count(extents[:count])
    task.b.each(total, lambda i: nest(delinearize(i, extents[:count])), task.share(total))
    return None


def _known_product(extents: Sequence[Size]) -> int:
    return math.prod(extent for extent in extents if isinstance(extent, int))


def vector_nest(
    task: Task,
    outer: Sequence[Size],
    inner: Size,
    width: int,
    body: Callable[[Index, Size, Lanes], object],
    *,
    shared: bool = True,
) -> None:
    """Runs `body` over all the outer positions and the inner one."""
    total = element_count(outer)
    few = isinstance(total, int) and total < 8 and not (isinstance(inner, int) and inner < 256)

    def row(positions: Index) -> None:
        def step(position: Size, lanes: Lanes, carried: Sequence[Value]) -> Sequence[Value]:
            body(positions, position, lanes)
            return carried

        if inner == 1:
            step(0, SCALAR, ())
        else:
            vector_loop(task.b, inner, width, step, shared=task if shared and few else None)

    outer_loops(task, outer, row, shared=shared and not few)


def for_each_element(
    task: Task,
    shape: Shape,
    nest: Nest,
    body: Callable[[Index, Lanes], object],
    width: int | None = None,
) -> None:
    outer, inner = loops_of(nest, shape)

    def element(positions: Index, position: Size, lanes: Lanes) -> None:
        body(place_all([*outer, inner], (0,) * len(shape), (*positions, position)), lanes)

    if 0 not in shape:
        vector_nest(
            task, [loop.extent for loop in outer], inner.extent, width or task.cpu.lanes, element
        )
