"""Chooses the loops that cover a shape, and builds them."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass

from onnxkiln.ir import Shape, Value, element_count
from onnxkiln.loops.sizes import SCALAR, Lanes, SizeBuilder
from onnxkiln.lower.kernel import Task
from onnxkiln.prims.index_maps import Index, delinearize, generic_index, stretched_index
from onnxkiln.symbolic import Dim, Size, ceil_div, equal, size_min, stride_of
from onnxkiln.target import Cpu

# Enough iterations to divide evenly between threads.
_SHARED_ITERATIONS = 32
_SUM_BLOCK = 256

LoopBody = Callable[[Size, Sequence[Value]], Sequence[Value]]
Offsets = Callable[[Index], Iterable[Size]]
VectorBody = Callable[[Size, Lanes, Sequence[Value]], Sequence[Value]]


@dataclass(frozen=True)
class Loop:
    """One loop over axes that every access treats as one."""

    axes: tuple[int, ...]
    sizes: Shape
    sparse_reads: float = 0  # how many accesses are not dense along it
    sparse_writes: float = 0

    @property
    def extent(self) -> Size:
        return element_count(self.sizes)

    def place(self, index: Index, position: Size) -> Index:
        placed = dict(zip(self.axes, delinearize(position, self.sizes), strict=True))
        return tuple(placed.get(axis, each) for axis, each in enumerate(index))


NO_LOOP = Loop((), ())


def plan_loops(
    shape: Shape, reads: Offsets, writes: Offsets, cpu: Cpu, apart: Collection[int] = ()
) -> tuple[list[Loop], Loop]:
    """The outer loops and the one to vectorise. Axes in `apart` merge only with each other."""
    symbols = generic_index(shape)
    index = stretched_index(symbols, shape)
    read_offsets = list(reads(index))
    accesses, count = [*read_offsets, *writes(index)], len(read_offsets)
    loops: list[Loop] = []
    previous: list[Size | None] = []
    for axis, size in enumerate(shape):
        if size == 1:
            continue
        strides = [stride_of(offset, symbols[axis]) for offset in accesses]
        sparse = (sum(map(_sparseness, each)) for each in (strides[:count], strides[count:]))
        merged = NO_LOOP
        if loops and (axis in apart) == (loops[-1].axes[0] in apart):
            pairs = zip(previous, strides, strict=True)
            if all(inner is not None and outer == inner * size for outer, inner in pairs):
                merged = loops.pop()
        loops.append(Loop((*merged.axes, axis), (*merged.sizes, size), *sparse))
        previous = strides

    def cost_per_element(loop: Loop) -> float:
        lanes, tuning = cpu.lanes, cpu.tuning
        filled = min(loop.extent, lanes) if isinstance(loop.extent, int) else lanes - 1
        by_lane = loop.sparse_reads * tuning.lane_read_cost
        by_lane += loop.sparse_writes * tuning.lane_write_cost
        return (len(accesses) + 1) / max(filled, 1) + by_lane

    inner = min(reversed(loops), key=cost_per_element, default=NO_LOOP)
    return [loop for loop in loops if loop is not inner], inner


def _sparseness(stride: Size | None) -> float:
    if isinstance(stride, Dim) and stride.interval == (0, 1):  # broadcast, or not, at run time
        return 0.05
    return 0 if stride in (0, 1) else 1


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

    def tail() -> Sequence[Value]:
        lanes = b.lanes(width if carried else fitted_width(rest, width), rest)
        return body(whole * width + lanes.position, lanes, carried)

    if sums:
        carried = summing_loop(b, whole, step, carried)
    else:
        carried = b.loop(whole, step, carried, within=shared.share(whole) if shared else None)
    wanted = (1 - equal(rest, 0)) * (equal(shared.number, 0) if shared else 1)
    if isinstance(wanted, int):
        return tail() if wanted else carried
    return b.if_else(b.condition(wanted), tail, lambda: carried)


def summing_loop(
    b: SizeBuilder, extent: Size, body: LoopBody, sums: Sequence[Value]
) -> Sequence[Value]:
    """Sums in blocks that each start from zero, as one long running sum loses small terms."""

    def block(number: Size, totals: Sequence[Value]) -> Sequence[Value]:
        start, zeros = number * _SUM_BLOCK, [b.constant(0, total.type) for total in totals]
        parts = b.loop(extent, body, zeros, within=(start, size_min(start + _SUM_BLOCK, extent)))
        return parts if totals == zeros else list(map(b.add, totals, parts))

    return b.loop(ceil_div(extent, _SUM_BLOCK), block, sums)


def fitted_width(extent: Size, width: int) -> int:
    """No wider than it takes to hold `extent` lanes."""
    return min(width, 1 << max(extent - 1, 0).bit_length()) if isinstance(extent, int) else width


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


def place_all(loops: Sequence[Loop], index: Index, positions: Index) -> Index:
    for loop, position in zip(loops, positions, strict=True):
        index = loop.place(index, position)
    return index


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
    reads: Offsets,
    writes: Offsets,
    body: Callable[[Index, Lanes], object],
) -> None:
    if 0 not in shape:
        outer, inner = plan_loops(shape, reads, writes, task.cpu)
        run_loops(task, len(shape), outer, inner, body)


def run_loops(
    task: Task,
    rank: int,
    outer: Sequence[Loop],
    inner: Loop,
    body: Callable[[Index, Lanes], object],
) -> None:
    def element(positions: Index, position: Size, lanes: Lanes) -> None:
        body(place_all([*outer, inner], (0,) * rank, (*positions, position)), lanes)

    vector_nest(task, [loop.extent for loop in outer], inner.extent, task.cpu.lanes, element)
