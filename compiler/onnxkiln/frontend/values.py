"""What a value of the model stands for while its nodes are walked."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TypeAlias

from onnxkiln.ir import Type
from onnxkiln.ir.onnx_types import NONE, POISON, UNKNOWN, UnrankedType
from onnxkiln.ops import sequence_values
from onnxkiln.ops.registry import Unranked


@dataclass(frozen=True)
class Poison:
    """The result of a fault. `causes` are the positions of the errors that it goes back to."""

    causes: frozenset[int]


@dataclass(frozen=True)
class Skipped:
    """The result of a node that could not be inferred, where not even its element type is known."""


# None is an omitted input.
Known: TypeAlias = "sequence_values.Data | Unranked | Skipped | Poison | None"


def type_of(value: Known) -> Type:
    if value is None:
        return NONE
    if isinstance(value, Poison | Skipped):
        return POISON if isinstance(value, Poison) else UNKNOWN
    if isinstance(value, Unranked):
        return UnrankedType(value.dtype)
    return sequence_values.type_of(value)
