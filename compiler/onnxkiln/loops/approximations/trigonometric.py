"""The trigonometric functions and their inverses."""

from __future__ import annotations

import math

from onnxkiln.ir import Value
from onnxkiln.loops.approximations.floats import (
    FORMATS,
    clamp,
    divide,
    odd,
    polynomial,
)
from onnxkiln.loops.builder import LoopBuilder, Number
from onnxkiln.loops.ops import F32, F64, I32, I64, element_of

_PI_PARTS = (3.1415926218032837, 3.178650954705639e-08)  # the first has 26 bits, for exact products
# Three have 33 bits each, and angles near a zero of the sine need them all.
_HALF_PI_PARTS = (
    1.5707963267341256,
    6.077100506303966e-11,
    2.0222662487111665e-21,
    8.4784276603689e-32,
)
_LARGEST_ANGLE = {F32: 2.0**24, F64: 2.0**20}  # for the products with those parts to be exact

_SIN = (1, -0.166666666, 0.0083333311, -0.00019840867, 2.75253199e-06, -2.38877463e-08)
_ATAN = (
    *(1, -0.333331527, 0.199937728, -0.142110551, 0.106660038),
    *(-0.075522124, 0.0432118362, -0.0163679115, 0.00292068775),
)
_SIN_SERIES = [(-1) ** n / math.factorial(2 * n + 1) for n in range(9)]
_COS_SERIES = [(-1) ** n / math.factorial(2 * n) for n in range(9)]
_ATAN_SERIES = [(-1) ** n / (2 * n + 1) for n in range(20)]


def sin(b: LoopBuilder, x: Value) -> Value:
    return _wave(b, x, "sin", 0)


def cos(b: LoopBuilder, x: Value) -> Value:
    return _wave(b, x, "cos", 1)


def tan(b: LoopBuilder, x: Value) -> Value:
    return divide(b, sin(b, x), cos(b, x))


def _wave(b: LoopBuilder, x: Value, name: str, quarters: int) -> Value:
    """The sine, so many quarter turns on. A vector with a huge angle goes to the C library."""
    element = element_of(x.type)
    huge = b.compare("ugt", b.apply("math.absf", x), _LARGEST_ANGLE[element])
    return b.if_else(
        b.any_lane(huge),
        lambda: [b.effect(f"math.{name}", [x], [x.type])[0]],
        lambda: [(_wave_of_f32 if element == F32 else _wave_of_f64)(b, x, quarters)],
    )[0]


def _wave_of_f32(b: LoopBuilder, x: Value, quarters: int) -> Value:
    wide, phase = b.convert("arith.extf", x, F64), quarters / 2
    turns = b.apply("math.roundeven", b.multiply_add(wide, 1 / math.pi, phase))
    half_turns = b.sub(turns, phase)
    for part in _PI_PARTS:
        wide = b.multiply_add(half_turns, -part, wide)
    rest = b.convert("arith.truncf", wide, F32)
    sine = b.convert("arith.bitcast", b.mul(rest, polynomial(b, b.mul(rest, rest), _SIN)), I32)
    sign = b.apply("arith.shli", b.convert("arith.fptosi", turns, I32), 31)
    return clamp(b, b.convert("arith.bitcast", b.apply("arith.xori", sine, sign), F32), -1, 1)


def _wave_of_f64(b: LoopBuilder, x: Value, quarters: int) -> Value:
    rounder = 1.5 * 2 ** FORMATS[F64].mantissa_bits + quarters  # leaves an integer in the low bits
    shifted, rest = b.multiply_add(x, 2 / math.pi, rounder), x
    for part in _HALF_PI_PARTS:
        rest = b.multiply_add(b.sub(shifted, rounder), -part, rest)
    quadrant, square = b.convert("arith.bitcast", shifted, I64), b.mul(rest, rest)
    is_odd, is_negative = (b.compare("ne", b.apply("arith.andi", quadrant, n), 0) for n in (1, 2))
    sine = b.mul(rest, polynomial(b, square, _SIN_SERIES))
    size = b.select(is_odd, polynomial(b, square, _COS_SERIES), sine)
    return b.select(is_negative, b.mul(size, -1), size)


@odd
def atan(b: LoopBuilder, x: Value) -> Value:
    if element_of(x.type) == F64:
        return _atan_of_f64(b, x)
    is_steep = b.compare("ogt", x, 1)
    slope = b.select(is_steep, divide(b, 1, x), x)
    angle = b.mul(slope, polynomial(b, b.mul(slope, slope), _ATAN))
    return b.select(is_steep, b.sub(math.pi / 2, angle), angle)


def _atan_of_f64(b: LoopBuilder, x: Value) -> Value:
    """The angle from the nearest of 0, pi / 4 and pi / 2, where the series is short."""
    is_flat = b.compare("olt", x, math.sqrt(2) - 1)
    is_steep = b.compare("ogt", x, math.sqrt(2) + 1)

    def choose(flat: Number, middle: Number, steep: Number) -> Value:
        return b.select(is_flat, flat, b.select(is_steep, steep, b.lift(middle, x.type)))

    slope = divide(b, choose(x, b.sub(x, 1), -1), choose(1, b.add(x, 1), x))
    series = polynomial(b, b.mul(slope, slope), _ATAN_SERIES)
    return b.multiply_add(slope, series, choose(0, math.pi / 4, math.pi / 2))


def asin(b: LoopBuilder, x: Value) -> Value:
    return atan(b, divide(b, x, b.apply("math.sqrt", b.mul(b.sub(1, x), b.add(1, x)))))


def acos(b: LoopBuilder, x: Value) -> Value:
    root = b.apply("math.sqrt", divide(b, b.sub(1, x), b.add(1, x)))
    return b.select(b.compare("olt", x, -1), math.nan, b.mul(atan(b, root), 2))
