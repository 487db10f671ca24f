"""The hyperbolic functions, their inverses, and the error function."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from onnxkiln.ir import Value
from onnxkiln.loops.approximations.exponential import exp, expm1, log1p
from onnxkiln.loops.approximations.floats import (
    Approximation,
    clamp,
    divide,
    odd,
    polynomial,
)
from onnxkiln.loops.builder import LoopBuilder, constant_value

_Fraction = tuple[Sequence[float], Sequence[float]]
_TANH = (
    (1, 0.13400469, 0.00351874679, 2.09938786e-05, 1.38976943e-08),
    (1, 0.467337892, 0.0259649044, 0.000332365253, 7.99655334e-07),
)
_ERF = (
    (1.12837915, 0.18789988, 0.0524799858, 0.00367402082, 0.000285676305, 2.10825743e-06),
    (1, 0.499854807, 0.113129853, 0.0147850748, 0.00114552178, 3.87317619e-05),
)
_ERF_LIMIT = 4.5
_ERF_SERIES = [
    2 / math.sqrt(math.pi) * (-1) ** n / math.factorial(n) / (2 * n + 1) for n in range(18)
]
_SCALED_ERFC = (  # erfc(x) exp(x^2) from 1 to 6, in (x - 2) / (x + 2): a Chebyshev fit
    *(0.25539567631050575, -0.4271858474139585, 0.24165819424246585, -0.07897858101570611),
    *(0.0037328924043978336, 0.006997461736971578, -0.00084714325299195, -0.0009819769411038642),
    *(4.355558686575482e-05, 0.00017435947400205157, 2.7527175557227246e-05),
    *(-2.7562209161129353e-05, -1.3998283772784976e-05, 1.3058577122278017e-06),
    *(4.011749647325067e-06, 1.272567661840228e-06, -1.1352571477273627e-06),
)
_ONE_SIDED = 20  # from here on, exp(-x) is nothing beside exp(x)
_HUGE = 1e100  # 1 is nothing beside it, and its square does not overflow


def _fraction(b: LoopBuilder, square: Value, sides: _Fraction, limit: float) -> list[Value]:
    """P and Q, which stop growing at the square of `limit`."""
    square = b.select(b.compare("ogt", square, limit**2), limit**2, square)
    return [polynomial(b, square, side) for side in sides]


def _saturating(sides: _Fraction, limit: float) -> Approximation:
    """x * P(x^2) / Q(x^2), which has passed 1 by `limit`, so that the ends are exactly -1 and 1."""

    def approximate(b: LoopBuilder, x: Value) -> Value:
        above, below = _fraction(b, b.mul(x, x), sides, limit)
        return clamp(b, divide(b, b.mul(x, above), below), -1, 1)

    return approximate


tanh_of_f32, erf_of_f32 = _saturating(_TANH, 11), _saturating(_ERF, _ERF_LIMIT)


def gelu_of_f32(b: LoopBuilder, x: Value, constant: Value) -> Value:
    """x / 2 * (1 + erf(constant * x)). The term with erf is even, so one bound saturates it."""
    scale = constant_value(constant)
    assert scale is not None
    above, below = ([each * scale ** (2 * n) for n, each in enumerate(side)] for side in _ERF)
    sides = [each * scale / 2 for each in above], below
    half, square = b.mul(x, 0.5), b.mul(x, x)
    top, bottom = _fraction(b, square, sides, _ERF_LIMIT / scale)
    even, most = divide(b, b.mul(square, top), bottom), b.apply("math.absf", half)
    return b.add(half, b.select(b.compare("olt", even, most), even, most))


# The rest is for f64, but `atanh`, which is for both.


@odd
def erf(b: LoopBuilder, x: Value) -> Value:
    square = b.mul(x := clamp(b, x, 0, 6), x)
    scaled = polynomial(b, divide(b, b.sub(x, 2), b.add(x, 2)), _SCALED_ERFC)
    far = b.multiply_add(exp(b, b.sub(0, square)), b.sub(0, scaled), 1)
    return b.select(b.compare("olt", x, 1), b.mul(x, polynomial(b, square, _ERF_SERIES)), far)


@odd
def tanh(b: LoopBuilder, x: Value) -> Value:
    grown = expm1(b, b.mul(clamp(b, x, 0, _ONE_SIDED), 2))
    return divide(b, grown, b.add(grown, 2))


@odd
def sinh(b: LoopBuilder, x: Value) -> Value:
    def two_sided(grown: Value) -> Value:
        return b.add(grown, divide(b, grown, b.add(grown, 1)))

    return _half_of(b, x, two_sided)


def cosh(b: LoopBuilder, x: Value) -> Value:
    def two_sided(grown: Value) -> Value:
        return b.add(divide(b, b.mul(grown, grown), b.add(grown, 1)), 2)

    return _half_of(b, b.apply("math.absf", x), two_sided)


def _half_of(b: LoopBuilder, x: Value, two_sided: Callable[[Value], Value]) -> Value:
    """Of `two_sided(expm1(x))`. Far out that is exp(x), which overflows before its half does."""
    is_far = b.compare("ogt", x, _ONE_SIDED)
    grown = expm1(b, b.select(is_far, b.mul(x, 0.5), x))
    root = b.add(grown, 1)
    return b.select(is_far, b.mul(b.mul(root, 0.5), root), b.mul(two_sided(grown), 0.5))


@odd
def asinh(b: LoopBuilder, x: Value) -> Value:
    root = b.apply("math.sqrt", b.add(square := b.mul(x, x), 1))
    return _log_of_about_twice(b, x, b.add(x, divide(b, square, b.add(root, 1))))


def acosh(b: LoopBuilder, x: Value) -> Value:
    root = b.apply("math.sqrt", b.mul(excess := b.sub(x, 1), b.add(x, 1)))
    result = _log_of_about_twice(b, x, b.add(excess, root))
    return b.select(b.compare("olt", x, 1), math.nan, result)


def _log_of_about_twice(b: LoopBuilder, x: Value, less_one: Value) -> Value:
    is_huge = b.compare("ogt", x, _HUGE)
    result = log1p(b, b.select(is_huge, x, less_one))
    return b.select(is_huge, b.add(result, math.log(2)), result)


@odd
def atanh(b: LoopBuilder, x: Value) -> Value:
    return b.mul(log1p(b, divide(b, b.mul(x, 2), b.sub(1, x))), 0.5)
