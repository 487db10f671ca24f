"""Linear quantisation: per tensor, per axis and per block."""

from __future__ import annotations

from collections.abc import Callable

from onnxkiln.diagnostics import ModelError
from onnxkiln.ir import DType, Region
from onnxkiln.ops.cast import convert
from onnxkiln.ops.registry import op
from onnxkiln.ops.support.arguments import element_type, require_positive, require_rank, with_shape
from onnxkiln.prims import Graph, Tensor, clip, maximum, minimum, rint, where
from onnxkiln.symbolic import ceil_div, equal, size_max


def expand_weights(function: Callable[..., Tensor], x: Tensor, *others: Tensor | None) -> Tensor:
    """Calls `function`. Of constants only its result is kept, as each step is as large."""
    if all(each is None or each.const is not None for each in (x, *others)):
        scratch = Graph(Region(), x.graph.loc)
        result = function(*(each and scratch.constant(each.const) for each in (x, *others))).const
        for step in scratch.region.ops:
            step.attrs.clear()  # frees the arrays now; the ops wait for the cycle collector
        if result is not None:
            return x.graph.constant(result)
    return function(x, *others)


def parameter_for(x: Tensor, values: Tensor, axis: int, block_size: int = 0) -> Tensor:
    """Scales or zero points, shaped to broadcast against `x`."""
    if values.size == 1 and not (block_size and values.rank):
        return values.reshape(())
    axis, name = x.axis(axis), "a scale or zero point"
    if not block_size:
        require_rank(name, values, 1)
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
    require_positive("block_size", block_size)
    before, length, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    blocks = ceil_div(length, block_size)
    values = with_shape(name, values, [*before, blocks, *after]).unsqueeze(axis + 1)
    repeated = values.broadcast_to([*before, blocks, block_size, *after]).merge_axes(axis)
    return repeated.slice(axis, 0, length)


def to_codes(steps: Tensor, zero: Tensor | None, dtype: DType, saturate: bool = True) -> Tensor:
    """Rounds a number of quantisation steps, adds the zero point and saturates."""
    steps = rint(steps) if dtype.is_integer else steps.widened()
    if zero is not None and zero.uniform != 0:
        steps += zero.cast(steps.dtype)
    if not dtype.is_integer:
        return convert(steps, dtype, saturate=saturate)
    least = -(1 << (dtype.bits - 1)) if dtype.kind == "signed" else 0
    return clip(steps, least, least + (1 << dtype.bits) - 1).cast(dtype)


def from_codes(x: Tensor, scale: Tensor, zero: Tensor | None) -> Tensor:
    """The values in f32, for parameters that broadcast against `x` as they are."""
    if zero is not None and zero.uniform != 0:
        whole = DType.i16 if x.dtype.bits <= 8 else DType.i32
        exact = DType.f32 if zero.dtype.is_float else whole
        x = x.cast(exact) - zero.cast(exact)
    return x.cast(DType.f32) * scale.cast(DType.f32)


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
    steps = x.cast(division) / parameter_for(x, scale.cast(division), axis, block_size)
    zero = zero and parameter_for(x, zero, axis, block_size)
    return to_codes(steps.cast(division), zero, dtype, bool(saturate))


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

    def dequantize(x: Tensor, scale: Tensor, zero: Tensor | None) -> Tensor:
        zero = zero and parameter_for(x, zero, axis, block_size)
        values = from_codes(x, parameter_for(x, scale, axis, block_size), zero)
        return values.cast(DType.f32 if dtype is DType.f8e8m0 else dtype)

    return expand_weights(dequantize, x, scale, zero)


@op("DynamicQuantizeLinear", since=11)
def dynamic_quantize(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Gives u8 codes, their scale and their zero point."""
    low, high = minimum(x.min(), 0), maximum(x.max(), 0)
    scale = where(low.eq(high), 1, (high - low) / 255)
    zero = to_codes(-low / scale, None, DType.u8)
    return to_codes(x / scale, zero, DType.u8), scale, zero
