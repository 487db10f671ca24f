"""Matrix products and determinants."""

from __future__ import annotations

from onnxkiln.ir import DType, element_count
from onnxkiln.ops.elementwise import stretchable_to
from onnxkiln.ops.registry import Node, op
from onnxkiln.ops.support.arguments import require_rank
from onnxkiln.prims import Tensor, argmax, gather, matmul, repeat, same_size, where


@op("MatMul")
def matrix_product(a: Tensor, b: Tensor) -> Tensor:
    return matmul(a, b)


@op("Gemm")
def gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    alpha: float,
    beta: float,
    transA: int,
    transB: int,
    node: Node,
) -> Tensor:
    if node.version < 29:
        a = a[None] if a.rank == 1 else a  # as a batch of 1 is after a Squeeze
        require_rank("A", a, 2)
    require_rank("B", b, 2)
    a = a.moveaxis(-1, -2) if transA and a.rank > 1 else a
    y = matmul(a, b.transpose([1, 0]) if transB else b)
    if y.dtype.is_integer and not (float(alpha).is_integer() and float(beta).is_integer()):
        y = y.cast(DType.f64)
    if c is None or beta == 0:
        return y * alpha
    return y * alpha + stretchable_to(c, y).cast(y.dtype) * beta


@op("Det")
def determinant(x: Tensor) -> Tensor:
    """Gaussian elimination with partial pivoting, on all matrices at once."""
    require_rank("the input", x, 2, or_more=True)
    graph, batch = x.graph, x.shape[:-2]
    size = same_size(x, -2, x, -1, "the matrices must be square, but are {} by {}")
    matrices = x.widened().reshape_unchecked([element_count(batch), size, size])
    count = matrices.shape[0]
    members, rows = graph.iota(count, 0, 2), graph.iota(size, 1, 2)

    def eliminate(step: Tensor, state: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        a, product = state
        chosen = argmax(where(rows < step, -1, abs(gather(a, [step], 2))), 1)
        a = gather(a, [members, where(rows.eq(step), chosen, where(rows.eq(chosen), step, rows))])
        row, column = gather(a, [step], 1), gather(a, [step], 2)
        pivot = gather(row, [step], 1).unsqueeze(1)
        factors = where((rows > step) & pivot.ne(0), column / pivot, 0)
        product = product * where(chosen.eq(step), pivot, -pivot)
        return [a - factors.unsqueeze(2) * row.unsqueeze(1), product], []

    ones = graph.full([count, 1], 1, matrices.dtype)
    (_, product), _ = repeat(graph, size, [matrices, ones], eliminate)
    return product.reshape(batch)
