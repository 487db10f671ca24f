"""Schedules the kernels that reduce."""

from __future__ import annotations

from collections.abc import Iterator
from typing import cast

from onnxkiln.ir import DType, Region
from onnxkiln.passes.scheduling.nests import nest_of, plan_loops, reads_of
from onnxkiln.prims import kiln
from onnxkiln.prims.index_maps import Index, shape_of, typical_count
from onnxkiln.prims.queries import tensor_type
from onnxkiln.schedules.kernels import is_costly, ops_named
from onnxkiln.schedules.nests import NO_LOOP, Loop, Nest, fitted_width
from onnxkiln.schedules.reductions import (
    ReduceSchedule,
    RowLoops,
    Rows,
    paired_product,
    summed_product,
)
from onnxkiln.symbolic import Size, less
from onnxkiln.target import Cpu

_SHARING_JAMS = 4, 6, 5, 3, 2
_SHORT_JAM = 4
_MOST_SUMS = 12  # vectors, of sixteen registers


def schedule_reductions(body: Region, cpu: Cpu, given_axes: int) -> ReduceSchedule:
    """It has no loops for the first `given_axes`."""
    rows = Rows.of(body)

    def reads(index: Index) -> Iterator[Size]:
        for op in rows.reduces:
            yield from reads_of(op.operands[0], index)
        for output in rows.full + rows.short:
            yield from reads_of(output.core, rows.place(output.core, index))

    def writes(index: Index) -> list[Size]:
        return [each.offset(rows.place(each.core, index)) for each in rows.full + rows.short]

    nest = nest_of(plan_loops(rows.covered(given_axes), reads, writes, cpu, rows.axes))
    loops = RowLoops.of(nest, rows, given_axes)
    if loops.along is not NO_LOOP:
        return _along_rows(nest, rows, loops, cpu)
    if ops_named(body, kiln.WINDOW):
        return _across_windows(nest, rows, loops, cpu)
    lanes = cpu.lanes
    if sharing := _loop_sharing_a_factor(rows, loops.kept):
        jam = _jam_for(cast(int, sharing.extent), _SHARING_JAMS)
        fitting = (n for n in (4, 2) if less(loops.across.extent, n * lanes) != 1)
        vectors = next((n for n in fitting if n * jam <= _MOST_SUMS), 1)
        return ReduceSchedule(_last_kept(nest, sharing), vectors * lanes, jam, 0, saves=False)
    if not _is_test(rows):  # independent sums, to hide the adder's latency
        is_product = len(rows.reduces) == 1 and summed_product(rows.reduces[0]) is not None
        counts = (8, 4) if is_product else (4,)
        lanes *= next((n for n in counts if loops.across.extent % (n * lanes) == 0), 1)
    return ReduceSchedule(nest, lanes, 1, cpu.tuning.unrolled_taps, saves=False)


def _across_windows(nest: Nest, rows: Rows, loops: RowLoops, cpu: Cpu) -> ReduceSchedule:
    """The filters of a planar convolution share all their loads, and neighbouring windows most."""
    width, unroll = loops.across.extent, cpu.tuning.unrolled_taps
    is_paired = paired_product(rows.reduces[0], cpu) is not None
    if filters := _loop_sharing_a_factor(rows, loops.kept):
        jam = _jam_for(cast(int, filters.extent), (4, 5, 3, 2))
        vectors = 1 if less(width, 2 * cpu.lanes) == 1 else 2
        nest = _last_kept(nest, filters)
    elif not loops.kept or less(last := loops.kept[-1].extent, 4) == 1:
        jam, vectors = 1, 4 if width % (4 * cpu.lanes) == 0 else 1
    else:
        is_large = typical_count([loop.extent for loop in loops.reduced]) > unroll
        jams = (7, 8, 6, 5, 4) if is_large or is_paired else (4, 5, 3)
        jam = _jam_for(last, jams) if isinstance(last, int) else jams[0]
        # Two vectors are narrowed to bytes as quickly as one.
        has_bytes = any(tensor_type(each.value).dtype.itemsize == 1 for each in rows.short)
        vectors = 2 if has_bytes and not is_large and width % (2 * cpu.lanes) == 0 else 1
    lanes = fitted_width(width, 2 * cpu.lanes) if is_paired else vectors * cpu.lanes
    return ReduceSchedule(nest, lanes, jam, unroll, saves=False)


def _is_test(rows: Rows) -> bool:
    return tensor_type(rows.reduces[0].result).dtype is DType.bool


def _jam_for(extent: int, choices: tuple[int, ...]) -> int:
    """The first of those that repeat the fewest steps in their last group."""
    return min(choices, key=lambda n: -(-extent // n) * n if n <= extent else 2 * extent)


def _last_kept(nest: Nest, loop: Loop) -> Nest:
    return (*(axes for axes in nest[:-1] if axes != loop.axes), loop.axes, nest[-1])


def _along_rows(nest: Nest, rows: Rows, loops: RowLoops, cpu: Cpu) -> ReduceSchedule:
    extent, saves = loops.along.extent, bool(rows.costly_values())
    is_short = less(extent, cpu.tuning.long_row_vectors * cpu.lanes)
    is_alone = not loops.reduced and loops.kept and less(loops.kept[-1].extent, _SHORT_JAM) != 1
    if is_short == 1 and rows.full and is_alone:  # each pass waits for the one before
        return ReduceSchedule(nest, fitted_width(extent, cpu.lanes), _SHORT_JAM, 0, saves)
    is_heavy = is_short == 0 and any(map(is_costly, rows.ops))
    lanes = fitted_width(extent, (4 if is_heavy else 1 if _is_test(rows) else 2) * cpu.lanes)
    if saves or (sharing := _loop_sharing_a_factor(rows, loops.kept)) is None:
        return ReduceSchedule(nest, lanes, jam=1, unroll=0, saves=saves)
    assert isinstance(sharing.extent, int)
    jam = _jam_for(sharing.extent, (8, 7, *_SHARING_JAMS))
    nest = _last_kept(nest, sharing)
    return ReduceSchedule(nest, min(lanes, cpu.lanes), jam, unroll=0, saves=False)


def _loop_sharing_a_factor(rows: Rows, kept: list[Loop]) -> Loop | None:
    """One whose steps all read the same rows of the larger factor, as query heads read keys."""
    product = summed_product(rows.reduces[0])
    if product is None or len(rows.reduces) > 1 or rows.full:
        return None
    larger = max(map(shape_of, product.operands), key=typical_count)
    for loop in kept:
        is_shared = len(larger) == len(rows.space) and all(larger[a] == 1 for a in loop.axes)
        if is_shared and isinstance(loop.extent, int) and loop.extent > 1:
            return loop
    return None
