"""Transcendental functions on vectors. NaN and the infinities keep their meaning.

The coefficients for f32 are minimax fits of the relative error, and those for f64 are Taylor's. The
tests hold each function to its bound.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from onnxkiln.ir import Value
from onnxkiln.ir.types import ScalarType
from onnxkiln.loops.builder import LoopBuilder, Number
from onnxkiln.loops.ops import F32, F64, I32, I64, element_of

Approximation = Callable[..., Value]  # of a builder and the operands

_PI_PARTS = (3.1415926218032837, 3.178650954705639e-08)  # the first has 26 bits, for exact products
_LARGEST_ANGLE = 2.0**24

_EXP = (1, 1, 0.499999934, 0.1666652, 0.0416683958, 0.00836879693, 0.00138144333)
_LOG1P_REST = (  # (log1p(x) - x) / x^2
    *(-0.499999883, 0.333333255, -0.25001587, 0.200019888, -0.166089946),
    *(0.141814702, -0.132433881, 0.129069817, -0.0762396555),
)
_SIN = (1, -0.166666666, 0.0083333311, -0.00019840867, 2.75253199e-06, -2.38877463e-08)
_ATAN = (
    *(1, -0.333331527, 0.199937728, -0.142110551, 0.106660038),
    *(-0.075522124, 0.0432118362, -0.0163679115, 0.00292068775),
)
_TANH = (
    (1, 0.13400469, 0.00351874679, 2.09938786e-05, 1.38976943e-08),
    (1, 0.467337892, 0.0259649044, 0.000332365253, 7.99655334e-07),
)
_ERF = (
    (1.12837915, 0.18789988, 0.0524799858, 0.00367402082, 0.000285676305, 2.10825743e-06),
    (1, 0.499854807, 0.113129853, 0.0147850748, 0.00114552178, 3.87317619e-05),
)


@dataclass(frozen=True)
class _Format:
    integer: ScalarType
    mantissa_bits: int
    bias: int
    ln2_parts: tuple[
        float, float
    ]  # the first is so short that its product with an exponent is exact
    exp: Sequence[float]


_FORMATS = {
    F32: _Format(I32, 23, 127, (0.693359375, math.log(2) - 0.693359375), _EXP),
    F64: _Format(
        I64,
        52,
        1023,
        (0.6931471803691238, 1.9082149292705877e-10),
        [1 / math.factorial(n) for n in range(14)],
    ),
}


def _polynomial(b: LoopBuilder, x: Value, coefficients: Sequence[Number]) -> Value:
    total = b.lift(coefficients[-1], x.type)
    for coefficient in reversed(coefficients[:-1]):
        total = b.multiply_add(total, x, coefficient)
    return total


def _clamp(b: LoopBuilder, x: Value, low: float, high: float) -> Value:
    x = b.select(b.compare("olt", x, low), low, x)
    return b.select(b.compare("ogt", x, high), high, x)


def _reduced(b: LoopBuilder, x: Value, rider: int) -> tuple[Value, Value]:
    """x less the nearest multiple n of log(2), and an integer with n + `rider` in its low bits."""
    form = _FORMATS[element_of(x.type)]
    rounder = 1.5 * 2**form.mantissa_bits + rider
    shifted = b.multiply_add(x, 1 / math.log(2), rounder)
    for part in form.ln2_parts:
        x = b.multiply_add(b.sub(shifted, rounder), -part, x)
    return x, b.convert("arith.bitcast", shifted, form.integer)


def _scaled(b: LoopBuilder, x: Value, biased_exponent: Value) -> Value:
    element = element_of(x.type)
    scale = b.apply("arith.shli", biased_exponent, _FORMATS[element].mantissa_bits)
    return b.mul(x, b.convert("arith.bitcast", scale, element))


def _exp(b: LoopBuilder, x: Value) -> Value:
    form = _FORMATS[element_of(x.type)]
    x = _clamp(
        b, x, -(form.bias + form.mantissa_bits + 1) * math.log(2), (form.bias + 2) * math.log(2)
    )
    rest, bits = _reduced(b, x, 2 * form.bias)
    # Scaling in two steps reaches the subnormals and infinity.
    half = b.apply("arith.shrui", bits, 1)
    return _scaled(b, _scaled(b, _polynomial(b, rest, form.exp), half), b.sub(bits, half))


def exp_of_negative(b: LoopBuilder, x: Value) -> Value:
    """For an `x` that is not above 0, as in softmax, in half the time.

    One scale reaches the subnormals, as the polynomial is made small. At the least `x` the scale is
    0, so a masked score does not take the slow path of an underflow.
    """
    form = _FORMATS[element_of(x.type)]
    lift = form.mantissa_bits + 2
    least = -(form.bias + lift) * math.log(2)
    rest, bits = _reduced(b, b.select(b.compare("olt", x, least), least, x), form.bias + lift)
    # Terms in pairs halve the chain of steps that wait for each other.
    small = [each / 2**lift for each in form.exp]
    pairs = [_polynomial(b, rest, small[i : i + 2]) for i in range(0, len(small), 2)]
    return _scaled(b, _polynomial(b, b.mul(rest, rest), pairs), bits)


def _log(b: LoopBuilder, x: Value) -> Value:
    form = _FORMATS[element := element_of(x.type)]
    subnormal, lift = b.compare("olt", x, 2.0 ** (1 - form.bias)), form.mantissa_bits + 1
    bits = b.convert("arith.bitcast", b.select(subnormal, b.mul(x, 2.0**lift), x), form.integer)
    # The mantissa is taken between sqrt(1/2) and sqrt(2).
    root_half = (form.bias - 2 << form.mantissa_bits) + int(math.sqrt(2) * 2**form.mantissa_bits)
    power = b.apply("arith.shrsi", b.sub(bits, root_half), form.mantissa_bits)
    mantissa = b.sub(bits, b.apply("arith.shli", power, form.mantissa_bits))
    rest = b.sub(b.convert("arith.bitcast", mantissa, element), 1)
    power = b.resize(power, I32)
    exponent = b.convert("arith.sitofp", b.select(subnormal, b.sub(power, lift), power), element)
    high, low = form.ln2_parts
    small = b.add(b.multiply_add(exponent, low, _log1p_less_itself(b, rest)), rest)
    result = b.multiply_add(exponent, high, small)
    result = b.select(b.compare("olt", x, math.inf), result, x)
    result = b.select(b.compare("olt", x, 0), math.nan, result)
    return b.select(b.compare("oeq", x, 0), -math.inf, result)


def _log1p_less_itself(b: LoopBuilder, x: Value) -> Value:
    if element_of(x.type) == F32:
        return b.mul(b.mul(x, x), _polynomial(b, x, _LOG1P_REST))
    # log1p(x) is 2 atanh(s), and 2 s is x - x s.
    s = _divide(b, x, b.add(x, 2))
    series = _polynomial(b, square := b.mul(s, s), [2 / n for n in range(3, 23, 2)])
    return b.mul(s, b.sub(b.mul(square, series), x))


def _divide(b: LoopBuilder, x: Value | float, y: Value) -> Value:
    return b.apply("arith.divf", x, y)


def _with_sign_of(b: LoopBuilder, x: Value, magnitude: Value) -> Value:
    element = element_of(x.type)
    bits, own = (b.convert("arith.bitcast", v, _FORMATS[element].integer) for v in (x, magnitude))
    sign = b.apply("arith.andi", bits, 1 << element.bits - 1)
    return b.convert("arith.bitcast", b.apply("arith.ori", own, sign), element)


def _expm1(b: LoopBuilder, x: Value) -> Value:
    near_zero = b.compare("olt", b.apply("math.absf", x), math.log(2) / 2)
    series = _polynomial(b, x, _FORMATS[element_of(x.type)].exp[1:])
    return b.select(near_zero, b.mul(x, series), b.sub(_exp(b, x), 1))


def _log1p(b: LoopBuilder, x: Value) -> Value:
    """The quotient undoes the rounding of 1 + x."""
    rounded = b.add(x, 1)
    corrected = b.mul(_log(b, rounded), b.apply("arith.divf", x, b.sub(rounded, 1)))
    unchanged = b.apply("arith.ori", b.compare("oeq", rounded, 1), b.compare("oeq", x, math.inf))
    return b.select(unchanged, x, corrected)


def _wave(name: str, phase: float) -> Approximation:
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


def _saturating(fraction: tuple[Sequence[float], Sequence[float]], limit: float) -> Approximation:
    """x * P(x^2) / Q(x^2), which has passed 1 by `limit`, so that the ends are exactly -1 and 1."""

    def approximate(b: LoopBuilder, x: Value) -> Value:
        x = _clamp(b, x, -limit, limit)
        above, below = (_polynomial(b, b.mul(x, x), side) for side in fraction)
        return _clamp(b, b.apply("arith.divf", b.mul(x, above), below), -1, 1)

    return approximate


def _odd(of_magnitude: Approximation) -> Approximation:
    return lambda b, x: _with_sign_of(b, x, of_magnitude(b, b.apply("math.absf", x)))


def _in_f64(function: Approximation) -> Approximation:
    """There a plain formula is exact enough for f32, and no square overflows."""

    def approximate(b: LoopBuilder, *xs: Value) -> Value:
        wide = function(b, *(b.convert("arith.extf", x, F64) for x in xs))
        return b.convert("arith.truncf", wide, F32)

    return approximate


@_odd
def _atan(b: LoopBuilder, x: Value) -> Value:
    is_steep = b.compare("ogt", x, 1)
    slope = b.select(is_steep, _divide(b, 1, x), x)
    angle = b.mul(slope, _polynomial(b, b.mul(slope, slope), _ATAN))
    return b.select(is_steep, b.sub(math.pi / 2, angle), angle)


def _asin(b: LoopBuilder, x: Value) -> Value:
    return _atan(b, _divide(b, x, b.apply("math.sqrt", b.mul(b.sub(1, x), b.add(1, x)))))


def _acos(b: LoopBuilder, x: Value) -> Value:
    root = b.apply("math.sqrt", _divide(b, b.sub(1, x), b.add(1, x)))
    return b.select(b.compare("olt", x, -1), math.nan, b.mul(_atan(b, root), 2))


@_odd
def _tanh(b: LoopBuilder, x: Value) -> Value:
    grown = _expm1(b, b.mul(_clamp(b, x, 0, 20), 2))
    return _divide(b, grown, b.add(grown, 2))


@_odd
def _sinh(b: LoopBuilder, x: Value) -> Value:
    grown = _expm1(b, _clamp(b, x, 0, 100))
    return b.mul(b.add(grown, _divide(b, grown, b.add(grown, 1))), 0.5)


def _cosh(b: LoopBuilder, x: Value) -> Value:
    return b.mul(b.add(_exp(b, x), _divide(b, 1, _exp(b, x))), 0.5)


@_odd
def _asinh(b: LoopBuilder, x: Value) -> Value:
    plain = _log(b, b.add(x, b.apply("math.sqrt", b.multiply_add(x, x, 1))))
    return b.select(b.compare("olt", x, 1e-4), x, plain)


def _acosh(b: LoopBuilder, x: Value) -> Value:
    return _log(b, b.add(x, b.mul(*(b.apply("math.sqrt", b.add(x, n)) for n in (-1, 1)))))


@_odd
def _atanh(b: LoopBuilder, x: Value) -> Value:
    return b.mul(_log1p(b, _divide(b, b.mul(x, 2), b.sub(1, x))), 0.5)


def _pow(b: LoopBuilder, x: Value, y: Value) -> Value:
    x, y = b.unify(x, y)
    size, half = b.apply("math.absf", x), b.mul(y, 0.5)
    is_one = b.apply("arith.ori", b.compare("oeq", size, 1), b.compare("oeq", y, 0))
    result = b.select(is_one, 1, _exp(b, b.mul(y, _log(b, size))))
    is_whole, is_even = (b.compare("oeq", b.apply("math.floor", n), n) for n in (y, half))
    signed = b.select(is_even, result, _with_sign_of(b, x, result))
    is_negative = b.apply("arith.andi", b.compare("olt", x, 0), b.compare("ogt", x, -math.inf))
    return b.select(is_whole, signed, b.select(is_negative, math.nan, result))


_IN_BOTH: dict[str, Approximation] = {"exp": _exp, "expm1": _expm1, "log": _log, "log1p": _log1p}
_SINE, _COSINE = _wave("sin", 0), _wave("cos", 0.5)
# The C library does the others, lane by lane.
APPROXIMATIONS: dict[ScalarType, dict[str, Approximation]] = {
    F32: {
        **_IN_BOTH,
        "sin": _SINE,
        "cos": _COSINE,
        "tan": lambda b, x: _divide(b, _SINE(b, x), _COSINE(b, x)),
        "asin": _asin,
        "acos": _acos,
        "atan": _atan,
        "sinh": _in_f64(_sinh),
        "cosh": _in_f64(_cosh),
        "tanh": _saturating(_TANH, 11),
        "asinh": _in_f64(_asinh),
        "acosh": _in_f64(_acosh),
        "atanh": _atanh,
        "erf": _saturating(_ERF, 4.5),
        "pow": _in_f64(_pow),
    },
    F64: {**_IN_BOTH, "tanh": _tanh, "atanh": _atanh},
}
