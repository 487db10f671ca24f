"""The register tile: the innermost loops of every matrix product and convolution."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from onnxkiln.diagnostics import Location
from onnxkiln.ir import DType, Function, Value
from onnxkiln.ir.types import MemRefType
from onnxkiln.loops.ops import I64, INDEX, storage_type, with_lanes
from onnxkiln.loops.sizes import SCALAR, SizeBuilder
from onnxkiln.symbolic import Size, equal
from onnxkiln.target import Cpu

_SIGN_BIT = 0x80


@dataclass(frozen=True)
class Tile:
    """`rows` by `vectors` vectors of sums of `dtype`, over factors taken `run` at a time."""

    cpu: Cpu
    rows: int
    vectors: int
    panel_width: int
    sum_stride: int  # between rows, in the buffer that it writes
    factor: DType
    dtype: DType
    run: int

    @property
    def lanes(self) -> int:
        return tile_lanes(self.panel_width, self.dtype, self.cpu)

    @property
    def width(self) -> int:
        return self.vectors * self.lanes

    @property
    def name(self) -> str:
        name = f"tile_{self.rows}x{self.width}_{self.factor}"
        if (self.panel_width, self.sum_stride) != (16, self.width):
            name += f"_{self.panel_width}_{self.sum_stride}"
        return name


class TileArguments(NamedTuple):
    """What a tile takes after its buffers: the left side, the row table, the panels, the sums."""

    left_start: Size  # added to each row's offset
    first_row: Size  # in the row table
    panel_start: Size
    panel_stride: Size
    first_sum: Size
    taps: Size
    tap_stride: Size  # on the left side
    steps: Size  # in each tap
    resumes: Size  # whether the sums hold an earlier pass
    ahead: Size  # where in the panels it starts to prefetch
    pace: Size  # and how far that moves with each step


def tile_lanes(panel_width: int, dtype: DType, cpu: Cpu) -> int:
    """The CPU's vector, or the largest part of it that divides a panel."""
    return min(cpu.vector_bytes // dtype.itemsize, panel_width & -panel_width)


def tallest_tile(vectors: int, dtype: DType, run: int, cpu: Cpu) -> int:
    """As many rows as leave registers for one row of a panel and for one factor."""
    if run == 1:
        spare = vectors + (1 if cpu.has_fma and dtype.is_float else 2)
    elif cpu.byte_dot and cpu.arch == "x86_64":
        spare = vectors + 1
    else:
        spare = 2 * vectors + 4  # for both sides widened, or for the sums of the columns
    return max(1, min(cpu.tuning.most_tile_rows, (cpu.registers - spare) // vectors))


def build_tile(tile: Tile) -> Function:
    """sums[r, :] (+)= a[rows[r] + t * stride + k] * panels[:, t, k, :], for all taps and steps."""
    b = SizeBuilder(Location(), has_fma=tile.cpu.has_fma)
    factor, element = storage_type(tile.factor), storage_type(tile.dtype)
    a, rows, panels, sums = (
        b.argument(MemRefType(each)) for each in (factor, I64, factor, element)
    )
    given = TileArguments(*(b.name(b.argument(INDEX), None) for _ in TileArguments._fields))
    lanes, run, wide = b.lanes(tile.lanes), b.lanes(tile.run), b.lanes(tile.lanes * tile.run)
    columns = range(0, tile.width, tile.lanes)
    places = [
        given.first_sum + row * tile.sum_stride + column + lanes.position
        for row in range(tile.rows)
        for column in columns
    ]

    def start_of(row: int) -> Size:
        offset = b.resize(b.load(rows, given.first_row + row, SCALAR), INDEX)
        return b.name(b.add(offset, b.size(given.left_start)), None)

    row_starts = [start_of(row) for row in range(tile.rows)]
    spanned = [
        b.offset(panels, panel * given.panel_stride)
        for panel in range(-(-tile.width // tile.panel_width))
    ]
    # Arm's dot product is of two signed bytes. So each left byte is taken less 128, and one more
    # row, all of -128, sums what that leaves out.
    is_shifted = tile.run > 1 and tile.cpu.arch == "aarch64" and tile.cpu.byte_dot is not None

    def multiply_add(left: Value, right: Value, total: Value) -> Value:
        if tile.run == 1:
            return b.multiply_add(left, right, total)
        return b.pure("kiln.dot", [total, left, right], total.type, signed=is_shifted)

    def tap(t: Size, totals: Sequence[Value]) -> Sequence[Value]:
        def step(k: Size, totals: Sequence[Value]) -> Sequence[Value]:
            # One counter for all the panels, where LLVM would run out of registers with one each.
            ahead = b.opaque(given.ahead + (t * given.steps + k) * given.pace)
            for panel in spanned:
                b.effect("kiln.prefetch", [panel, b.size(ahead)])
            line = given.panel_start + (t * given.steps + k) * tile.panel_width * tile.run
            line = b.opaque(line) + wide.position
            right = [
                b.load(spanned[panel], line + within * tile.run, wide)
                for panel, within in (divmod(column, tile.panel_width) for column in columns)
            ]
            results: list[Value] = []

            def add_row(left: Value) -> None:
                for each in right:
                    results.append(multiply_add(left, each, totals[len(results)]))

            for start in row_starts:
                left = b.load(a, start + t * given.tap_stride + k * tile.run + run.position, run)
                add_row(b.apply("arith.xori", left, _SIGN_BIT) if is_shifted else left)
            if is_shifted:
                add_row(b.constant(_SIGN_BIT, left.type))
            return results

        return b.loop(given.steps, step, totals)

    zero = b.constant(0, with_lanes(element, tile.lanes))
    initial = b.if_else(
        b.condition(equal(given.resumes, 0)),
        lambda: [zero] * len(places),
        lambda: [b.load(sums, place, lanes, settled=False) for place in places],
    )
    totals = b.loop(given.taps, tap, [*initial, *[zero] * (tile.vectors if is_shifted else 0)])
    for number, (place, total) in enumerate(zip(places, totals, strict=False)):
        if is_shifted:
            total = b.sub(total, totals[len(places) + number % tile.vectors])
        b.store(sums, place, lanes, total)
    b.effect("func.return")
    return Function(tile.name, b.region)
