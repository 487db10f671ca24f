"""Copies whose reads and writes are dense along different axes, in blocks held in registers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import cast

from onnxkiln.ir import Value
from onnxkiln.loops.builder import LoopBuilder
from onnxkiln.loops.ops import element_of, lanes_of, with_lanes
from onnxkiln.loops.sizes import Lanes
from onnxkiln.lower.kernel import Task
from onnxkiln.lower.nests import outer_loops
from onnxkiln.prims.index_maps import Index
from onnxkiln.schedules.nests import Loop, place_all
from onnxkiln.symbolic import ceil_div, size_min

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

    blocks = [ceil_div(loop.extent, width) for loop in (source, target)]
    outer_loops(task, [*(loop.extent for loop in outer), *blocks], block, shared=True)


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
            rows = [_shuffled(b, pair, range(2 * lanes_of(pair[0].type))) for pair in pairs]
        order = [i % count * width + i // count for i in range(count * width)]
        wide = b.lanes(count * width)
        place = source.place(index, left + wide.position // count)
        write(target.place(place, wide.position % count), wide, _shuffled(b, rows * 2, order))

    blocks = ceil_div(source.extent, width)
    outer_loops(task, [*(loop.extent for loop in outer), blocks], block, shared=True)


def _shuffled(b: LoopBuilder, pair: Sequence[Value], mask: Sequence[int]) -> Value:
    type = with_lanes(element_of(pair[0].type), len(mask))
    return b.pure("vector.shuffle", pair, type, mask=tuple(mask))


def _transposed(b: LoopBuilder, rows: list[Value]) -> list[Value]:
    """Interleaving the two halves of the rows, once for each bit of their number, transposes."""
    width = lanes_of(rows[0].type)
    half = width // 2
    masks = [tuple(start + i // 2 + i % 2 * width for i in range(width)) for start in (0, half)]
    for _ in range(half.bit_length()):
        pairs = zip(rows[:half], rows[half:], strict=True)
        rows = [_shuffled(b, pair, mask) for pair in pairs for mask in masks]
    return rows
