"""The QLinear family: each dequantises its inputs, applies an ordinary operator and quantises."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

from onnxkiln.diagnostics import ModelError
from onnxkiln.ops.activations import leaky_relu, softmax
from onnxkiln.ops.contrib import contrib_op
from onnxkiln.ops.pooling import average_pool, global_average_pool
from onnxkiln.ops.quantized.integer_products import quantized_conv
from onnxkiln.ops.quantized.linear import dequantize_linear, from_codes, quantize_linear, to_codes
from onnxkiln.ops.registry import INTEGERS
from onnxkiln.ops.support.arguments import require_rank, scalar
from onnxkiln.ops.support.windows import plan_windows, slide
from onnxkiln.prims import Tensor, concat, sigmoid, where

_qlinear_op = functools.partial(contrib_op, kinds=INTEGERS)


def _real(x: Tensor, scale: Tensor, zero: Tensor | None) -> Tensor:
    return from_codes(x, scalar(scale, "a scale"), zero and scalar(zero, "a zero point"))


def _codes(y: Tensor, scale: Tensor, zero: Tensor | None, like: Tensor) -> Tensor:
    return to_codes(y / scalar(scale, "a scale"), zero and scalar(zero, "a zero point"), like.dtype)


def _in_layout(function: Callable[[Tensor], Tensor], x: Tensor, channels_last: int) -> Tensor:
    return function(x.moveaxis(-1, 1)).moveaxis(1, -1) if channels_last else function(x)


@contrib_op("QuantizeLinear", like=(None,))
def quantize(x: Tensor, scale: Tensor, zero: Tensor | None = None, *, axis: int = 1) -> Tensor:
    return quantize_linear(x, scale, zero, axis=axis)


@contrib_op("DequantizeLinear", like=(1,))
def dequantize(x: Tensor, scale: Tensor, zero: Tensor | None = None, *, axis: int = 1) -> Tensor:
    return dequantize_linear(x, scale, zero, axis=axis)


def _define_binary(name: str, function: Callable[[Tensor, Tensor], Tensor]) -> None:
    @_qlinear_op(name)
    def binary(
        a: Tensor,
        a_scale: Tensor,
        a_zero: Tensor | None,
        b: Tensor,
        b_scale: Tensor,
        b_zero: Tensor | None,
        y_scale: Tensor,
        y_zero: Tensor | None = None,
    ) -> Tensor:
        y = function(_real(a, a_scale, a_zero), _real(b, b_scale, b_zero))
        return _codes(y, y_scale, y_zero, a)


_define_binary("QLinearAdd", Tensor.__add__)
_define_binary("QLinearMul", Tensor.__mul__)


@_qlinear_op("QLinearSigmoid")
def qlinear_sigmoid(
    x: Tensor, scale: Tensor, zero: Tensor | None, y_scale: Tensor, y_zero: Tensor | None = None
) -> Tensor:
    return _codes(sigmoid(_real(x, scale, zero)), y_scale, y_zero, x)


@_qlinear_op("QLinearLeakyRelu")
def qlinear_leaky_relu(
    x: Tensor,
    scale: Tensor,
    zero: Tensor | None,
    y_scale: Tensor,
    y_zero: Tensor | None = None,
    *,
    alpha: float = 0.01,
) -> Tensor:
    return _codes(leaky_relu(_real(x, scale, zero), alpha=alpha), y_scale, y_zero, x)


@_qlinear_op("QLinearSoftmax")
def qlinear_softmax(
    x: Tensor,
    scale: Tensor,
    zero: Tensor | None,
    y_scale: Tensor,
    y_zero: Tensor,
    *,
    opset: int,
    axis: int = -1,
) -> Tensor:
    real = _real(x, scale, zero)
    y = softmax(real, axis) if opset >= 13 else softmax(real.flatten(axis)).reshape(x.shape)
    return _codes(y, y_scale, y_zero, x)


@_qlinear_op("QLinearReduceMean")
def qlinear_reduce_mean(
    x: Tensor,
    scale: Tensor,
    zero: Tensor | None,
    y_scale: Tensor,
    y_zero: Tensor | None = None,
    *,
    axes: Sequence[int],
    keepdims: int,
) -> Tensor:
    return _codes(_real(x, scale, zero).mean(axes or None, bool(keepdims)), y_scale, y_zero, x)


@_qlinear_op("QLinearGlobalAveragePool")
def qlinear_global_average_pool(
    x: Tensor,
    scale: Tensor,
    zero: Tensor,
    y_scale: Tensor,
    y_zero: Tensor,
    *,
    channels_last: int = 0,
) -> Tensor:
    y = _in_layout(global_average_pool, _real(x, scale, zero), channels_last)
    return _codes(y, y_scale, y_zero, x)


@_qlinear_op("QLinearAveragePool")
def qlinear_average_pool(
    x: Tensor,
    scale: Tensor,
    zero: Tensor | None,
    y_scale: Tensor,
    y_zero: Tensor | None = None,
    *,
    kernel_shape: Sequence[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    channels_last: int = 0,
    count_include_pad: int = 0,
    pads: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
) -> Tensor:
    require_rank("the input", x, 3, or_more=True)
    geometry: dict[str, Any] = {
        "auto_pad": auto_pad,
        "ceil_mode": ceil_mode,
        "pads": pads,
        "strides": strides,
    }

    def pool(image: Tensor) -> Tensor:
        if not count_include_pad:
            return average_pool(image, kernel_shape=kernel_shape, **geometry)
        # Unlike AveragePool, this counts the taps that overhang the padding too.
        windows = plan_windows(image.shape[2:], kernel_shape, **geometry)
        return slide(image, windows).sum(range(-len(windows), 0)) / float(math.prod(kernel_shape))

    return _codes(_in_layout(pool, _real(x, scale, zero), channels_last), y_scale, y_zero, x)


@_qlinear_op("QLinearConv", like=(7,))
def qlinear_conv(
    x: Tensor,
    x_scale: Tensor,
    x_zero: Tensor,
    w: Tensor,
    w_scale: Tensor,
    w_zero: Tensor,
    y_scale: Tensor,
    y_zero: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: str = "NOTSET",
    channels_last: int = 0,
    dilations: Sequence[int] | None = None,
    group: int = 1,
    kernel_shape: Sequence[int] | None = None,
    pads: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
) -> Tensor:
    def convolve(image: Tensor) -> Tensor:
        operands = (image, x_scale, x_zero, w, w_scale, w_zero, y_scale, y_zero, bias)
        return quantized_conv(
            *operands,
            auto_pad=auto_pad,
            group=group,
            kernel_shape=kernel_shape,
            dilations=dilations,
            pads=pads,
            strides=strides,
        )

    return _in_layout(convolve, x, channels_last)


@_qlinear_op("QLinearConcat", like=(1,))
def qlinear_concat(y_scale: Tensor, y_zero: Tensor, *inputs: Tensor, axis: int) -> Tensor:
    if not inputs or len(inputs) % 3:
        raise ModelError("invalid-operands", "each input needs its scale and its zero point")
    parts = [_real(*inputs[i : i + 3]) for i in range(0, len(inputs), 3)]
    return concat([_codes(part, y_scale, y_zero, y_zero) for part in parts], axis)


@_qlinear_op("QLinearWhere", like=(1,))
def qlinear_where(
    condition: Tensor,
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor,
    y_scale: Tensor,
    y_zero: Tensor,
) -> Tensor:
    y = where(condition, _real(a, a_scale, a_zero), _real(b, b_scale, b_zero))
    return _codes(y, y_scale, y_zero, a)
