"""Chooses the products that get tiles of their own, and the rows that such a tile takes."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from onnxkiln.ir import Op, Region
from onnxkiln.passes.scheduling.nests import epilogue_reads, epilogue_writes, plan_loops
from onnxkiln.prims.index_maps import (
    Index,
    shape_of,
    stretched_index,
    typical_count,
    view_offset,
)
from onnxkiln.schedules.gemm import GemmPlan
from onnxkiln.schedules.kernels import outputs_of
from onnxkiln.symbolic import Size
from onnxkiln.target import Cpu


def inline_axes(body: Region, op: Op, plan: GemmPlan, *, in_row_chain: bool) -> int | None:
    """For the schedule. Such tiles prefetch nothing, so all the panels must stay in cache."""
    tile, rows = plan.tile, shape_of(op.result)[op.attrs["batch"] : -1]
    panel_bytes = typical_count(shape_of(op.operands[1])) * tile.panels.element.itemsize
    if not plan.may_inline(op) or panel_bytes > tile.cpu.tuning.inlined_panel_bytes:
        return None
    if plan.microkernel.registers.per_vector > 1:
        return None  # it widens its factors, and its tile is too short to lose a row
    count = _merging_row_axes(body, op, tile.cpu)
    if all(size == 1 for size in rows[:-count]):
        return len(rows)
    # Each line ends in a short tile, and a chain's blocks pay no heed to lines.
    return None if in_row_chain or typical_count(rows[-count:]) < 2 * tile.rows else count


def _merging_row_axes(body: Region, op: Op, cpu: Cpu) -> int:
    """How many of the last ones every read and write treats as one."""
    shape, left, outputs = shape_of(op.result), op.operands[0], outputs_of(body)

    def reads(index: Index) -> Iterator[Size]:
        depth = [0] * (len(shape_of(left)) - len(shape) + 1)
        yield view_offset(left, stretched_index((*index[:-1], *depth), shape_of(left)))
        yield from epilogue_reads(outputs, shape, index)

    writes = partial(epilogue_writes, outputs, shape)
    rows = range(op.attrs["batch"], len(shape) - 1)
    others = [axis for axis in range(len(shape)) if axis not in rows]
    firsts = (loop.axes[0] for loop in plan_loops(shape, reads, writes, cpu, others))
    return rows.stop - max((axis for axis in firsts if axis in rows), default=rows.start)
