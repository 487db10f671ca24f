"""Schedules `kiln.contract`: the cheapest micro-kernel, its tile, and its cache blocks."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import cast

from onnxkiln.ir import Op, Region, element_count
from onnxkiln.microkernels.table import SKIPPING, cheapest
from onnxkiln.microkernels.tiles import Panels
from onnxkiln.microkernels.zero_skipping import MOST_STEPS
from onnxkiln.passes.scheduling.inlining import inline_axes
from onnxkiln.prims import kiln
from onnxkiln.prims.index_maps import count_of, shape_of, typical_count, view_chain
from onnxkiln.prims.queries import anchor_of
from onnxkiln.schedules.gemm import GemmPlan, GemmSchedule, tile_widths, vectors_in_a_row
from onnxkiln.schedules.kernels import ops_named
from onnxkiln.symbolic import Dim
from onnxkiln.target import Cpu


def schedule_gemm(body: Region, cpu: Cpu, *, in_row_chain: bool) -> GemmSchedule:
    (op,) = ops_named(body, kiln.CONTRACT)
    if skipping := _skipping_schedule(body, op, cpu):
        return skipping
    panels, vectors = Panels.of(op), _tile_vectors(op, cpu)
    microkernel, width = cheapest(panels.form, cpu), vectors * panels.lanes(cpu)
    rows = microkernel.most_rows(vectors, cpu)
    step_bytes = max(width, panels.width) * panels.step_bytes
    depth, lanes = max(cpu.tuning.pass_bytes // step_bytes, 1), epilogue_lanes(body, width, cpu)
    schedule = GemmSchedule(microkernel.name, rows, vectors, depth, 1, rows, lanes)
    plan = GemmPlan.of(op, schedule, cpu)
    if panels.form.rounds_left:
        schedule = replace(schedule, depth=cast(int, plan.depth.chunk))
    if axes := inline_axes(body, op, plan, in_row_chain=in_row_chain):
        # With no register to spare for the epilogue's constants, LLVM would spill a sum.
        rows = microkernel.most_rows(vectors, cpu, spare=1)
        return replace(schedule, tile_rows=rows, block_rows=rows, inline_axes=axes)
    may_be_few = isinstance(element_count(shape_of(op.result)[op.attrs["batch"] : -1]), Dim)
    span = _span(plan, 2 if may_be_few and plan.may_double else 1)
    return replace(schedule, span=span, block_rows=_tiles_per_block(op, plan) * rows)


def _skipping_schedule(body: Region, op: Op, cpu: Cpu) -> GemmSchedule | None:
    """The span is the one that leaves the fewest columns over, which skip nothing."""
    panels, tuning, columns = Panels.of(op), cpu.tuning, op.attrs["columns"]
    if not op.attrs.get("skips_zeros") or panels.form != SKIPPING.form:
        return None
    groups, vectors = typical_count([columns]) // panels.width, panels.width // panels.lanes(cpu)
    spans = [each for each in tuning.skipping_spans if each <= groups]
    row_count = typical_count(shape_of(op.result)[op.attrs["batch"] : -1])
    if not spans or row_count < tuning.least_skipping_rows:
        return None
    span, rows = min(spans, key=lambda each: groups % each), SKIPPING.most_rows(vectors, cpu)
    lanes = epilogue_lanes(body, panels.width, cpu)
    schedule = GemmSchedule(SKIPPING.name, rows, vectors, MOST_STEPS, span, rows, lanes)
    plan = GemmPlan.of(op, schedule, cpu)
    if not plan.may_skip_zeros(op):
        return None
    return replace(schedule, block_rows=tuning.skipping_tiles * rows)


def epilogue_lanes(body: Region, most: int, cpu: Cpu) -> int:
    """Several vectors at once hide latency, if no reshape cuts a row shorter than that."""
    anchor = anchor_of(body)
    assert anchor is not None
    width = most if most <= 4 * cpu.lanes else math.gcd(most, 4 * cpu.lanes)
    for value in (anchor.result, *(op.result for op in ops_named(body, kiln.RESHAPE))):
        last = shape_of(value)[-1:]
        if last and isinstance(last[0], int) and count_of(value) == count_of(anchor.result):
            width = math.gcd(width, last[0])
    return max(width, math.gcd(most, cpu.lanes))


def _tile_vectors(op: Op, cpu: Cpu) -> int:
    """The width at which a row is quickest."""
    slowdown, needed = cpu.tuning.tile_slowdown, vectors_in_a_row(op, cpu)
    row_count = element_count(shape_of(op.result)[op.attrs["batch"] : -1])
    is_roomy = cpu.registers >= 32 or row_count in (1, 2)
    widths = tile_widths(op, cpu, len(slowdown) if is_roomy else cpu.tuning.narrow_tile_vectors)
    if not isinstance(needed, int):
        return widths[0]

    def time(vectors: int) -> float:
        whole, rest = divmod(needed, vectors)
        return whole * vectors * slowdown[vectors - 1] + rest * slowdown[rest - 1]

    return min(widths, key=time)


def _span(plan: GemmPlan, unit: int) -> int:
    """As many groups as keep their panels in the first cache, and divide the columns evenly.

    It is a multiple of `unit`, which divides their number.
    """
    tile, groups, steps = plan.tile, plan.whole_groups, plan.depth.taps * plan.depth.chunk
    if not plan.may_span:
        return 1
    assert isinstance(steps, int)
    step_bytes = plan.microkernel.emitter.panel_copies * tile.width * tile.panels.step_bytes
    most = max(tile.cpu.tuning.span_bytes // (max(steps, tile.rows) * step_bytes), 1)
    most = max(most // unit, 1)
    if not isinstance(groups, int):
        return most * unit
    units = groups // unit
    return unit * math.ceil(units / math.ceil(units / most)) if units else 1


def _tiles_per_block(op: Op, plan: GemmPlan) -> int:
    """Few if all panels stay in cache; else as many as can stay there while the panels stream."""
    (a, right, *_), batch, tile = op.operands, op.attrs["batch"], plan.tile
    tuning, itemsize = tile.cpu.tuning, tile.panels.step_bytes // tile.panels.step
    panel_bytes = typical_count(shape_of(right)[batch:]) * tile.panels.element.itemsize
    if panel_bytes <= tuning.resident_panel_bytes and not plan.prepared:
        return tuning.resident_tiles
    # Unless they are packed, overlapping windows take no more cache than the image beneath them.
    read = [a] if tile.panels.form.rounds_left else [a, view_chain(a)[0]]
    elements = min(typical_count(shape_of(each)) for each in read)
    rows = typical_count(shape_of(a)[: batch + op.attrs["rows"]])
    fitting = tuning.block_bytes // max(elements // max(rows, 1) * tile.rows * itemsize, 1)
    most = tuning.most_preparing_tiles if plan.prepared else tuning.most_streaming_tiles
    return min(max(fitting, tuning.least_streaming_tiles), most)
