"""The scalar functions that `kiln.map` applies, with their meaning in NumPy and on sizes."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from functools import partial

import numpy as np

from onnxkiln import symbolic
from onnxkiln.basics.records import record
from onnxkiln.ir import Array, DType
from onnxkiln.symbolic import Size

FLOATS = frozenset({"float"})
INTEGERS = frozenset({"signed", "unsigned"})
NUMBERS = FLOATS | INTEGERS
BITS = INTEGERS | {"bool"}
ORDERED = NUMBERS | {"bool"}
ANY = ORDERED | {"string"}


@record
class ScalarFunction:
    arity: int
    kinds: frozenset[str]
    evaluate: Callable[..., Array]
    on_sizes: Callable[..., Size | None] | None = None
    compares: bool = False


def _divide(a: Array, b: Array) -> Array:
    """Integers round toward zero, and x / 0 is 0."""
    if a.dtype.kind == "f":
        return np.asarray(a / b)
    return np.asarray((a - np.fmod(a, b)) // b)


def _power(a: Array, b: Array) -> Array:
    """`np.power` takes a square root for 0.5, which differs at -inf and -0."""
    return np.asarray(np.float_power(a, b), a.dtype)


def _erf(x: Array) -> Array:
    return np.fromiter(map(math.erf, x.flat), x.dtype, x.size).reshape(x.shape)


def _sign_of(size: Size) -> Size:
    return 1 - 2 * symbolic.less(size, 0)


def _divide_sizes(a: Size, b: Size) -> Size:
    if b != 0 and (quotient := symbolic.exact_quotient(a, b)) is not None:
        return quotient
    if isinstance(b, int) and b > 0 and all(map(math.isfinite, symbolic.bounds(a))):
        return symbolic.size_max(a, 0) // b - symbolic.size_max(-a, 0) // b
    return _sign_of(a) * _sign_of(b) * symbolic.floor_div(a * _sign_of(a), b * _sign_of(b))


def _remainder_of_sizes(a: Size, b: Size) -> Size | None:
    return a - _divide_sizes(a, b) * b if isinstance(b, int) and b != 0 else None


def _on_conditions(function: Callable[[Size, Size], Size]) -> Callable[..., Size | None]:
    def apply(a: Size, b: Size) -> Size | None:
        ends = (*symbolic.bounds(a), *symbolic.bounds(b))
        return function(a, b) if all(end in (0, 1) for end in ends) else None

    return apply


def _in_wider_type(function: Callable[..., Array]) -> Callable[..., Array]:
    """NumPy picks its approximations by the CPU, so their last bits must be rounded away."""

    def evaluate(*xs: Array) -> Array:
        wider = np.float64 if xs[0].dtype == np.float32 else np.longdouble
        return np.asarray(function(*(x.astype(wider) for x in xs)), xs[0].dtype)

    return evaluate


_APPROXIMATED: dict[str, Callable[..., Array]] = {
    "exp": np.exp,
    "expm1": np.expm1,
    "log": np.log,
    "log1p": np.log1p,
    "sin": np.sin,
    "cos": np.cos,
    "tan": np.tan,
    "asin": np.arcsin,
    "acos": np.arccos,
    "atan": np.arctan,
    "sinh": np.sinh,
    "cosh": np.cosh,
    "tanh": np.tanh,
    "asinh": np.arcsinh,
    "acosh": np.arccosh,
    "atanh": np.arctanh,
}
_FLOAT_FUNCTIONS: dict[str, Callable[..., Array]] = {
    **{name: _in_wider_type(function) for name, function in _APPROXIMATED.items()},
    "erf": _erf,
    "sqrt": np.sqrt,
    "floor": np.floor,
    "ceil": np.ceil,
    "round": np.rint,  # ties go to even
}

# Integers wrap around. `min` and `max` pass NaN on. `rem` has the dividend's sign, and is 0 for an
# integer divisor of 0. A shift by a negative amount, or by the width or more, shifts all bits out.
# `select`, `cast`, `bitcast` and `byte_mul` have type rules of their own.
SCALAR_FUNCTIONS: dict[str, ScalarFunction] = {
    "add": ScalarFunction(2, NUMBERS, np.add, operator.add),
    "sub": ScalarFunction(2, NUMBERS, np.subtract, operator.sub),
    "mul": ScalarFunction(2, NUMBERS, np.multiply, operator.mul),
    "byte_mul": ScalarFunction(2, frozenset(), partial(np.multiply, dtype=np.int32)),
    "div": ScalarFunction(2, NUMBERS, _divide, _divide_sizes),
    "rem": ScalarFunction(2, NUMBERS, np.fmod, _remainder_of_sizes),
    "pow": ScalarFunction(2, FLOATS, _power),
    "min": ScalarFunction(2, ORDERED, np.minimum, symbolic.size_min),
    "max": ScalarFunction(2, ORDERED, np.maximum, symbolic.size_max),
    "neg": ScalarFunction(1, NUMBERS, np.negative, operator.neg),
    "abs": ScalarFunction(1, NUMBERS, np.abs, lambda a: a * _sign_of(a)),
    "and": ScalarFunction(2, BITS, np.bitwise_and, _on_conditions(operator.mul)),
    "or": ScalarFunction(2, BITS, np.bitwise_or, _on_conditions(symbolic.size_max)),
    "xor": ScalarFunction(
        2, BITS, np.bitwise_xor, _on_conditions(lambda a, b: 1 - symbolic.equal(a, b))
    ),
    "shl": ScalarFunction(2, INTEGERS, np.left_shift),
    "shr": ScalarFunction(2, INTEGERS, np.right_shift),
    "eq": ScalarFunction(2, ANY, np.equal, symbolic.equal, compares=True),
    "ne": ScalarFunction(2, ANY, np.not_equal, lambda a, b: 1 - symbolic.equal(a, b), True),
    "lt": ScalarFunction(2, NUMBERS, np.less, symbolic.less, compares=True),
    "le": ScalarFunction(2, NUMBERS, np.less_equal, symbolic.less_equal, compares=True),
    "select": ScalarFunction(3, ANY, np.where, symbolic.size_select),
    **{name: ScalarFunction(1, FLOATS, function) for name, function in _FLOAT_FUNCTIONS.items()},
}


def cast_array(x: Array, to: DType) -> Array:
    """Floats round to nearest even without saturating, and truncate on the way to an integer.

    An integer wraps around. A float outside the integer type's range gives an unspecified value.
    """
    source = DType.of(x)
    if source.is_narrow:
        x = x.astype(np.float32 if source.is_float else np.int8)
    if to.is_integer and to.bits < 32:
        x = x.astype(np.int64)
    elif to.is_narrow:
        x = x.astype(np.float32)
    return x.astype(to.numpy)


def cast_size(size: Size, to: DType) -> Size | None:
    if to is DType.bool:
        return 1 - symbolic.equal(size, 0)
    # The graph checks that it fits. A number that was read from data is left to wrap.
    is_checked = to is DType.i32 and all(math.isfinite(end) for end in symbolic.bounds(size))
    return size if to is DType.i64 or is_checked else None


def reduction_identity(fn: str, dtype: DType) -> bool | int | float:
    """What reducing no elements gives."""
    if fn in ("add", "mul"):
        return int(fn == "mul")
    if dtype is DType.bool:
        return fn == "min"
    if dtype.is_float:
        return math.inf if fn == "min" else -math.inf
    limits = np.iinfo(dtype.numpy)
    return int(limits.max if fn == "min" else limits.min)
