"""Recognises a dequantised value: a cast of codes, less zero points and times scales.

Operators and exporters spell it in many ways, and put views between its steps. A primitive for it
would miss those that are written as `Cast` and `Mul`.
"""

from __future__ import annotations

from enum import Enum, auto
from typing import NamedTuple

from onnxkiln.basics.records import record
from onnxkiln.ir import DType, Op, Value
from onnxkiln.prims import kiln
from onnxkiln.prims.index_maps import count_of
from onnxkiln.prims.patterns import ANY, equal_to, made_by, mapped, match, named
from onnxkiln.prims.queries import tensor_type

_MOST_STEPS = 32


class Kind(Enum):
    VIEW = auto()
    PAD = auto()  # with zeros
    ZERO_POINT = auto()
    SCALE = auto()


class Step(NamedTuple):
    kind: Kind
    op: Op
    parameter: Value | None  # the zero points or the scales


def _is_code(value: Value) -> bool:
    dtype = tensor_type(value).dtype
    return dtype.is_integer or dtype.is_narrow


_CAST = mapped("cast", named("codes").where(_is_code), to=DType.f32)
_DATA, _PARAMETER = named("data"), named("parameter")
_STEPS = (
    (Kind.SCALE, mapped("mul", _DATA, _PARAMETER)),
    (Kind.SCALE, mapped("mul", _PARAMETER, _DATA)),
    (Kind.ZERO_POINT, mapped("sub", _DATA, _PARAMETER)),
    (Kind.PAD, made_by(kiln.PAD, _DATA, equal_to(0))),
    (Kind.VIEW, ANY.where(lambda value: value.op and value.op.name in kiln.VIEWS)),
)


@record
class Dequantized:
    """The f32 that `steps`, in order, make of the cast of `codes`."""

    codes: Value
    steps: tuple[Step, ...]

    @staticmethod
    def of(value: Value) -> Dequantized | None:
        steps: list[Step] = []
        while value.op and tensor_type(value).dtype is DType.f32 and len(steps) < _MOST_STEPS:
            if found := match(_CAST, value):
                return Dequantized(found["codes"], tuple(reversed(steps)))
            if (last := _last_step(value.op)) is None:
                break
            step, value = last
            steps.append(step)
        return None

    @property
    def dtype(self) -> DType:
        return tensor_type(self.codes).dtype

    def count(self, kind: Kind) -> int:
        return sum(step.kind is kind for step in self.steps)

    @property
    def is_by_a_quantizer(self) -> bool:
        """As opposed to arithmetic on integers that the graph happens to do in floats."""
        return any("quantized" in step.op.attrs for step in self.steps)


def _last_step(op: Op) -> tuple[Step, Value] | None:
    """With the value that it applies to."""
    for kind, pattern in _STEPS:
        if (found := match(pattern, op.result)) is not None:
            data, parameter = found.get("data", op.operands[0]), found.get("parameter")
            if parameter is None or count_of(data) == count_of(op.result):
                return Step(kind, op, parameter), data
    return None
