"""Copies whose reads and writes are dense along different axes, in blocks held in registers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import cast

from onnxkiln.ir import Value
from onnxkiln.loops.builder import LoopBuilder
from onnxkiln.loops.ops import lanes_of
from onnxkiln.loops.sizes import Lanes
from onnxkiln.lower.kernel import Task
from onnxkiln.lower.nests import outer_loops
from onnxkiln.prims.index_maps import Index
from onnxkiln.schedules.nests import Loop, place_all
from onnxkiln.symbolic import ceil_div, size_min

_SQUARE = 4
_STRIP = 32  # elements that are read along each row, so that its cache lines are used whole

Read = Callable[[Index, Lanes], Value]
Write = Callable[[Index, Lanes, Value], None]


def transpose_blocks(
    task: Task, rank: int, loops: Sequence[Loop], read: Read, write: Write
) -> None:
    """Of `loops`, the last but one is dense to read and the last to write; each fills a vector."""
    b, width = task.b, task.cpu.lanes
    *outer, source, target = loops

    def block(positions: Index) -> None:
        index, lanes = place_all(outer, (0,) * rank, positions[:-2]), b.lanes(width)
        # A last block overlaps the one before it.
        left, top = (
            b.in_range(size_min(position * width, loop.extent - width), loop.extent)
            for position, loop in zip(positions[-2:], (source, target), strict=True)
        )
        start = source.place(index, left + lanes.position)
        rows = [b.splat(read(target.place(start, top + i), lanes), width) for i in range(width)]
        start = target.place(index, top + lanes.position)
        for i, column in enumerate(_transposed(b, rows)):
            write(source.place(start, left + i), lanes, column)

    along, across = (ceil_div(loop.extent, width) for loop in (source, target))
    run = max(_STRIP // width, 1)

    def strip(positions: Index) -> None:
        *others, number, top = positions
        within = number * run, size_min(number * run + run, along)
        b.each(along, lambda left: block((*others, left, top)), within)

    strips = ceil_div(along, run), across
    outer_loops(task, [*(loop.extent for loop in outer), *strips], strip, shared=True)


def interleave(task: Task, rank: int, loops: Sequence[Loop], read: Read, write: Write) -> None:
    """The same where the last loop is shorter than a vector, as a picture's colours are."""
    b, width = task.b, task.cpu.lanes
    *outer, source, target = loops
    count = cast(int, target.extent)

    def block(positions: Index) -> None:
        index, lanes = place_all(outer, (0,) * rank, positions[:-1]), b.lanes(width)
        left = b.in_range(size_min(positions[-1] * width, source.extent - width), source.extent)
        start = source.place(index, left + lanes.position)
        rows = [b.splat(read(target.place(start, i), lanes), width) for i in range(count)]
        while len(rows) > 1:
            pairs = zip(rows[::2], (*rows[1::2], rows[-1]), strict=False)
            rows = [b.shuffle(x, y, range(2 * lanes_of(x.type))) for x, y in pairs]
        order = [i % count * width + i // count for i in range(count * width)]
        wide = b.lanes(count * width)
        place = source.place(index, left + wide.position // count)
        write(target.place(place, wide.position % count), wide, b.shuffle(rows[0], rows[0], order))

    blocks = ceil_div(source.extent, width)
    outer_loops(task, [*(loop.extent for loop in outer), blocks], block, shared=True)


def _transposed(b: LoopBuilder, rows: list[Value]) -> list[Value]:
    """First each square of four lanes, and then the squares, as crossing between them is slow."""
    width = len(rows)
    fours = (_interleaved(b, rows[i : i + _SQUARE], 1) for i in range(0, width, _SQUARE))
    squares = [_interleaved(b, each, _SQUARE) for each in zip(*fours, strict=True)]
    return [row for each in zip(*squares, strict=True) for row in each]


def _interleaved(b: LoopBuilder, rows: Sequence[Value], unit: int) -> Sequence[Value]:
    """Transposes units of lanes, by interleaving two halves once for each bit of their number."""
    width, half, span = lanes_of(rows[0].type), len(rows) // 2, len(rows) * unit

    def source(lane: int, side: int) -> int:
        pair, row = divmod(lane % span // unit, 2)
        return row * width + lane // span * span + (side * half + pair) * unit + lane % unit

    masks = [[source(lane, side) for lane in range(width)] for side in (0, 1)]
    for _ in range(half.bit_length()):
        pairs = zip(rows[:half], rows[half:], strict=True)
        rows = [b.shuffle(x, y, mask) for x, y in pairs for mask in masks]
    return rows
