"""Arithmetic, comparisons, logic and bit operations."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable

from onnxkiln.diagnostics import ModelError
from onnxkiln.ir import DType
from onnxkiln.ops.registry import op
from onnxkiln.ops.support.arguments import require_choice, with_shape
from onnxkiln.prims import Tensor, apply, maximum, minimum, sqrt, where
from onnxkiln.symbolic import equal, size_max

Binary = Callable[[Tensor, Tensor], Tensor]


def _define_unary(name: str) -> None:
    op(name)(lambda x: apply(name.lower(), x))


for _name in (
    *("Abs", "Neg", "Sqrt", "Exp", "Expm1", "Log", "Log1p", "Floor", "Ceil", "Round"),
    *("Sin", "Cos", "Tan", "Asin", "Acos", "Atan"),
    *("Sinh", "Cosh", "Tanh", "Asinh", "Acosh", "Atanh"),
):
    _define_unary(_name)


@op("Erf")
def error_function(x: Tensor) -> Tensor:
    return apply("erf", as_float(x))


def as_float(x: Tensor) -> Tensor:
    return x if x.dtype.is_float else x.cast(DType.f64)


@op("Reciprocal")
def reciprocal(x: Tensor) -> Tensor:
    return 1 / x


@op("Sign")
def sign(x: Tensor) -> Tensor:
    if x.dtype.kind == "unsigned":
        return minimum(x, 1)
    return where(x > 0, 1, where(x < 0, -1, x))


@op("Not")
@op("BitwiseNot")
def invert(x: Tensor) -> Tensor:
    return ~x


@op("IsNaN")
def is_nan(x: Tensor) -> Tensor:
    return x.ne(x)


@op("IsInf")
def is_inf(x: Tensor, *, detect_negative: int, detect_positive: int) -> Tensor:
    if detect_negative and detect_positive:
        return abs(x).eq(math.inf)
    if detect_negative or detect_positive:
        return x.eq(math.inf if detect_positive else -math.inf)
    return x.graph.full(x.shape, False, DType.bool)


def _require_divisor(b: Tensor) -> None:
    if b.dtype.is_integer:
        b.graph.require(b.ne(0), "integer division by zero", code="invalid-value")


def divide(a: Tensor, b: Tensor) -> Tensor:
    _require_divisor(b)
    return a / b


@op("Mod")
def mod(a: Tensor, b: Tensor, *, fmod: int) -> Tensor:
    require_choice("fmod", fmod, (0, 1))
    _require_divisor(b)
    rest = apply("rem", a, b)
    if fmod or a.dtype.kind == "unsigned":
        return rest
    zero = where(b < 0, -0.0, 0.0, rest.dtype) if a.dtype.is_float else rest
    return where(rest.eq(0), zero, where((rest < 0) ^ (b < 0), rest + b, rest))


def power(x: Tensor, exponent: Tensor) -> Tensor:
    if x.dtype.is_integer and exponent.dtype.is_integer:
        return _integer_power(x, exponent.cast(DType.i64))
    base = as_float(x).widened()
    if exponent.size == 1 and exponent.uniform is not None:
        small = _small_power(base.with_rank(max(x.rank, exponent.rank)), float(exponent.uniform))
        if small is not None:
            return small
    return apply("pow", base, exponent.cast(base.dtype))


def _small_power(x: Tensor, exponent: float) -> Tensor | None:
    if exponent == -1:
        return 1 / x
    if exponent in (0.5, -0.5):
        root = abs(sqrt(where(x.eq(-math.inf), math.inf, x)))  # unlike sqrt at -inf and -0
        return root if exponent > 0 else 1 / root
    if exponent in (1, 2, 3, 4):
        return functools.reduce(operator.mul, [x] * int(exponent))
    return None


def _integer_power(x: Tensor, exponent: Tensor) -> Tensor:
    """Exact, by squaring. Past 63 only 0, 1 and -1 do not overflow, and only parity counts."""
    bits = where((exponent < 0) | (exponent > 63), (exponent & 1) + 2, exponent)
    result, square = x.graph.full(x.shape, 1, x.dtype), x
    for bit in range(6):
        result = where((bits & (1 << bit)).ne(0), result * square, result)
        square = square * square
    return where((exponent < 0) & abs(x).ne(1), 0, result)


def _define_binary(name: str, function: Binary) -> None:
    @op(name)
    def along_axis(a: Tensor, b: Tensor, *, broadcast: int = 0, axis: int | None = None) -> Tensor:
        """Before opset 7 only `b` is broadcast, on request, lined up from `axis`."""
        if not broadcast:
            return function(a, with_shape("the second input", b, a.shape))
        if axis is not None and b.size != 1:
            if (trailing := a.rank - a.axis(axis) - b.rank) < 0:
                raise ModelError("shape-mismatch", f"{b} does not fit into {a} from axis {axis}")
            b = b.reshape(b.shape + (1,) * trailing)
        return function(a, stretchable_to(b, a))

    op(name, since=7)(lambda a, b: function(a, b))


def stretchable_to(x: Tensor, target: Tensor) -> Tensor:
    """One-way broadcasting: `x` may not enlarge `target`. Literal 1s are left as they are."""
    x = x.with_rank(max(x.rank, target.rank))
    if x.rank > target.rank:
        return x.broadcast_to(target.shape)
    pairs = list(zip(x.shape, target.shape, strict=True))
    for axis, (have, want) in enumerate(pairs):
        fits, culprits = size_max(equal(have, want), equal(have, 1)), [(x, axis), (target, axis)]
        x.graph.require(fits, "size {} cannot be broadcast to {}", have, want, culprits=culprits)
    return x.broadcast_to(1 if have == 1 else want for have, want in pairs)


_BINARY: dict[str, Binary] = {
    "Add": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "Div": divide,
    "Pow": power,
    "And": operator.and_,
    "Or": operator.or_,
    "Xor": operator.xor,
    "BitwiseAnd": operator.and_,
    "BitwiseOr": operator.or_,
    "BitwiseXor": operator.xor,
    "Equal": Tensor.eq,
    "Less": operator.lt,
    "LessOrEqual": operator.le,
    "Greater": operator.gt,
    "GreaterOrEqual": operator.ge,
}
for _name, _function in _BINARY.items():
    _define_binary(_name, _function)


@op("BitShift")
def bit_shift(x: Tensor, amount: Tensor, *, direction: str) -> Tensor:
    require_choice("direction", direction, ("LEFT", "RIGHT"))
    return x << amount if direction == "LEFT" else x >> amount


@op("Where")
def select(condition: Tensor, x: Tensor, y: Tensor) -> Tensor:
    return where(condition, x, y)


@op("Sum")
def sum_of(*inputs: Tensor) -> Tensor:
    return functools.reduce(operator.add, inputs)


@op("Mean")
def mean_of(*inputs: Tensor) -> Tensor:
    return sum_of(*inputs) / len(inputs)


@op("Max")
def greatest_of(*inputs: Tensor) -> Tensor:
    return functools.reduce(maximum, inputs)


@op("Min")
def least_of(*inputs: Tensor) -> Tensor:
    return functools.reduce(minimum, inputs)
