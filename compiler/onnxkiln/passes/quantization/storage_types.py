"""Holds narrow floats and sub-byte integers in unsigned integers, and spells out their casts.

The later stages then need no type that a CPU lacks. A NaN stays a NaN, but may lose its payload.
"""

from __future__ import annotations

from collections.abc import Sequence

from onnxkiln.basics.records import record
from onnxkiln.ir import DType, Function, Op, TensorType
from onnxkiln.passes.rewrite import Rewriter, Settings
from onnxkiln.prims import Tensor, kiln, maximum, minimum, where
from onnxkiln.prims.queries import tensor_type

_F32_MANTISSA, _F32_BIAS = 23, 127
_F32_INFINITY, _F32_NAN, _F32_MAGNITUDE = 0x7F800000, 0x7FC00000, 0x7FFFFFFF


@record
class FloatFormat:
    mantissa: int
    bias: int
    overflow: int  # the code, less its sign, of a number that is too large
    nan: int | None = None  # if it is `overflow` too, there is no infinity

    @property
    def shift(self) -> int:
        return _F32_MANTISSA - self.mantissa

    @property
    def rebias(self) -> int:
        """What turns this format's exponent into that of f32, in place."""
        return (_F32_BIAS - self.bias) << _F32_MANTISSA


# The "fnuz" formats have their only NaN where the others have -0.
FORMATS = {
    DType.f16: FloatFormat(10, 15, overflow=0x7C00, nan=0x7E00),
    DType.bf16: FloatFormat(7, 127, overflow=0x7F80, nan=0x7FC0),
    DType.f8e5m2: FloatFormat(2, 15, overflow=0x7C, nan=0x7E),
    DType.f8e4m3fn: FloatFormat(3, 7, overflow=0x7F, nan=0x7F),
    DType.f8e5m2fnuz: FloatFormat(2, 16, overflow=0x80, nan=0x80),
    DType.f8e4m3fnuz: FloatFormat(3, 8, overflow=0x80, nan=0x80),
    DType.f6e3m2: FloatFormat(2, 3, overflow=0x1F),
    DType.f6e2m3: FloatFormat(3, 1, overflow=0x1F),
    DType.f4e2m1: FloatFormat(1, 1, overflow=0x7),
}


def expand_narrow_types(entry: Function, settings: Settings) -> Function:
    body = entry.body
    values = (*body.args, *(result for op in body.walk() for result in op.results))
    if not any(tensor_type(value).dtype.is_narrow for value in values):
        return entry
    return _Expander(entry).run()


def storage_of(dtype: DType) -> DType:
    if not dtype.is_narrow:
        return dtype
    return DType.u16 if dtype.itemsize == 2 else DType.u8


class _Expander(Rewriter):
    def convert_type(self, type: TensorType) -> TensorType:
        return TensorType(storage_of(type.dtype), type.shape)

    def rewrite(self, op: Op) -> Sequence[Tensor]:
        if op.name == kiln.CONSTANT and (dtype := tensor_type(op.result).dtype).is_narrow:
            return [super().rewrite(op)[0].bitcast(storage_of(dtype))]
        if op.name != kiln.MAP or op.attrs["fn"] not in ("cast", "bitcast"):
            return super().rewrite(op)
        x, target = self.new[op.operands[0]], op.attrs["to"]
        if op.attrs["fn"] == "bitcast":
            return [x.bitcast(storage_of(target))]
        return [_encode(_decode(x, tensor_type(op.operands[0]).dtype), target)]


def _decode(stored: Tensor, dtype: DType) -> Tensor:
    """The values, in a type that holds them all."""
    if not dtype.is_narrow:
        return stored
    if dtype.is_integer:
        spare = 8 - dtype.bits
        high = stored << spare
        return (high.bitcast(DType.i8) if dtype.kind == "signed" else high) >> spare
    code = stored.cast(DType.i32)
    bits = _decode_power_of_two(code) if dtype is DType.f8e8m0 else _decode_float(code, dtype)
    return bits.bitcast(DType.f32)


def _encode(x: Tensor, dtype: DType) -> Tensor:
    if not dtype.is_narrow:
        return x.cast(dtype)
    if dtype.is_integer:
        code = x.cast(DType.i32) & ((1 << dtype.bits) - 1)
    elif dtype is DType.f8e8m0:
        code = _encode_power_of_two(x.cast(DType.f32).bitcast(DType.i32))
    else:
        code = _encode_float(x.cast(DType.f32).bitcast(DType.i32), dtype)
    return code.cast(storage_of(dtype))


def _decode_float(code: Tensor, dtype: DType) -> Tensor:
    form, sign_bit = FORMATS[dtype], 1 << (dtype.bits - 1)
    if not form.rebias:
        return code << form.shift
    magnitude = code & (sign_bit - 1)
    shifted = magnitude << form.shift
    subnormal = magnitude.cast(DType.f32) * 2.0 ** (1 - form.bias - form.mantissa)
    bits = where(
        magnitude < 1 << form.mantissa, subnormal.bitcast(DType.i32), shifted + form.rebias
    )
    if form.nan == form.overflow:
        bits = where((code if form.nan == sign_bit else magnitude).eq(form.nan), _F32_NAN, bits)
    elif form.nan is not None:
        bits = where(magnitude >= form.overflow, shifted | _F32_INFINITY, bits)
    return bits | ((code & sign_bit) << (32 - dtype.bits))


def _encode_float(bits: Tensor, dtype: DType) -> Tensor:
    form, sign_bit = FORMATS[dtype], 1 << (dtype.bits - 1)
    magnitude = bits & _F32_MAGNITUDE
    odd = (magnitude >> form.shift) & 1
    code = (magnitude + odd + ((1 << (form.shift - 1)) - 1 - form.rebias)) >> form.shift
    if form.rebias:
        # The last bit of this power of two is worth one subnormal step, so adding it rounds.
        anchor = bits.graph.constant(2.0 ** (1 - form.bias + form.shift), DType.f32)
        steps = (magnitude.bitcast(DType.f32) + anchor).bitcast(DType.i32)
        is_subnormal = magnitude < form.rebias + (1 << _F32_MANTISSA)
        code = where(is_subnormal, steps - anchor.bitcast(DType.i32), minimum(code, form.overflow))
    sign = (bits >> (32 - dtype.bits)) & sign_bit
    is_nan = magnitude > _F32_INFINITY
    if form.nan is None:
        return where(is_nan, sign ^ sign_bit, code | sign)  # a zero, as in ml_dtypes
    code = where(is_nan, form.nan, code)
    return where(code.eq(0), 0, code | sign) if form.nan == sign_bit else code | sign


# E8M0 is the exponent of f32 alone: it has no sign and no zero, and its code 0 is 2**-127.


def _decode_power_of_two(code: Tensor) -> Tensor:
    return where(code.eq(0xFF), _F32_NAN, maximum(code << _F32_MANTISSA, 1 << (_F32_MANTISSA - 1)))


def _encode_power_of_two(bits: Tensor) -> Tensor:
    half = 1 << (_F32_MANTISSA - 1)
    code = where(bits <= half, 0, (bits + half) >> _F32_MANTISSA)
    return where((bits > 0) & (bits < _F32_INFINITY), code, 0xFF)
