"""A small matcher, in which rewrites state what they look for.

HALVED = mapped("div", named("x"), equal_to(2))
if found := match(HALVED, value):
    return found["x"]
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias

from onnxkiln.basics.records import record
from onnxkiln.ir import DType, Value
from onnxkiln.prims import kiln
from onnxkiln.prims.constants import is_constant, uniform_value
from onnxkiln.prims.queries import tensor_type

Match: TypeAlias = dict[str, Value]


@record
class Pattern:
    accepts: Callable[[Value, Match], bool]  # and adds what it names

    def where(self, test: Callable[[Value], object]) -> Pattern:
        return Pattern(lambda value, found: self.accepts(value, found) and bool(test(value)))

    def of_type(self, *dtypes: DType) -> Pattern:
        return self.where(lambda value: tensor_type(value).dtype in dtypes)

    def named(self, name: str) -> Pattern:
        """A name that occurs twice stands for one value."""

        def accepts(value: Value, found: Match) -> bool:
            return self.accepts(value, found) and found.setdefault(name, value) is value

        return Pattern(accepts)

    def __or__(self, other: Pattern) -> Pattern:
        def accepts(value: Value, found: Match) -> bool:
            if self.accepts(value, trial := dict(found)):
                found |= trial
                return True
            return other.accepts(value, found)

        return Pattern(accepts)


ANY = Pattern(lambda value, found: True)
CONSTANT = ANY.where(is_constant)
SCALAR = ANY.where(lambda value: not tensor_type(value).shape)
CONSTANT_SCALAR = SCALAR.where(is_constant)
named = ANY.named


def made_by(name: str, *operands: Pattern, **attrs: Any) -> Pattern:
    """The result of an op whose first operands match, and which has at least these attributes."""

    def accepts(value: Value, found: Match) -> bool:
        op = value.op
        if op is None or op.name != name or len(op.operands) < len(operands):
            return False
        if any(op.attrs.get(key) != wanted for key, wanted in attrs.items()):
            return False
        return all(each.accepts(x, found) for each, x in zip(operands, op.operands, strict=False))

    return Pattern(accepts)


def mapped(fn: str, *operands: Pattern, **attrs: Any) -> Pattern:
    return made_by(kiln.MAP, *operands, fn=fn, **attrs)


def equal_to(number: float) -> Pattern:
    """A constant that is `number` everywhere."""
    return ANY.where(lambda value: uniform_value(value) == number)


def match(pattern: Pattern, value: Value) -> Match | None:
    found: Match = {}
    return found if pattern.accepts(value, found) else None


def matches(pattern: Pattern, value: Value) -> bool:
    return pattern.accepts(value, {})
