"""Cache blocking for `kiln.contract`: how deep one pass sums, and how many rows a block has."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from onnxkiln.ir import Op, element_count
from onnxkiln.prims.index_maps import shape_of, typical_count, view_chain
from onnxkiln.prims.queries import tensor_type
from onnxkiln.symbolic import Size, ceil_div, less, size_max
from onnxkiln.target import Target

# A block's tiles. It takes the first many to hide the fetching of the next panel behind this one.
_STREAMING_TILES, _MOST_TILES, _RESIDENT_TILES = 8, 48, 4


@dataclass(frozen=True)
class Depth:
    """How the summed axes are walked: `outer` axes and `chunks` outside a tile, the rest inside."""

    outer: tuple[Size, ...]
    outer_strides: tuple[Size, ...]
    taps: Size
    tap_stride: Size
    steps: Size  # along the dense axis, in runs
    chunk: Size
    chunks: Size

    @property
    def passes(self) -> Size:
        return element_count(self.outer) * self.chunks


def plan_depth(sizes: Sequence[Size], strides: Sequence[Size], run: int, limit: int) -> Depth:
    """At most `limit` steps a pass, which keeps that part of a panel in cache."""
    axes: list[tuple[Size, Size]] = [(sizes[-1], 1)]
    for size, stride in zip(sizes[-2::-1], strides[-2::-1], strict=True):
        if stride == axes[0][0] * axes[0][1]:
            axes[0] = (size * axes[0][0], axes[0][1])
        elif size != 1:
            axes.insert(0, (size, stride))
    steps = axes.pop()[0] // run
    taps, tap_stride = axes.pop() if axes and less(limit, axes[-1][0] * steps) == 0 else (1, 0)
    chunks = size_max(ceil_div(steps, limit), 1)
    chunk = ceil_div(steps, chunks) if isinstance(steps, int) else limit
    outer, outer_strides = tuple(size for size, _ in axes), tuple(stride for _, stride in axes)
    return Depth(outer, outer_strides, taps, tap_stride, steps, chunk, chunks)


def tiles_per_block(op: Op, tile_rows: int, target: Target) -> int:
    """Few if all panels stay in cache; else as many as can stay there while the panels stream."""
    (a, panels), batch = op.operands, op.attrs["batch"]
    itemsize = tensor_type(a).dtype.itemsize
    if typical_count(shape_of(panels)[batch:]) * itemsize <= target.l2_bytes // 4:
        return _RESIDENT_TILES
    # Overlapping windows take no more cache than the image beneath them.
    elements = min(typical_count(shape_of(each)) for each in (a, view_chain(a)[0]))
    rows = typical_count(shape_of(a)[: batch + op.attrs["rows"]])
    tile_bytes = elements // max(rows, 1) * tile_rows * itemsize
    return min(max(target.l2_bytes // 2 // max(tile_bytes, 1), _STREAMING_TILES), _MOST_TILES)
