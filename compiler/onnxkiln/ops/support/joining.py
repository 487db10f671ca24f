"""Joins tensors at a cost that grows with their number, however many sizes are open."""

from __future__ import annotations

from collections.abc import Sequence

from onnxkiln.prims import Graph, Tensor, concat, kiln
from onnxkiln.symbolic import Dim, Size, free_symbols

# The address of each piece holds the sum of the sizes, so the work grows with this number squared.
_MOST_SYMBOLS, _PIECES_IN_A_PART = 24, 8


def joined(pieces: Sequence[Tensor], axis: int) -> Tensor:
    """`concat`. Pieces of many different sizes are joined in parts, with a symbol for each part."""
    axis = pieces[0].axis(axis)
    sizes = (x.shape[axis] for x in pieces if x.rank == pieces[0].rank)
    symbols = set().union(*map(free_symbols, sizes))
    if len(symbols) <= _MOST_SYMBOLS or len(pieces) <= _PIECES_IN_A_PART:
        return concat(pieces, axis)
    starts = range(0, len(pieces), _PIECES_IN_A_PART)
    parts = (concat(pieces[i : i + _PIECES_IN_A_PART], axis) for i in starts)
    return joined([with_new_symbols(part, [axis]) for part in parts], axis)


def with_new_symbols(x: Tensor, axes: Sequence[int]) -> Tensor:
    """`x`, with all that is known about the sizes of these axes forgotten."""
    return x.reshape_unchecked(
        as_new_symbol(x.graph, size) if axis in axes else size for axis, size in enumerate(x.shape)
    )


def as_new_symbol(graph: Graph, size: Size) -> Dim:
    """For a size that cannot be negative."""
    name = graph.new_symbol()
    graph.create(kiln.TO_DIM, [graph.from_dim(size).value], (), {"binds": (name,)})
    return name
