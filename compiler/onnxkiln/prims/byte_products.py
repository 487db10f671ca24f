"""Exact products of quantised tensors.

The fast primitives multiply u8 by i8. Other operands are moved by 128, along with their zero
points, and the zero points are then taken out of the sums:

    sum((a - za) * (b - zb)) = sum(a * b) - za * sum(b - zb) - zb * sum(a)
"""

from __future__ import annotations

from collections.abc import Callable

from onnxkiln.ir import DType, element_count
from onnxkiln.prims.functions import matmul
from onnxkiln.prims.patterns import equal_to, mapped, named
from onnxkiln.prims.tensor import Tensor

SIGN_BIT = 0x80
_MOVED_FROM_U8 = mapped(
    "bitcast", mapped("xor", named("codes").of_type(DType.u8), equal_to(SIGN_BIT))
)


def moved_to(dtype: DType, codes: Tensor) -> Tensor:
    """Bytes of `dtype` in the same order: 128 more or less, if `codes` has the other sign."""
    if codes.dtype is dtype:
        return codes
    if dtype is DType.u8 and (found := codes.match(_MOVED_FROM_U8)):
        return found["codes"]
    return (codes.bitcast(DType.u8) ^ SIGN_BIT).bitcast(dtype)


def byte_matmul(a: Tensor, za: Tensor, b: Tensor, zb: Tensor) -> Tensor:
    """Matrices of u8 and i8, with zero points in i32 that broadcast against the result."""
    total, depth = matmul(a, b), b.shape[-2]
    if za.uniform != 0:
        # A product with ones, so that constant weights are never held as i32.
        column_sums = matmul(a.graph.full([1, depth], 1, DType.u8), b)
        total -= za * (column_sums - zb * depth)
    if zb.uniform != 0:
        total -= zb * a.cast(DType.i32).sum(-1, keepdims=True)
    return total


def byte_conv(
    convolve: Callable[[Tensor], Tensor], zx: Tensor, w: Tensor, zw: Tensor, groups: int
) -> Tensor:
    """`convolve` applies i8 filters to a u8 image, which is padded with its zero point `zx`.

    The filters' zero points `zw`, in i32, broadcast against the result.
    """
    graph, total, depth = w.graph, convolve(w), element_count(w.shape[1:])
    if zx.uniform != 0:
        sums = matmul(graph.full([1, depth], 1, DType.u8), w.flatten(1).transpose([1, 0]))
        total -= zx * (sums.reshape([w.shape[0], *[1] * (w.rank - 2)]) - zw * depth)
    if zw.uniform != 0:
        window_sums = convolve(graph.full([groups, *w.shape[1:]], 1, DType.i8))
        if groups > 1:
            by_group = [total.shape[0], groups, w.shape[0] // groups, *total.shape[2:]]
            window_sums = window_sums.unsqueeze(2).broadcast_to(by_group).reshape(total.shape)
        total -= zw * window_sums
    return total
