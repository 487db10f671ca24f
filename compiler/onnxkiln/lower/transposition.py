"""Copies whose reads and writes are dense along different axes, in blocks held in registers."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from onnxkiln.ir import Value
from onnxkiln.loops.builder import LoopBuilder
from onnxkiln.loops.ops import lanes_of
from onnxkiln.loops.sizes import Lanes
from onnxkiln.lower.kernel import Task
from onnxkiln.lower.nests import outer_loops
from onnxkiln.prims.index_maps import Index
from onnxkiln.schedules.nests import Loop, place_all
from onnxkiln.symbolic import ceil_div, size_min


def transpose_blocks(
    task: Task,
    rank: int,
    loops: Sequence[Loop],
    read: Callable[[Index, Lanes], Value],
    write: Callable[[Index, Lanes, Value], None],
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


def _transposed(b: LoopBuilder, rows: list[Value]) -> list[Value]:
    """Interleaving the two halves of the rows, once for each bit of their number, transposes."""
    width = lanes_of(rows[0].type)
    half = width // 2
    masks = [tuple(start + i // 2 + i % 2 * width for i in range(width)) for start in (0, half)]
    for _ in range(half.bit_length()):
        pairs = zip(rows[:half], rows[half:], strict=True)
        rows = [
            b.pure("vector.shuffle", pair, pair[0].type, mask=m) for pair in pairs for m in masks
        ]
    return rows
