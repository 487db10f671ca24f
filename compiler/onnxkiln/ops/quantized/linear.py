"""Linear quantisation: per tensor, per axis and per block."""

from __future__ import annotations

from collections.abc import Callable

from onnxkiln.diagnostics import ModelError
from onnxkiln.ir import DType
from onnxkiln.ops.cast import convert
from onnxkiln.ops.registry import op
from onnxkiln.ops.support.arguments import element_type, require_positive, require_rank, with_shape
from onnxkiln.prims import Tensor, apply, clip, maximum, minimum, where
from onnxkiln.symbolic import ceil_div, equal, size_max

_PARAMETER = "a scale or zero point"


def parameter_for(x: Tensor, values: Tensor, axis: int) -> Tensor:
    """Scales or zero points for the whole of `x` or along one axis, shaped to broadcast."""
    if values.size == 1:
        return values.reshape(())
    axis = x.axis(axis)
    require_rank(_PARAMETER, values, 1)
    count, length = values.size, x.shape[axis]
    fitting = [each for each, size in enumerate(x.shape) if size == count]
    x.graph.require(
        size_max(equal(count, length), equal(count, 1)),
        f"there are {{}} scales or zero points, but `axis` is {axis}, whose size is {{}}",
        *(count, length),
        culprits=[(values, 0), (x, axis)],
        help=f"they match the input with `axis` set to {fitting[0]}" if fitting else None,
    )
    return values.broadcast_to([length]).reshape([length, *[1] * (x.rank - axis - 1)])


def with_parameters(
    function: Callable[[Tensor, Tensor, Tensor | None], Tensor],
    x: Tensor,
    scale: Tensor,
    zero: Tensor | None,
    axis: int,
    block_size: int,
) -> Tensor:
    """Applies an elementwise `function`, whose operands then broadcast against each other."""
    if not block_size or (scale.rank == 0 and (zero is None or zero.rank == 0)):
        return function(x, parameter_for(x, scale, axis), zero and parameter_for(x, zero, axis))
    require_positive("block_size", block_size)
    axis = x.axis(axis)
    before, length, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    blocks, size = ceil_div(length, block_size), block_size
    if isinstance(length, int):
        size = min(size, length)

    def by_block(values: Tensor) -> Tensor:
        if values.rank == 0:
            return values
        return with_shape(_PARAMETER, values, [*before, blocks, *after]).unsqueeze(axis + 1)

    x = x.pad_axis(axis, 0, blocks * size - length).split_axis(axis, blocks, size)
    result = function(x, by_block(scale), zero and by_block(zero))
    return result.merge_axes(axis).slice(axis, 0, length)


def to_codes(steps: Tensor, zero: Tensor | None, dtype: DType, saturate: bool = True) -> Tensor:
    """Rounds a number of quantisation steps, adds the zero point and saturates."""
    steps = apply("round", steps, quantized=True) if dtype.is_integer else steps.widened()
    if zero is not None and zero.uniform != 0:
        steps += zero.cast(steps.dtype)
    if not dtype.is_integer:
        return convert(steps, dtype, saturate=saturate)
    least = -(1 << (dtype.bits - 1)) if dtype.kind == "signed" else 0
    return clip(steps, least, least + (1 << dtype.bits) - 1).cast(dtype)


def from_codes(x: Tensor, scale: Tensor, zero: Tensor | None) -> Tensor:
    """The values in f32, for parameters that broadcast against `x` as they are."""
    if zero is not None and zero.uniform != 0:
        exact = DType.f32 if zero.dtype.is_float or x.dtype.bits <= 16 else DType.i32
        x = x.cast(exact) - zero.cast(exact)
    return apply("mul", x.cast(DType.f32), scale.cast(DType.f32), quantized=True)


@op("QuantizeLinear", since=10)
def quantize_linear(
    x: Tensor,
    scale: Tensor,
    zero: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Tensor:
    dtype = element_type(output_dtype) if output_dtype else zero.dtype if zero else DType.u8
    if zero is not None and zero.dtype is not dtype:
        raise ModelError("type-mismatch", f"output_dtype is {dtype}, but the zero point is {zero}")
    if not (dtype.is_narrow or dtype.bits in (8, 16)):
        raise ModelError("type-mismatch", f"values cannot be quantised to {dtype}")
    division = element_type(precision) if precision else scale.dtype
    division = division if division.is_float and division.bits >= 16 else DType.f32

    def quantize(x: Tensor, scale: Tensor, zero: Tensor | None) -> Tensor:
        return to_codes((x / scale).cast(division), zero, dtype, bool(saturate))

    return with_parameters(quantize, x.cast(division), scale.cast(division), zero, axis, block_size)


@op("DequantizeLinear", since=10)
def dequantize_linear(
    x: Tensor,
    scale: Tensor,
    zero: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Tensor:
    dtype = element_type(output_dtype) if output_dtype else scale.dtype
    values = with_parameters(from_codes, x, scale, zero, axis, block_size)
    return values.stored_as(DType.f32 if dtype is DType.f8e8m0 else dtype)


@op("DynamicQuantizeLinear", since=11)
def dynamic_quantize(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Gives u8 codes, their scale and their zero point."""
    low, high = minimum(x.min(), 0), maximum(x.max(), 0)
    scale = where(low.eq(high), 1, (high - low) / 255)
    zero = to_codes(-low / scale, None, DType.u8)
    return to_codes(x / scale, zero, DType.u8), scale, zero
