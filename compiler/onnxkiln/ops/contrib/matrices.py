"""Distances between rows, and inverses."""

from __future__ import annotations

from onnxkiln.diagnostics import ModelError
from onnxkiln.ir import DType
from onnxkiln.ops.contrib import contrib_op
from onnxkiln.ops.movement import triangle
from onnxkiln.ops.registry import ANY_KIND
from onnxkiln.ops.support.arguments import require_rank
from onnxkiln.prims import Tensor, argmax, concat, gather, repeat, same_size, sqrt, where


@contrib_op("Trilu", kinds=ANY_KIND)
def contrib_triangle(x: Tensor, k: Tensor | None = None, *, upper: int = 1) -> Tensor:
    return triangle(x, k, upper=upper)


@contrib_op("CDist")
def distances(a: Tensor, b: Tensor, *, metric: str = "sqeuclidean") -> Tensor:
    if metric not in ("euclidean", "sqeuclidean"):
        message = f"the metric {metric!r} is not supported, only 'euclidean' and 'sqeuclidean'"
        raise ModelError("unsupported", message)
    require_rank("A", a, 2)
    require_rank("B", b, 2)
    width = same_size(a, 1, b, 1, "the rows of A and B differ in length: {} and {}")
    # Not by way of a matrix product, which would cancel to noise for rows that lie close.
    gaps = a.reshape_unchecked([a.shape[0], 1, width]) - b.reshape_unchecked([b.shape[0], width])
    squares = (gaps * gaps).sum(2)
    return sqrt(squares) if metric == "euclidean" else squares


@contrib_op("Inverse")
def inverse(x: Tensor) -> Tensor:
    """Gauss-Jordan elimination with row pivoting, in f64."""
    require_rank("the input", x, 2, or_more=True)
    graph, size = x.graph, same_size(x, -2, x, -1, "a matrix of {} by {} is not square")
    if size == 0:
        return x
    count = x.flatten(x.rank - 2).shape[0]
    matrices = x.reshape_unchecked([count, size, size]).cast(DType.f64)
    batch, rows = graph.iota(count, 0, 2), graph.iota(size, 1, 2)
    identity = graph.iota(size, 0, 2).eq(rows).cast(DType.f64).broadcast_to(matrices.shape)

    def eliminate(step: Tensor, state: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        (both,) = state
        pivot = argmax(where(rows >= step, abs(gather(both, [step], 2)), -1), 1)
        chosen = gather(both, [batch, pivot])
        chosen = chosen / gather(chosen, [step], 2).unsqueeze(2)
        others = gather(both, [batch, where(rows.eq(pivot), step, rows)])
        cleared = others - gather(others, [step], 2).unsqueeze(2) * chosen
        return [where(rows.eq(step).unsqueeze(2), chosen, cleared)], []

    (solved,), _ = repeat(graph, size, [concat([matrices, identity], 2)], eliminate)
    return solved.slice(2, size, size).reshape_unchecked(x.shape)
