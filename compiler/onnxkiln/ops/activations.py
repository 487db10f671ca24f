"""Activation functions, and the Softmax family."""

from __future__ import annotations

import math
from collections.abc import Callable

from onnxkiln.ops.elementwise import as_float, stretchable_to
from onnxkiln.ops.registry import op
from onnxkiln.ops.support.arguments import require_choice, scalar, with_shape
from onnxkiln.prims import (
    Tensor,
    apply,
    argmax,
    clip,
    erf,
    exp,
    kiln,
    maximum,
    minimum,
    sigmoid,
    tanh,
    where,
)

op("Sigmoid")(sigmoid)


@op("Relu")
def relu(x: Tensor) -> Tensor:
    return maximum(x, 0)


@op("LeakyRelu")
def leaky_relu(x: Tensor, *, alpha: float) -> Tensor:
    return where(x < 0, x * alpha, x)


@op("PRelu", since=7)
def prelu(x: Tensor, slope: Tensor) -> Tensor:
    return where(x < 0, x * stretchable_to(slope, x), x)


@op("PRelu")
def prelu_by_channel(x: Tensor, slope: Tensor) -> Tensor:
    by_channel = slope.rank == 1 and x.rank > 2
    return prelu(x, slope.reshape(slope.shape + (1,) * (x.rank - 2)) if by_channel else slope)


@op("ThresholdedRelu")
def thresholded_relu(x: Tensor, *, alpha: float) -> Tensor:
    return where(x > alpha, x, 0)


@op("Elu")
def elu(x: Tensor, *, alpha: float) -> Tensor:
    return where(x < 0, alpha * apply("expm1", x), x)


@op("Selu")
def selu(x: Tensor, *, alpha: float, gamma: float) -> Tensor:
    return gamma * elu(x, alpha=alpha)


@op("Celu")
def celu(x: Tensor, *, alpha: float) -> Tensor:
    return maximum(x, 0) + minimum(alpha * apply("expm1", x / alpha), 0)


@op("HardSigmoid")
def hard_sigmoid(x: Tensor, *, alpha: float, beta: float) -> Tensor:
    return clip(x * alpha + beta, 0, 1)


@op("HardSwish")
def hard_swish(x: Tensor) -> Tensor:
    return x * hard_sigmoid(x, alpha=1 / 6, beta=0.5)


@op("Swish")
def swish(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return x * sigmoid(x * alpha)


@op("Softplus")
def softplus(x: Tensor) -> Tensor:
    return maximum(x, 0) + apply("log1p", exp(-abs(x)))


@op("Softsign")
def softsign(x: Tensor) -> Tensor:
    return x / (1 + abs(x))


@op("Mish")
def mish(x: Tensor) -> Tensor:
    return x * tanh(softplus(x))


@op("Gelu")
def gelu(x: Tensor, *, approximate: str = "none") -> Tensor:
    require_choice("approximate", approximate, ("none", "tanh"))
    if approximate == "tanh":
        return 0.5 * x * (1 + tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))
    return 0.5 * x * (1 + erf(x * math.sqrt(0.5)))


@op("SwiGLU")
def swish_gate(gate: Tensor, value: Tensor, *, alpha: float) -> Tensor:
    return swish(gate, alpha=alpha) * with_shape("B", value, gate.shape)


@op("GeGLU")
def gelu_gate(gate: Tensor, value: Tensor, *, approximate: str) -> Tensor:
    return gelu(gate, approximate=approximate) * with_shape("B", value, gate.shape)


@op("Shrink")
def shrink(x: Tensor, *, bias: float, lambd: float) -> Tensor:
    x = as_float(x)
    return where(x < -lambd, x + bias, where(x > lambd, x - bias, 0))


@op("Clip", since=11)
def clip_to_inputs(x: Tensor, low: Tensor | None = None, high: Tensor | None = None) -> Tensor:
    x = x if low is None else maximum(x, scalar(low, "min"))
    return x if high is None else minimum(x, scalar(high, "max"))


@op("Clip")
def clip_to_attributes(x: Tensor, *, min: float = -math.inf, max: float = math.inf) -> Tensor:
    return clip(x, min, max)


def _less_its_greatest(x: Tensor, axis: int) -> Tensor:
    """A NaN reaches the whole row through the sum that follows, so this need not look for one."""
    attrs = {"fn": "max", "axes": (x.axis(axis),), "may_skip_nan": True}
    return x - x.graph.emit(kiln.REDUCE, [x.widened()], **attrs)


def softmax(x: Tensor, axis: int = -1) -> Tensor:
    e = exp(_less_its_greatest(x, axis))
    return e * (1 / e.sum(axis, keepdims=True))


def log_softmax(x: Tensor, axis: int = -1) -> Tensor:
    shifted = _less_its_greatest(x, axis)
    # The greatest element's term, 1, stays out of the sum, where it would swallow small ones.
    is_peak = shifted.eq(0)
    others = where(is_peak, 0, exp(shifted)).sum(axis, keepdims=True)
    ties = is_peak.cast(shifted.dtype).sum(axis, keepdims=True) - 1
    return shifted - apply("log1p", others + ties)


def hardmax(x: Tensor, axis: int = -1) -> Tensor:
    return argmax(x, axis).eq(x.graph.iota(x.shape[axis], axis, x.rank)).cast(x.dtype)


def _define_along_axis(name: str, function: Callable[[Tensor, int], Tensor]) -> None:
    @op(name, since=13)
    def on_one_axis(x: Tensor, *, axis: int) -> Tensor:
        return function(x, axis)

    @op(name)
    def on_trailing_axes(x: Tensor, *, axis: int) -> Tensor:
        return function(x.merge_axes(axis, x.rank), -1).reshape(x.shape)


_define_along_axis("Softmax", softmax)
_define_along_axis("LogSoftmax", log_softmax)
_define_along_axis("Hardmax", hardmax)
