"""Powers. They are rounded from more bits than the result has, so that exact ones stay exact."""

from __future__ import annotations

import math
from collections.abc import Callable
from fractions import Fraction

from onnxkiln.ir import Value
from onnxkiln.loops.approximations import exponential as e
from onnxkiln.loops.approximations.floats import FORMATS, divide, in_f64, polynomial, with_sign_of
from onnxkiln.loops.builder import LoopBuilder, Number
from onnxkiln.loops.ops import F64, I64

Pair = tuple[Value, Value]  # a number, and what rounding it left over

_TWO_THIRDS_LOW = float(Fraction(2, 3) - Fraction(2 / 3))


def _power(b: LoopBuilder, x: Value, y: Value, of_size: Callable[[Value, Value], Value]) -> Value:
    x, y = b.unify(x, y)
    size, half = b.apply("math.absf", x), b.mul(y, 0.5)
    is_one = b.apply("arith.ori", b.compare("oeq", size, 1), b.compare("oeq", y, 0))
    result = b.select(is_one, 1, of_size(size, y))
    is_whole, is_even = (b.compare("oeq", b.apply("math.floor", n), n) for n in (y, half))
    signed = b.select(is_even, result, with_sign_of(b, x, result))
    is_negative = b.apply("arith.andi", b.compare("olt", x, 0), b.compare("ogt", x, -math.inf))
    return b.select(is_whole, signed, b.select(is_negative, math.nan, result))


@in_f64
def power_of_f32(b: LoopBuilder, x: Value, y: Value) -> Value:
    return _power(b, x, y, lambda size, y: e.exp(b, b.mul(y, e.log(b, size))))


def power_of_f64(b: LoopBuilder, x: Value, y: Value) -> Value:
    """In pairs of floats, which need FMA. Without that, the C library does each lane."""
    if not b.has_fma:
        return b.apply("math.powf", x, y)

    def of_size(size: Value, y: Value) -> Value:
        high, low = _log(b, size)
        product, rest = _product(b, y, high)
        return _exp(b, product, b.multiply_add(y, low, rest))

    return _power(b, x, y, of_size)


def _sum(b: LoopBuilder, greater: Number, lesser: Value) -> Pair:
    total = b.add(greater, lesser)
    return total, b.add(b.sub(greater, total), lesser)


def _product(b: LoopBuilder, x: Value, y: Number) -> Pair:
    product = b.mul(x, y)
    return product, b.multiply_add(x, y, b.apply("arith.negf", product))


def _log(b: LoopBuilder, x: Value) -> Pair:
    """That of the mantissa 1 + f is 2 s + 2 s^3 / 3 + ..., where s is f / (2 + f)."""
    (exponent, f), (ln2, ln2_low) = e.split_float(b, x), e.LN2_PARTS[F64]
    divisor, divisor_low = _sum(b, 2, f)
    s = b.mul(f, reciprocal := divide(b, 1, divisor))
    minus_s = b.apply("arith.negf", s)
    s_low = b.multiply_add(minus_s, divisor_low, b.multiply_add(minus_s, divisor, f))
    square, square_low = _product(b, s, s)
    cube, cube_low = _product(b, square, s)
    third, low = _product(b, cube, 2 / 3)
    low = b.multiply_add(b.multiply_add(square_low, s, cube_low), 2 / 3, low)
    slope = b.mul(reciprocal, polynomial(b, square, [2, 2, 2]))  # of the series, for `s_low`
    series = polynomial(b, square, [_TWO_THIRDS_LOW, *(2 / n for n in range(5, 27, 2))])
    low = b.multiply_add(cube, series, b.multiply_add(s_low, slope, low))
    mantissa, mantissa_low = _sum(b, b.add(s, s), third)
    high, high_low = _sum(b, b.mul(exponent, ln2), mantissa)
    high, low = _sum(
        b, high, b.multiply_add(exponent, ln2_low, b.add(b.add(low, mantissa_low), high_low))
    )
    return e.with_ends_of_log(b, x, high), low


def _exp(b: LoopBuilder, high: Value, low: Value) -> Value:
    form, (ln2, ln2_low) = FORMATS[F64], e.LN2_PARTS[F64]
    x, rounder = e.within_range_of_exp(b, high), 1.5 * 2**form.mantissa_bits + 2 * form.bias
    low = b.select(b.compare("oeq", x, high), low, 0)
    twos = b.sub(shifted := b.multiply_add(x, 1 / math.log(2), rounder), rounder)
    rest, low = _sum(b, b.multiply_add(twos, -ln2, x), b.multiply_add(twos, -ln2_low, low))
    first, first_low = _sum(b, 1, rest)
    series = polynomial(b, rest, e.EXP_SERIES[F64][2:])
    others = b.multiply_add(b.mul(rest, rest), series, b.multiply_add(low, first, first_low))
    return e.scaled_twice(b, b.add(first, others), b.convert("arith.bitcast", shifted, I64))
