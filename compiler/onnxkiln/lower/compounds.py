"""Runs of scalar functions that take fewer steps as one."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from onnxkiln.ir import DType, Value
from onnxkiln.loops.approximations.exponential import (
    exp_of_negative,
    one_plus_exp,
    sigmoid_of_negated,
)
from onnxkiln.loops.approximations.hyperbolic import gelu_of_f32
from onnxkiln.loops.builder import LoopBuilder
from onnxkiln.lower.rounding import Quantizer
from onnxkiln.prims import kiln
from onnxkiln.prims.constants import uniform_value
from onnxkiln.prims.patterns import (
    CONSTANT_SCALAR,
    Pattern,
    equal_to,
    made_by,
    mapped,
    match,
    named,
)


class Compound(NamedTuple):
    compute: Callable[..., Value]  # from a builder and an element of each operand
    operands: list[Value]


def _either_way(fn: str, left: Pattern, right: Pattern, **attrs: bool) -> Pattern:
    return mapped(fn, left, right, **attrs) | mapped(fn, right, left, **attrs)


_X, _HALF = named("x"), equal_to(0.5)
_LESS_ITS_GREATEST = mapped("sub", named("row"), made_by(kiln.REDUCE, named("row"), fn="max"))
_ONE_PLUS_EXP = mapped("add", equal_to(1), mapped("exp", _X))
_SIGMOID = mapped("div", equal_to(1), _ONE_PLUS_EXP).of_type(DType.f32)
_MULTIPLY_ADD = _either_way("add", mapped("mul", _X, named("y")), named("z"), contracts=True)
_ROOT_OF_HALF = CONSTANT_SCALAR.where(lambda value: 0.7 < (uniform_value(value) or 0) < 0.71)
_ERF = mapped("erf", _either_way("mul", _X, _ROOT_OF_HALF.named("scale")))
_ONE_PLUS_ERF = _either_way("add", _ERF, equal_to(1))
_GELU = (
    _either_way("mul", _either_way("mul", _X, _ONE_PLUS_ERF), _HALF)
    | _either_way("mul", _either_way("mul", _X, _HALF), _ONE_PLUS_ERF)
    | _either_way("mul", _either_way("mul", _ONE_PLUS_ERF, _HALF), _X)
).of_type(DType.f32)

# By the last function, with the names of the operands.
_COMPOUNDS: dict[str, list[tuple[Pattern, str, Callable[..., Value]]]] = {
    "exp": [(mapped("exp", _LESS_ITS_GREATEST.named("x")), "x", exp_of_negative)],
    "add": [(_ONE_PLUS_EXP, "x", one_plus_exp), (_MULTIPLY_ADD, "x y z", LoopBuilder.multiply_add)],
    "div": [(_SIGMOID, "x", sigmoid_of_negated)],
    "mul": [(_GELU, "x scale", gelu_of_f32)],
}


def compound_of(fn: str, value: Value) -> Compound | None:
    """That ends in the map which gives `value`."""
    if fn == "cast" and (quantizer := Quantizer.of(value)):
        return Compound(quantizer.codes, [quantizer.steps])
    for pattern, names, compute in _COMPOUNDS.get(fn, ()):
        if found := match(pattern, value):
            return Compound(compute, [found[name] for name in names.split()])
    return None
