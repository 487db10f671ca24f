"""exp, log, tanh and erf on vectors of f32. NaN and the infinities keep their meaning.

The coefficients are minimax fits of the relative error; the tests hold each function to its bound.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from onnxkiln.ir import Value
from onnxkiln.loops.builder import LoopBuilder
from onnxkiln.loops.ops import F32, I32

_LN2_HIGH = 0.693359375  # so short that its product with an exponent is exact
_LN2_LOW = math.log(2) - _LN2_HIGH
_ROUNDER = 1.5 * 2**23  # adding it leaves the nearest integer in a float's low bits
_MANTISSA_BITS = 23
_BIAS = 127

_EXP = (1, 1, 0.499999934, 0.1666652, 0.0416683958, 0.00836879693, 0.00138144333)
_LOG1P_REST = (  # (log1p(x) - x) / x^2
    *(-0.499999883, 0.333333255, -0.25001587, 0.200019888, -0.166089946),
    *(0.141814702, -0.132433881, 0.129069817, -0.0762396555),
)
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
    "log": _log,
    "tanh": _saturating(_TANH, 11),
    "erf": _saturating(_ERF, 4.5),
}
