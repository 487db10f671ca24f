"""Elementwise functions, joins and contractions on tensors."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from onnxkiln.diagnostics import ModelError
from onnxkiln.ir import DType
from onnxkiln.prims import kiln
from onnxkiln.prims.tensor import Operand, Tensor, align, apply, lift, unify
from onnxkiln.symbolic import Size, equal


def _unary(fn: str) -> Callable[[Tensor], Tensor]:
    return lambda x: apply(fn, x)


exp, log, sqrt, tanh, erf = map(_unary, ("exp", "log", "sqrt", "tanh", "erf"))
sin, cos, floor, ceil, rint = map(_unary, ("sin", "cos", "floor", "ceil", "round"))


def maximum(a: Operand, b: Operand) -> Tensor:
    return apply("max", a, b)


def minimum(a: Operand, b: Operand) -> Tensor:
    return apply("min", a, b)


def clip(x: Tensor, low: Operand, high: Operand) -> Tensor:
    return minimum(maximum(x, low), high)


def sigmoid(x: Tensor) -> Tensor:
    return 1 / (1 + exp(-x))


def where(condition: Tensor, a: Operand, b: Operand, dtype: DType | None = None) -> Tensor:
    """`dtype` is needed only when neither choice is a tensor."""
    graph = condition.graph
    choices = unify([lift(graph, a, dtype) if dtype else a, b], widen=False)
    return graph.emit(kiln.MAP, align([condition, *choices]), fn="select")


def same_size(a: Tensor, a_axis: int, b: Tensor, b_axis: int, message: str) -> Size:
    """Requires two axes to be equally long and gives the better-known size.

    `message` has a `{}` for each of the two.
    """
    a_axis, b_axis = a.axis(a_axis), b.axis(b_axis)
    first, second = a.shape[a_axis], b.shape[b_axis]
    culprits = [(a, a_axis), (b, b_axis)]
    a.graph.require(equal(first, second), message, first, second, culprits=culprits)
    return second if isinstance(second, int) else first


def concat(tensors: Sequence[Tensor], axis: int) -> Tensor:
    tensors = unify(tensors, widen=False)
    first = tensors[0]
    axis, shape = first.axis(axis), list(first.shape)
    for tensor in tensors[1:]:
        if tensor.rank != first.rank:
            raise ModelError("shape-mismatch", f"Concat inputs differ in rank: {first}, {tensor}")
        for i in set(range(first.rank)) - {axis}:
            message = f"Concat inputs differ on dimension {i}, which is not the axis: {{}} and {{}}"
            if isinstance(size := same_size(first, i, tensor, i, message), int):
                shape[i] = size
    pieces = [
        t.reshape_unchecked([*shape[:axis], t.shape[axis], *shape[axis + 1 :]]) for t in tensors
    ]
    return first.graph.emit(kiln.CONCAT, pieces, axis=axis)


def stack(tensors: Sequence[Tensor], axis: int = 0) -> Tensor:
    return concat([tensor.unsqueeze(axis) for tensor in tensors], axis)


def split_bits(words: Tensor, width: int, count: int | None = None) -> Tensor:
    """Each element of the last axis as `count` fields of `width` bits, the lowest first."""
    shifts = words.graph.constant(
        range(0, width * count if count else words.dtype.bits, width), words.dtype
    )
    return ((words.unsqueeze(-1) >> shifts) & ((1 << width) - 1)).merge_axes(-2)


def matmul(a: Tensor, b: Tensor, least_type: DType | None = None) -> Tensor:
    """NumPy's `matmul`. u8 by i8 gives exact sums in i32. `a` may be rounded to `least_type`."""
    if a.rank == 0 or b.rank == 0:
        raise ModelError("shape-mismatch", f"a matrix product needs no scalars, got {a} and {b}")
    message = "the inner sizes of the matrix product differ: {} and {}"
    depth = same_size(a, -1, b, max(b.rank - 2, 0), message)
    left = a.reshape_unchecked([*(a.shape[:-1] or (1,)), depth])
    right = b.reshape_unchecked([*b.shape[:-2], depth, b.shape[-1] if b.rank > 1 else 1])
    attrs = {"least_type": least_type} if least_type else {}
    product = a.graph.emit(kiln.MATMUL, align([left.widened(), right.widened()], skip=2), **attrs)
    product = product.squeeze(-2) if a.rank == 1 else product
    return product.squeeze(-1) if b.rank == 1 else product


def conv(
    x: Tensor, w: Tensor, strides: Sequence[int], dilations: Sequence[int], groups: int = 1
) -> Tensor:
    """[N, C, *space] by [M, C / groups, *taps], without padding. u8 by i8 gives i32."""
    if x.rank != w.rank or x.rank < 3:
        raise ModelError("shape-mismatch", f"{x} cannot be convolved with weights {w}")
    filters, channels = w.shape[:2]
    x.graph.require(
        equal(x.shape[1], channels * groups),
        "the input has {} channels, but the weights expect {}: {} times a `group` of {}",
        *(x.shape[1], channels * groups, channels, groups),
        culprits=[(x, 1), (w, 1)],
    )
    message = "{} filters cannot be shared out evenly where `group` is {}"
    x.graph.require(equal(filters % groups, 0), message, filters, groups, culprits=[(w, 0)])
    image = x.widened().reshape_unchecked([x.shape[0], groups * channels, *x.shape[2:]])
    attrs = {"strides": tuple(strides), "dilations": tuple(dilations), "groups": groups}
    return x.graph.emit(kiln.CONV, [image, w.widened()], **attrs)
