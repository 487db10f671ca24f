"""Operators that multiply quantised tensors exactly."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from onnxkiln.diagnostics import ModelError
from onnxkiln.ir import DType
from onnxkiln.ops.convolution import by_channel, check_weights, convolve
from onnxkiln.ops.quantized.linear import from_codes, parameter_for, to_codes
from onnxkiln.ops.registry import op
from onnxkiln.ops.support.arguments import scalar
from onnxkiln.ops.support.windows import plan_windows
from onnxkiln.prims import Tensor, matmul
from onnxkiln.prims.byte_products import byte_conv, byte_matmul, moved_to


def _moved_to(dtype: DType, x: Tensor, zero: Tensor | None) -> tuple[Tensor, Tensor]:
    """The same values as codes of `dtype`, and their zero point in i32."""
    zero = x.graph.constant(0, x.dtype) if zero is None else zero
    if x.dtype not in (DType.u8, DType.i8) or zero.dtype is not x.dtype:
        message = f"codes and zero points must both be u8 or both be i8, but are {x} and {zero}"
        raise ModelError("type-mismatch", message)
    return moved_to(dtype, x), moved_to(dtype, zero).cast(DType.i32)


def _per_row(values: Tensor) -> Tensor:
    if values.size == 1:
        return values.reshape(())
    return values.unsqueeze(1) if values.rank == 1 else values


def _per_column(values: Tensor) -> Tensor:
    return values.reshape(()) if values.size == 1 else values


@op("MatMulInteger", since=10)
def matmul_integer(
    a: Tensor, b: Tensor, a_zero: Tensor | None = None, b_zero: Tensor | None = None
) -> Tensor:
    (left, za), (right, zb) = _moved_to(DType.u8, a, a_zero), _moved_to(DType.i8, b, b_zero)
    left, right = left[None] if a.rank == 1 else left, right[:, None] if b.rank == 1 else right
    total = byte_matmul(left, _per_row(za), right, _per_column(zb))
    total = total.squeeze(-2) if a.rank == 1 else total
    return total.squeeze(-1) if b.rank == 1 else total


@op("QLinearMatMul", since=10)
def quantized_matmul(
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor,
    y_scale: Tensor,
    y_zero: Tensor,
) -> Tensor:
    if a.dtype.is_float or b.dtype.is_float:
        one = a.graph.constant(1, DType.f32)
        total = matmul(
            from_codes(a, one, _per_row(a_zero)), from_codes(b, one, _per_column(b_zero))
        )
    else:
        total = matmul_integer(a, b, a_zero, b_zero).cast(DType.f32)
    steps = total * (_per_row(a_scale) * _per_column(b_scale) / _per_row(y_scale))
    return to_codes(steps, _per_row(y_zero), y_zero.dtype)


@op("ConvInteger", since=10)
def conv_integer(
    x: Tensor,
    w: Tensor,
    x_zero: Tensor | None = None,
    w_zero: Tensor | None = None,
    *,
    group: int = 1,
    kernel_shape: Sequence[int] | None = None,
    **geometry: Any,
) -> Tensor:
    check_weights(x, w, group, kernel_shape)
    windows = plan_windows(x.shape[2:], w.shape[2:], **geometry)
    (image, zx), (kernel, zw) = _moved_to(DType.u8, x, x_zero), _moved_to(DType.i8, w, w_zero)
    zx = scalar(zx, "the input's zero point")
    if zw.size != 1:
        zw = parameter_for(w, zw, 0).squeeze(1)
    zw = _per_column(zw)
    return byte_conv(lambda w: convolve(image, w, windows, group, zx), zx, kernel, zw, group)


@op("QLinearConv", since=10)
def quantized_conv(
    x: Tensor,
    x_scale: Tensor,
    x_zero: Tensor,
    w: Tensor,
    w_scale: Tensor,
    w_zero: Tensor,
    y_scale: Tensor,
    y_zero: Tensor,
    bias: Tensor | None = None,
    **geometry: Any,
) -> Tensor:
    total = conv_integer(x, w, x_zero, w_zero, **geometry)
    total = total if bias is None else total + by_channel("the bias", bias, total)
    factor = scalar(x_scale, "x_scale") * parameter_for(total, w_scale, 1)
    steps = total.cast(DType.f32) * (factor / scalar(y_scale, "y_scale"))
    return to_codes(steps, scalar(y_zero, "y_zero_point"), y_zero.dtype)
