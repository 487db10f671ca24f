"""What the approximations share."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from onnxkiln.basics.records import record
from onnxkiln.ir import Value
from onnxkiln.ir.types import ScalarType
from onnxkiln.loops.builder import LoopBuilder, Number
from onnxkiln.loops.ops import F32, F64, I32, I64, element_of

Approximation = Callable[..., Value]  # of a builder and the operands


@record
class Format:
    integer: ScalarType
    mantissa_bits: int
    bias: int


FORMATS = {F32: Format(I32, 23, 127), F64: Format(I64, 52, 1023)}


def polynomial(b: LoopBuilder, x: Value, coefficients: Sequence[Number]) -> Value:
    total = b.lift(coefficients[-1], x.type)
    for coefficient in reversed(coefficients[:-1]):
        total = b.multiply_add(total, x, coefficient)
    return total


def polynomial_in_pairs(b: LoopBuilder, x: Value, coefficients: Sequence[Number]) -> Value:
    """That halves the chain of steps which wait for each other."""
    pairs = [polynomial(b, x, coefficients[i : i + 2]) for i in range(0, len(coefficients), 2)]
    return polynomial(b, b.mul(x, x), pairs)


def clamp(b: LoopBuilder, x: Value, low: float, high: float) -> Value:
    x = b.select(b.compare("olt", x, low), low, x)
    return b.select(b.compare("ogt", x, high), high, x)


def divide(b: LoopBuilder, x: Value | float, y: Value) -> Value:
    return b.apply("arith.divf", x, y)


def with_sign_of(b: LoopBuilder, x: Value, magnitude: Value) -> Value:
    element = element_of(x.type)
    bits, own = (b.convert("arith.bitcast", v, FORMATS[element].integer) for v in (x, magnitude))
    sign = b.apply("arith.andi", bits, 1 << element.bits - 1)
    return b.convert("arith.bitcast", b.apply("arith.ori", own, sign), element)


def odd(of_magnitude: Approximation) -> Approximation:
    return lambda b, x: with_sign_of(b, x, of_magnitude(b, b.apply("math.absf", x)))


def in_f64(function: Approximation) -> Approximation:
    """There a plain formula is exact enough for f32, and no square overflows."""

    def approximate(b: LoopBuilder, *xs: Value) -> Value:
        wide = function(b, *(b.convert("arith.extf", x, F64) for x in xs))
        return b.convert("arith.truncf", wide, F32)

    return approximate
