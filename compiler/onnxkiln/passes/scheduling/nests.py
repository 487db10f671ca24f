"""Chooses the loops that cover a shape, from the strides of what they read and write."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

from onnxkiln.ir import Shape, Value, element_count
from onnxkiln.prims import kiln
from onnxkiln.prims.index_maps import (
    Index,
    generic_index,
    linearize,
    operand_index,
    reshape_index,
    shape_of,
    stretched_index,
    typical_count,
)
from onnxkiln.schedules.kernels import Output, split_gather_index
from onnxkiln.schedules.nests import Axes, Nest
from onnxkiln.symbolic import Dim, Size, stride_of
from onnxkiln.target import Cpu

Offsets = Callable[[Index], Iterable[Size]]


class Candidate(NamedTuple):
    """A loop over axes that every access treats as one."""

    axes: Axes
    sparse_reads: float  # how many accesses are not dense along it
    sparse_writes: float


def plan_loops(
    shape: Shape, reads: Offsets, writes: Offsets, cpu: Cpu, reduced: Collection[int] = ()
) -> list[Candidate]:
    """The one to vectorise comes last. The `reduced` axes merge only with each other."""
    symbols = generic_index(shape)
    index = stretched_index(symbols, shape)
    read_offsets = list(reads(index))
    accesses, count = [*read_offsets, *writes(index)], len(read_offsets)
    loops: list[Candidate] = []
    previous: list[Size | None] = []
    for axis, size in enumerate(shape):
        if size == 1:
            continue
        strides = [stride_of(offset, symbols[axis]) for offset in accesses]
        sparse = (sum(map(_sparseness, each)) for each in (strides[:count], strides[count:]))
        merged: Axes = ()
        if loops and (axis in reduced) == (loops[-1].axes[0] in reduced):
            pairs = zip(previous, strides, strict=True)
            if all(inner is not None and outer == inner * size for outer, inner in pairs):
                merged = loops.pop().axes
        loops.append(Candidate((*merged, axis), *sparse))
        previous = strides

    def cost_per_element(loop: Candidate) -> float:
        lanes, tuning, extent = cpu.lanes, cpu.tuning, element_count(shape[a] for a in loop.axes)
        filled = min(extent, lanes) if isinstance(extent, int) else lanes - 1
        by_lane = loop.sparse_reads * tuning.lane_read_cost
        by_lane += loop.sparse_writes * tuning.lane_write_cost
        if loop.axes[0] in reduced:
            by_lane += tuning.fold_cost / max(typical_count([shape[a] for a in reduced]), 1)
        return (len(accesses) + 1) / max(filled, 1) + by_lane

    inner = min(reversed(loops), key=cost_per_element, default=None)
    return sorted(loops, key=lambda loop: loop is inner)


def nest_of(loops: Iterable[Candidate]) -> Nest:
    return tuple(loop.axes for loop in loops)


def _sparseness(stride: Size | None) -> float:
    if isinstance(stride, Dim) and stride.interval == (0, 1):  # broadcast, or not, at run time
        return 0.05
    return 0 if stride in (0, 1) else 1


def reads_of(value: Value, index: Index) -> Iterator[Size]:
    """The offsets that computing one element reads, as far as they can be told."""
    pending, seen = [(value, index)], set()
    while pending:
        value, index = place = pending.pop()
        op = value.op
        if place in seen:
            continue
        seen.add(place)
        if op is None:
            yield linearize(index, shape_of(value))
        elif op.name in kiln.VIEWS:
            pending.append((op.operands[0], operand_index(op, index)))
        elif op.name == kiln.MAP:
            pending += [(each, stretched_index(index, shape_of(each))) for each in op.operands]
        elif op.name == kiln.GATHER:
            before, middle, after = split_gather_index(op, index)
            places = [(each, stretched_index(middle, shape_of(each))) for each in op.operands[1:]]
            jumps = [2 * linearize(at, shape_of(each)) for each, at in places]  # any stride but 1
            pending += [*places, (op.operands[0], (*before, *jumps, *after))]


def epilogue_reads(outputs: Sequence[Output], shape: Shape, index: Index) -> Iterator[Size]:
    """For the element at `index` of an anchor's result, which has that `shape`."""
    for each in outputs:
        yield from reads_of(each.core, reshape_index(index, shape, shape_of(each.core)))


def epilogue_writes(outputs: Sequence[Output], shape: Shape, index: Index) -> list[Size]:
    return [each.offset(reshape_index(index, shape, shape_of(each.core))) for each in outputs]
