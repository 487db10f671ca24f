"""Exponentials and logarithms."""

from __future__ import annotations

import math

from onnxkiln.ir import Value
from onnxkiln.loops.approximations.floats import (
    FORMATS,
    clamp,
    divide,
    polynomial,
    polynomial_in_pairs,
)
from onnxkiln.loops.builder import LoopBuilder
from onnxkiln.loops.ops import F32, F64, I32, element_of

# The first part is so short that its product with an exponent is exact.
LN2_PARTS = {
    F32: (0.693359375, math.log(2) - 0.693359375),
    F64: (0.6931471803691238, 1.9082149292705877e-10),
}
EXP_SERIES = {
    F32: (1, 1, 0.499999934, 0.1666652, 0.0416683958, 0.00836879693, 0.00138144333),
    F64: tuple(1 / math.factorial(n) for n in range(14)),
}
_LOG1P_REST = (  # (log1p(x) - x) / x^2
    *(-0.499999883, 0.333333255, -0.25001587, 0.200019888, -0.166089946),
    *(0.141814702, -0.132433881, 0.129069817, -0.0762396555),
)


def _reduced(b: LoopBuilder, x: Value, rider: int) -> tuple[Value, Value]:
    """x less the nearest multiple n of log(2), and an integer with n + `rider` in its low bits."""
    form = FORMATS[element_of(x.type)]
    rounder = 1.5 * 2**form.mantissa_bits + rider
    shifted = b.multiply_add(x, 1 / math.log(2), rounder)
    for part in LN2_PARTS[element_of(x.type)]:
        x = b.multiply_add(b.sub(shifted, rounder), -part, x)
    return x, b.convert("arith.bitcast", shifted, form.integer)


def _power_of_two(b: LoopBuilder, biased_exponent: Value, like: Value) -> Value:
    element = element_of(like.type)
    bits = b.apply("arith.shli", biased_exponent, FORMATS[element].mantissa_bits)
    return b.convert("arith.bitcast", bits, element)


def _scaled(b: LoopBuilder, x: Value, biased_exponent: Value) -> Value:
    return b.mul(x, _power_of_two(b, biased_exponent, x))


def exp(b: LoopBuilder, x: Value) -> Value:
    rest, bits = _reduced(b, within_range_of_exp(b, x), 2 * FORMATS[element_of(x.type)].bias)
    return scaled_twice(b, polynomial(b, rest, EXP_SERIES[element_of(x.type)]), bits)


def within_range_of_exp(b: LoopBuilder, x: Value) -> Value:
    form = FORMATS[element_of(x.type)]
    least, most = -(form.bias + form.mantissa_bits + 1), form.bias + 2
    return clamp(b, x, least * math.log(2), most * math.log(2))


def scaled_twice(b: LoopBuilder, x: Value, twice_biased: Value) -> Value:
    """By a power of two, in two steps, which reaches the subnormals and infinity."""
    half = b.apply("arith.shrui", twice_biased, 1)
    return _scaled(b, _scaled(b, x, half), b.sub(twice_biased, half))


def exp_of_negative(b: LoopBuilder, x: Value) -> Value:
    """For an `x` that is not above 0, as in softmax, in half the time.

    One scale reaches the subnormals, as the polynomial is made small. At the least `x` the scale is
    0, so a masked score does not take the slow path of an underflow.
    """
    form = FORMATS[element_of(x.type)]
    lift = form.mantissa_bits + 2
    least = -(form.bias + lift) * math.log(2)
    rest, bits = _reduced(b, b.select(b.compare("olt", x, least), least, x), form.bias + lift)
    small = [each / 2**lift for each in EXP_SERIES[element_of(x.type)]]
    return _scaled(b, polynomial_in_pairs(b, rest, small), bits)


def one_plus_exp(b: LoopBuilder, x: Value) -> Value:
    """What underflows is lost beside the 1, so one scale is enough."""
    form = FORMATS[element_of(x.type)]
    x = clamp(b, x, -form.bias / 2 * math.log(2), (form.bias + 2) * math.log(2))
    rest, bits = _reduced(b, x, form.bias - 2)
    large = polynomial(b, rest, [4 * each for each in EXP_SERIES[element_of(x.type)]])
    return b.multiply_add(large, _power_of_two(b, bits, x), 1)


def sigmoid_of_negated(b: LoopBuilder, x: Value) -> Value:
    """In f32. The exponential is Padé's fraction, so one division does for both."""
    bias = FORMATS[F32].bias
    x = clamp(b, x, -bias / 2 * math.log(2), (bias + 1) * math.log(2))
    rest, bits = _reduced(b, x, bias)
    square = b.mul(rest, rest)
    even, odd = polynomial(b, square, (1, 1 / 10)), polynomial(b, square, (1 / 2, 1 / 120))
    above, below = (b.multiply_add(r, odd, even) for r in (rest, b.apply("arith.negf", rest)))
    return divide(b, below, b.multiply_add(above, _power_of_two(b, bits, x), below))


def log(b: LoopBuilder, x: Value) -> Value:
    exponent, rest = split_float(b, x)
    high, low = LN2_PARTS[element_of(x.type)]
    small = b.add(b.multiply_add(exponent, low, _log1p_less_itself(b, rest)), rest)
    return with_ends_of_log(b, x, b.multiply_add(exponent, high, small))


def split_float(b: LoopBuilder, x: Value) -> tuple[Value, Value]:
    """The exponent, and the mantissa less 1. That is taken between sqrt(1/2) and sqrt(2)."""
    form = FORMATS[element := element_of(x.type)]
    subnormal, lift = b.compare("olt", x, 2.0 ** (1 - form.bias)), form.mantissa_bits + 1
    bits = b.convert("arith.bitcast", b.select(subnormal, b.mul(x, 2.0**lift), x), form.integer)
    root_half = (form.bias - 2 << form.mantissa_bits) + int(math.sqrt(2) * 2**form.mantissa_bits)
    twos = b.apply("arith.shrsi", b.sub(bits, root_half), form.mantissa_bits)
    mantissa = b.sub(bits, b.apply("arith.shli", twos, form.mantissa_bits))
    rest = b.sub(b.convert("arith.bitcast", mantissa, element), 1)
    twos = b.resize(twos, I32)
    return b.convert("arith.sitofp", b.select(subnormal, b.sub(twos, lift), twos), element), rest


def with_ends_of_log(b: LoopBuilder, x: Value, result: Value) -> Value:
    result = b.select(b.compare("olt", x, math.inf), result, x)
    result = b.select(b.compare("olt", x, 0), math.nan, result)
    return b.select(b.compare("oeq", x, 0), -math.inf, result)


def _log1p_less_itself(b: LoopBuilder, x: Value) -> Value:
    if element_of(x.type) == F32:
        return b.mul(b.mul(x, x), polynomial(b, x, _LOG1P_REST))
    # log1p(x) is 2 atanh(s), and 2 s is x - x s.
    s = divide(b, x, b.add(x, 2))
    series = polynomial(b, square := b.mul(s, s), [2 / n for n in range(3, 23, 2)])
    return b.mul(s, b.sub(b.mul(square, series), x))


def expm1(b: LoopBuilder, x: Value) -> Value:
    near_zero = b.compare("olt", b.apply("math.absf", x), math.log(2) / 2)
    series = polynomial(b, x, EXP_SERIES[element_of(x.type)][1:])
    return b.select(near_zero, b.mul(x, series), b.sub(exp(b, x), 1))


def log1p(b: LoopBuilder, x: Value) -> Value:
    """The quotient undoes the rounding of 1 + x."""
    rounded = b.add(x, 1)
    corrected = b.mul(log(b, rounded), b.apply("arith.divf", x, b.sub(rounded, 1)))
    unchanged = b.apply("arith.ori", b.compare("oeq", rounded, 1), b.compare("oeq", x, math.inf))
    return b.select(unchanged, x, corrected)
