"""Conversions between element types."""

from __future__ import annotations

from onnxkiln.diagnostics import ModelError
from onnxkiln.ir import DType
from onnxkiln.ops.registry import op
from onnxkiln.ops.support.arguments import element_type, require_choice
from onnxkiln.ops.text import calls
from onnxkiln.prims import Tensor, clip, where

_GREATEST = {
    DType.f8e4m3fn: 448,
    DType.f8e4m3fnuz: 240,
    DType.f8e5m2: 57344,
    DType.f8e5m2fnuz: 57344,
}

# Opset 1 names its target type, where later ones give the code.
_TYPE_NAMES = {
    "FLOAT16": DType.f16,
    "FLOAT": DType.f32,
    "DOUBLE": DType.f64,
    "BOOL": DType.bool,
    **{f"INT{bits}": DType[f"i{bits}"] for bits in (8, 16, 32, 64)},
    **{f"UINT{bits}": DType[f"u{bits}"] for bits in (8, 16, 32, 64)},
}


def convert(x: Tensor, to: DType, *, saturate: bool = True, round_mode: str = "up") -> Tensor:
    """ONNX's Cast. `saturate` concerns the 8-bit floats, and `round_mode` f8e8m0 alone."""
    if x.dtype is to:
        return x
    if to is DType.string:
        return calls.write_numbers(x)
    if x.dtype is DType.string:
        x = calls.read_numbers(x, to)
    if to is DType.f8e8m0:
        return _to_power_of_two(x.cast(DType.f64), saturate, round_mode)
    if saturate and to in _GREATEST:
        greatest = _GREATEST[to]
        x = clip(x if x.dtype.is_float else x.cast(DType.f32), -greatest, greatest)
    return x.cast(to)


def _to_power_of_two(x: Tensor, saturate: bool, round_mode: str) -> Tensor:
    """f8e8m0 is a bare exponent with a bias of 127, and 255 is its NaN."""
    carries = {"up": 2**52 - 1, "nearest": 2**51, "down": 0}
    require_choice("round_mode", round_mode, carries)
    size = abs(x)
    exponent = ((size.bitcast(DType.i64) + carries[round_mode]) >> 52) - 1023 + 127
    valid = x.eq(x) if saturate else (size >= 2.0**-127) & (size <= 2.0**127)
    return where(valid, clip(exponent, 0, 254), 255).cast(DType.u8).bitcast(DType.f8e8m0)


@op("Cast", since=6)
def cast(x: Tensor, *, to: int, saturate: int = 1, round_mode: str = "up") -> Tensor:
    return convert(x, element_type(to), saturate=bool(saturate), round_mode=round_mode)


@op("Cast")
def cast_by_name(x: Tensor, *, to: str) -> Tensor:
    require_choice("to", to, _TYPE_NAMES)
    return x.cast(_TYPE_NAMES[to])


@op("CastLike")
def cast_like(x: Tensor, like: Tensor, *, saturate: int = 1, round_mode: str = "up") -> Tensor:
    return convert(x, like.dtype, saturate=bool(saturate), round_mode=round_mode)


@op("BitCast")
def bit_cast(x: Tensor, *, to: int) -> Tensor:
    dtype = element_type(to)
    widths = [8 if each is DType.bool else each.bits for each in (x.dtype, dtype)]
    if widths[0] != widths[1]:
        raise ModelError("type-mismatch", f"{x.dtype} and {dtype} differ in width")
    return x.bitcast(DType.u8).ne(0) if dtype is DType.bool else x.bitcast(dtype)
