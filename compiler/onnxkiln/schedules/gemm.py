"""The schedule of `kiln.contract`: its micro-kernel and register tile, and its cache blocks."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from onnxkiln.basics.records import record
from onnxkiln.diagnostics import ModelError
from onnxkiln.ir import DType, Op, Region, element_count
from onnxkiln.microkernels.emitter import Emitter
from onnxkiln.microkernels.forms import MOST_ROUNDED_DEPTH, PLAIN
from onnxkiln.microkernels.table import MICROKERNELS, SKIPPING, MicroKernel
from onnxkiln.microkernels.tiles import Panels, Tile
from onnxkiln.microkernels.zero_skipping import LEAST_STEPS, MOST_STEPS
from onnxkiln.prims import kiln
from onnxkiln.prims.index_maps import (
    depth_strides,
    generic_index,
    shape_of,
    stretched_index,
    view_chain,
    view_offset,
)
from onnxkiln.schedules.kernels import ops_named
from onnxkiln.schedules.nests import require_schedule
from onnxkiln.symbolic import Size, ceil_div, less, size_max, stride_of
from onnxkiln.target import Cpu

_ODD_WIDTH = 3  # of a tile that has all the columns, where a rest of one vector would be slow
_WIDEST_DOUBLED = 4
_MOST_SKIPPING_SUMS = 24
_LIMITS = {"tile_rows": 16, "tile_vectors": 8, "depth": 1 << 20, "span": 1024, "block_rows": 4096}


@record
class GemmSchedule:
    """The rows go in blocks, and the columns in groups of one tile's width."""

    microkernel: str  # a row of microkernels/table.py
    tile_rows: int  # with `tile_vectors`, its register tile
    tile_vectors: int
    depth: int  # the most steps of one pass, which keeps that part of a panel in cache
    span: int  # the groups that one call does, so that shallow products spend little on calls
    block_rows: int  # the rows that share one pass
    epilogue_lanes: int  # the elements in one step of the epilogue
    # If given, the kernel has tiles of its own, whose rows run along so many of the last row axes.
    # Then `depth` and `span` play no part.
    inline_axes: int | None = None

    def check(self, body: Region, cpu: Cpu) -> None:
        (op,) = ops_named(body, kiln.CONTRACT)
        panels = Panels.of(op)
        usable = [n for n, k in MICROKERNELS.items() if k.form == panels.form and k.runs_on(cpu)]
        message = f"on {cpu.name}, the micro-kernel must be one of {', '.join(usable)}"
        require_schedule(self.microkernel in usable, message)
        for name, most in _LIMITS.items():
            require_schedule(0 < getattr(self, name) <= most, f"`{name}` must be 1 to {most}")
        widths = tile_widths(op, cpu, _LIMITS["tile_vectors"])
        require_schedule(self.tile_vectors in widths, f"`tile_vectors` must be one of {widths}")
        # Only the last tile of all may be short: no other heights are built for a known row count.
        require_schedule(self.block_rows % self.tile_rows == 0, "a block must be whole tiles")
        plan = GemmPlan.of(op, self, cpu)
        is_fixed = panels.form.rounds_left and self.depth != plan.depth.chunk
        require_schedule(
            not is_fixed, f"a pass is one block of scales, so `depth` must be {plan.depth.chunk}"
        )
        if plan.skips_zeros:
            require_schedule(plan.may_skip_zeros(op), "this product or tile cannot skip zeros")
        if self.inline_axes is not None:
            require_schedule(plan.may_inline(op), "this product cannot have tiles of its own")
            most = op.attrs["rows"]
            require_schedule(0 < self.inline_axes <= most, f"`inline_axes` must be 1 to {most}")
        fits = self.span == 1 or plan.may_span
        require_schedule(fits, f"one call cannot do {self.span} groups of these columns")
        divides = self.epilogue_lanes > 0 and plan.tile.width % self.epilogue_lanes == 0
        require_schedule(divides, f"`epilogue_lanes` must divide {plan.tile.width}")


def vectors_in_a_row(op: Op, cpu: Cpu) -> Size:
    panels, columns = Panels.of(op), op.attrs["columns"]
    if isinstance(columns, int):
        return ceil_div(columns, panels.lanes(cpu))
    return shape_of(op.operands[1])[op.attrs["batch"]] * panels.width // panels.lanes(cpu)


def tile_widths(op: Op, cpu: Cpu, widest: int) -> list[int]:
    """In vectors, the widest first. A tile starts at the same place in a panel, or lies in one."""
    panels, needed = Panels.of(op), vectors_in_a_row(op, cpu)
    per_panel = panels.width // panels.lanes(cpu)
    aligned = (n for n in range(widest, 0, -1) if n % per_panel == 0 or per_panel % n == 0)
    if isinstance(needed, int):
        alone = [needed] if needed == _ODD_WIDTH <= widest + 1 and not panels.encoding else []
        return sorted({*alone, *(n for n in aligned if n <= max(needed, 1))}, reverse=True)
    return [n for n in aligned if needed % n == 0]


class Axis(NamedTuple):
    size: Size = 1
    stride: Size = 0


@record
class Depth:
    """How the summed axes are walked: `outer` axes and `chunks` outside a tile, the rest inside."""

    outer: tuple[Axis, ...]
    lines: Axis  # of taps
    line: Axis
    steps: Size  # along the dense axis
    chunk: Size
    chunks: Size

    @staticmethod
    def of(source: Sequence[Axis], step: int, limit: int) -> Depth:
        """With at most `limit` steps in a pass."""
        axes = list(source)
        steps = axes.pop().size // step

        def next_that_fits(inner_steps: Size) -> Axis:
            return axes.pop() if axes and less(limit, axes[-1].size * inner_steps) == 0 else Axis()

        line = next_that_fits(steps)
        lines = next_that_fits(line.size * steps)
        chunks = size_max(ceil_div(steps, limit), 1)
        chunk = ceil_div(steps, chunks) if isinstance(steps, int) else limit
        return Depth(tuple(axes), lines, line, steps, chunk, chunks)

    @staticmethod
    def in_blocks(length: Size, step: int, block: int) -> Depth:
        """Of dense rows, with a pass for each block."""
        steps = ceil_div(length, step)
        chunk = min(block // step, steps) if isinstance(steps, int) else block // step
        return Depth((), Axis(), Axis(), steps, chunk, size_max(ceil_div(length, block), 1))

    @property
    def passes(self) -> Size:
        return element_count(axis.size for axis in self.outer) * self.chunks

    @property
    def taps(self) -> Size:
        return self.lines.size * self.line.size


@record
class GemmPlan:
    """What follows from a schedule and the shapes."""

    microkernel: MicroKernel
    tile: Tile
    narrow_tile: Tile | None  # for one more group, after the whole ones
    whole_groups: Size
    source_axes: list[Axis]  # of the left side's depth. The last is dense
    depth: Depth  # as the micro-kernel walks it
    # For batches that lie side by side within a row, as a convolution's groups do: their stride.
    interleaving: int | None
    groups_are_batches: bool  # if one tile has all the columns of such a batch

    @staticmethod
    def of(op: Op, schedule: GemmSchedule, cpu: Cpu) -> GemmPlan:
        (a, right, *_), batch = op.operands, op.attrs["batch"]
        sizes = shape_of(a)[batch + op.attrs["rows"] :]
        strides = depth_strides(a, len(sizes))
        if strides is None or any(view_chain(each)[0].op is not None for each in op.operands):
            raise ModelError("unsupported", "the operands of a contraction must be strided views")
        tile = Tile(cpu, Panels.of(op), schedule.tile_rows, schedule.tile_vectors)
        rest = vectors_in_a_row(op, cpu) % tile.vectors
        assert isinstance(rest, int)
        groups = ceil_div(op.attrs["columns"], tile.width) - (rest > 0)
        has_all = (groups, rest, shape_of(right)[batch]) == (1, 0, tile.panel_count)
        axes, step = _merged(sizes, strides), tile.panels.step
        if tile.panels.form.rounds_left:
            block = op.attrs["block"] or MOST_ROUNDED_DEPTH
            depth, interleaving = Depth.in_blocks(element_count(sizes), step, block), None
        else:
            depth, interleaving = Depth.of(axes, step, schedule.depth), _interleaving(op)
        groups_are_batches = (
            tile.repeats and has_all and bool(interleaving) and shape_of(right)[0] == shape_of(a)[0]
        )
        microkernel = MICROKERNELS[schedule.microkernel]
        return GemmPlan(
            microkernel,
            replace(tile, span=schedule.span) if microkernel is SKIPPING else tile,
            replace(tile, vectors=rest) if rest else None,
            shape_of(a)[0] if groups_are_batches else groups,
            axes,
            depth,
            interleaving,
            groups_are_batches,
        )

    @property
    def prepared(self) -> tuple[DType, Size] | None:
        """What a block's rows share, for each group of columns."""
        return self.microkernel.emitter.prepared(self.tile, self.depth.taps * self.depth.chunk)

    @property
    def skips_zeros(self) -> bool:
        return self.microkernel is SKIPPING

    @property
    def may_double(self) -> bool:
        """Whether tiles of one or two rows, which wait for their adders, may take two groups."""
        is_plain = (
            self.tile.panels.form in PLAIN.values() and 2 * self.tile.vectors <= _WIDEST_DOUBLED
        )
        is_even = self.narrow_tile is None and not self.skips_zeros and self.whole_groups % 2 == 0
        return is_plain and is_even and self.may_span and not self.groups_are_batches

    @property
    def may_span(self) -> bool:
        depth = self.depth
        is_short = self.skips_zeros or depth.passes == 1
        return self.tile.repeats and is_short and isinstance(depth.taps * depth.chunk, int)

    def may_inline(self, op: Op) -> bool:
        sizes = op.attrs["columns"], *(axis.size for axis in self.source_axes)
        is_known = all(isinstance(size, int) and size > 0 for size in sizes)
        is_plain = self.microkernel.emitter is Emitter
        return is_known and is_plain and op.attrs["rows"] > 0

    def may_skip_zeros(self, op: Op) -> bool:
        tile, depth = self.tile, self.depth
        last_steps = depth.steps - (depth.chunks - 1) * depth.chunk
        is_short = depth.taps == 1 and all(
            n in range(LEAST_STEPS, MOST_STEPS + 1) for n in (depth.chunk, last_steps)
        )
        has_panels = tile.width == tile.panels.width and not self.groups_are_batches
        return (
            bool(op.attrs.get("skips_zeros"))
            and is_short
            and has_panels
            and tile.span * tile.vectors <= _MOST_SKIPPING_SUMS
        )


def _merged(sizes: Sequence[Size], strides: Sequence[Size]) -> list[Axis]:
    axes = [Axis(sizes[-1], 1)]
    for size, stride in zip(sizes[-2::-1], strides[-2::-1], strict=True):
        if stride == axes[0].size * axes[0].stride:
            axes[0] = Axis(size * axes[0].size, axes[0].stride)
        elif size != 1:
            axes.insert(0, Axis(size, stride))
    return axes


def _interleaving(op: Op) -> int | None:
    shape = shape_of(op.operands[0])
    if op.attrs["batch"] != 1 or shape[0] == 1:
        return None
    index = generic_index(shape)
    stride = stride_of(view_offset(op.operands[0], stretched_index(index, shape)), index[0])
    return stride if isinstance(stride, int) and stride == shape[-1] else None
