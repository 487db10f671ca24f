"""Transcendental functions on vectors of f32. NaN and the infinities keep their meaning.

The coefficients are minimax fits of the relative error; the tests hold each function to its bound.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial

from onnxkiln.ir import Value
from onnxkiln.loops.builder import LoopBuilder
from onnxkiln.loops.ops import F32, F64, I32

_LN2_HIGH = 0.693359375  # so short that its product with an exponent is exact
_LN2_LOW = math.log(2) - _LN2_HIGH
_ROUNDER = 1.5 * 2**23  # adding it leaves the nearest integer in a float's low bits
_MANTISSA_BITS = 23
_BIAS = 127
_PI_PARTS = (3.1415926218032837, 3.178650954705639e-08)  # the first has 26 bits, for exact products
_LARGEST_ANGLE = 2.0**24

_EXP = (1, 1, 0.499999934, 0.1666652, 0.0416683958, 0.00836879693, 0.00138144333)
_LOG1P_REST = (  # (log1p(x) - x) / x^2
    *(-0.499999883, 0.333333255, -0.25001587, 0.200019888, -0.166089946),
    *(0.141814702, -0.132433881, 0.129069817, -0.0762396555),
)
_SIN = (1, -0.166666666, 0.0083333311, -0.00019840867, 2.75253199e-06, -2.38877463e-08)
_TANH = (
    (1, 0.13400469, 0.00351874679, 2.09938786e-05, 1.38976943e-08),
    (1, 0.467337892, 0.0259649044, 0.000332365253, 7.99655334e-07),
)
_ERF = (
    (1.12837915, 0.18789988, 0.0524799858, 0.00367402082, 0.000285676305, 2.10825743e-06),
    (1, 0.499854807, 0.113129853, 0.0147850748, 0.00114552178, 3.87317619e-05),
)


def _polynomial(b: LoopBuilder, x: Value, coefficients: Sequence[float]) -> Value:
    total = b.lift(coefficients[-1], x.type)
    for coefficient in reversed(coefficients[:-1]):
        total = b.multiply_add(total, x, coefficient)
    return total


def _clamp(b: LoopBuilder, x: Value, low: float, high: float) -> Value:
    x = b.select(b.compare("olt", x, low), low, x)
    return b.select(b.compare("ogt", x, high), high, x)


def _exp(b: LoopBuilder, x: Value) -> Value:
    x = _clamp(b, x, -104.5, 89)
    # Twice the bias rides along, for the two halves of the scale below.
    shifted = b.multiply_add(x, 1 / math.log(2), _ROUNDER + 2 * _BIAS)
    exponent = b.sub(shifted, _ROUNDER + 2 * _BIAS)
    rest = b.multiply_add(exponent, -_LN2_LOW, b.multiply_add(exponent, -_LN2_HIGH, x))
    result = _polynomial(b, rest, _EXP)
    # Scaling in two steps reaches the subnormals and infinity.
    bits = b.convert("arith.bitcast", shifted, I32)
    half = b.apply("arith.shrui", bits, 1)
    for part in (half, b.sub(bits, half)):
        scale = b.apply("arith.shli", part, _MANTISSA_BITS)
        result = b.mul(result, b.convert("arith.bitcast", scale, F32))
    return result


def _log(b: LoopBuilder, x: Value) -> Value:
    subnormal = b.compare("olt", x, 2.0**-126)
    bits = b.convert("arith.bitcast", b.select(subnormal, b.mul(x, 2.0**24), x), I32)
    root_half = 0x3F3504F3  # the mantissa is taken between sqrt(1/2) and sqrt(2)
    power = b.apply("arith.shrsi", b.sub(bits, root_half), _MANTISSA_BITS)
    mantissa = b.sub(bits, b.apply("arith.shli", power, _MANTISSA_BITS))
    rest = b.sub(b.convert("arith.bitcast", mantissa, F32), 1)
    exponent = b.convert("arith.sitofp", b.select(subnormal, b.sub(power, 24), power), F32)
    curve = b.mul(b.mul(rest, rest), _polynomial(b, rest, _LOG1P_REST))
    small = b.add(b.multiply_add(exponent, _LN2_LOW, curve), rest)
    result = b.multiply_add(exponent, _LN2_HIGH, small)
    result = b.select(b.compare("olt", x, math.inf), result, x)
    result = b.select(b.compare("olt", x, 0), math.nan, result)
    return b.select(b.compare("oeq", x, 0), -math.inf, result)


def _expm1(b: LoopBuilder, x: Value) -> Value:
    near_zero = b.compare("olt", b.apply("math.absf", x), math.log(2) / 2)
    return b.select(near_zero, b.mul(x, _polynomial(b, x, _EXP[1:])), b.sub(_exp(b, x), 1))


def _log1p(b: LoopBuilder, x: Value) -> Value:
    """The quotient undoes the rounding of 1 + x."""
    rounded = b.add(x, 1)
    corrected = b.mul(_log(b, rounded), b.apply("arith.divf", x, b.sub(rounded, 1)))
    unchanged = b.apply("arith.ori", b.compare("oeq", rounded, 1), b.compare("oeq", x, math.inf))
    return b.select(unchanged, x, corrected)


def _wave(name: str, phase: float) -> Callable[[LoopBuilder, Value], Value]:
    """sin(x + phase * pi), reduced in f64. A vector with a huge angle goes to the C library."""

    def reduced(b: LoopBuilder, x: Value) -> Value:
        wide = b.convert("arith.extf", x, F64)
        turns = b.apply("math.roundeven", b.multiply_add(wide, 1 / math.pi, phase))
        half_turns = b.sub(turns, phase)
        for part in _PI_PARTS:
            wide = b.multiply_add(half_turns, -part, wide)
        rest = b.convert("arith.truncf", wide, F32)
        sine = b.convert("arith.bitcast", b.mul(rest, _polynomial(b, b.mul(rest, rest), _SIN)), I32)
        sign = b.apply("arith.shli", b.convert("arith.fptosi", turns, I32), 31)
        return _clamp(b, b.convert("arith.bitcast", b.apply("arith.xori", sine, sign), F32), -1, 1)

    def approximate(b: LoopBuilder, x: Value) -> Value:
        huge = b.compare("ugt", b.apply("math.absf", x), _LARGEST_ANGLE)
        return b.if_else(
            b.fold_lanes(huge, partial(b.apply, "arith.ori")),
            lambda: [b.effect(f"math.{name}", [x], [x.type])[0]],
            lambda: [reduced(b, x)],
        )[0]

    return approximate


def _saturating(
    fraction: tuple[Sequence[float], Sequence[float]], limit: float
) -> Callable[[LoopBuilder, Value], Value]:
    """x * P(x^2) / Q(x^2), which has passed 1 by `limit`, so that the ends are exactly -1 and 1."""

    def approximate(b: LoopBuilder, x: Value) -> Value:
        x = _clamp(b, x, -limit, limit)
        above, below = (_polynomial(b, b.mul(x, x), side) for side in fraction)
        return _clamp(b, b.apply("arith.divf", b.mul(x, above), below), -1, 1)

    return approximate


APPROXIMATIONS: dict[str, Callable[[LoopBuilder, Value], Value]] = {
    "exp": _exp,
    "expm1": _expm1,
    "log": _log,
    "log1p": _log1p,
    "sin": _wave("sin", 0),
    "cos": _wave("cos", 0.5),
    "tanh": _saturating(_TANH, 11),
    "erf": _saturating(_ERF, 4.5),
}
