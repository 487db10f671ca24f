"""The register tile: the innermost loops of every matrix product and convolution."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from onnxkiln.diagnostics import Location
from onnxkiln.ir import DType, Function, Value
from onnxkiln.ir.types import MemRefType
from onnxkiln.loops.ops import I64, INDEX, storage_type, with_lanes
from onnxkiln.loops.sizes import SCALAR, SizeBuilder
from onnxkiln.symbolic import Size, equal
from onnxkiln.target import CACHE_LINE, Target

# Each row of a tile takes a general register for its address.
_MAX_ROWS = 8


@dataclass(frozen=True)
class Tile:
    """`rows` by `width` sums of `dtype`, over factors of type `factor` taken `run` at a time."""

    rows: int
    width: int
    factor: DType
    dtype: DType
    run: int

    @property
    def name(self) -> str:
        return f"tile_{self.rows}x{self.width}_{self.factor}"


def tile_lanes(width: int, dtype: DType, target: Target) -> int:
    """The target's vector, or the largest part of it that divides `width`."""
    return min(target.vector_bytes // dtype.itemsize, width & -width)


def tallest_tile(width: int, dtype: DType, target: Target) -> int:
    """As many rows as leave registers for one row of a panel and for one factor."""
    vectors = width // tile_lanes(width, dtype, target)
    spare = vectors + 1 if target.has_fma and dtype.is_float else vectors + 2
    return max(1, min(_MAX_ROWS, (target.registers - spare) // vectors))


def build_tile(tile: Tile, target: Target) -> Function:
    """sums[r, :] (+)= a[rows[r] + t * stride + k] * panel[t, k, :], for all taps t and steps k.

    Each step also prefetches from `ahead`, so that the next panel arrives while this one is used.
    """
    b = SizeBuilder(Location(), has_fma=target.has_fma)
    factor, element = storage_type(tile.factor), storage_type(tile.dtype)
    a, rows, panels, sums = (
        b.argument(MemRefType(each)) for each in (factor, I64, factor, element)
    )
    a_start, first_row, panel, first_sum, taps, stride, steps, resume, ahead, pace = (
        b.name(b.argument(INDEX), None) for _ in range(10)
    )
    count = tile_lanes(tile.width, tile.dtype, target)
    lanes, run, wide = b.lanes(count), b.lanes(tile.run), b.lanes(count * tile.run)
    columns = range(0, tile.width, count)
    places = [
        first_sum + r * tile.width + c + lanes.position for r in range(tile.rows) for c in columns
    ]
    starts = [
        b.name(b.add(b.resize(b.load(rows, first_row + r, SCALAR), INDEX), b.size(a_start)), None)
        for r in range(tile.rows)
    ]

    # A single row only waits for memory, and the hardware's own prefetcher serves it better.
    lines = range(0, tile.width * tile.run, CACHE_LINE // tile.factor.itemsize)
    prefetched = lines if tile.rows > 1 else lines[:1]

    def multiply_add(left: Value, right: Value, total: Value) -> Value:
        if tile.run == 1:
            return b.multiply_add(left, right, total)
        return b.pure("kiln.dot", [total, left, right], total.type)

    def tap(t: Size, totals: Sequence[Value]) -> Sequence[Value]:
        def step(k: Size, totals: Sequence[Value]) -> Sequence[Value]:
            done = t * steps + k
            for offset in prefetched:
                b.effect("kiln.prefetch", [panels, b.size(ahead + done * pace + offset)])
            line = panel + done * tile.width * tile.run + wide.position
            right = [b.load(panels, line + column * tile.run, wide) for column in columns]
            results: list[Value] = []
            for start in starts:
                left = b.load(a, start + t * stride + k * tile.run + run.position, run)
                for each in right:
                    results.append(multiply_add(left, each, totals[len(results)]))
            return results

        return b.loop(steps, step, totals)

    initial = b.if_else(
        b.condition(equal(resume, 0)),
        lambda: [b.constant(0, with_lanes(element, count))] * len(places),
        lambda: [b.load(sums, place, lanes, settled=False) for place in places],
    )
    for place, total in zip(places, b.loop(taps, tap, initial), strict=True):
        b.store(sums, place, lanes, total)
    b.effect("func.return")
    return Function(tile.name, b.region)
