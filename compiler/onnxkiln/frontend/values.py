"""What a value of the model stands for while its nodes are walked."""

from __future__ import annotations

from typing import TypeAlias

from onnxkiln.basics.records import record
from onnxkiln.ir import Type
from onnxkiln.ir.onnx_types import NONE, POISON, UNKNOWN, UnrankedType
from onnxkiln.ops.registry import Unranked
from onnxkiln.ops.support import sequence_values
from onnxkiln.ops.support.branching import Forked
from onnxkiln.prims import Tensor
from onnxkiln.prims.folding import sizes_of


@record
class Poison:
    """The result of a fault. `causes` are the positions of the errors that it goes back to."""

    causes: frozenset[int]


@record
class Skipped:
    """The result of a node that could not be inferred, where not even its element type is known."""


# None is an omitted input.
Known: TypeAlias = "sequence_values.Data | Forked | Unranked | Skipped | Poison | None"


def type_of(value: Known) -> Type:
    if value is None:
        return NONE
    if isinstance(value, Poison | Skipped):
        return POISON if isinstance(value, Poison) else UNKNOWN
    if isinstance(value, Unranked):
        return UnrankedType(value.dtype)
    if isinstance(value, Forked):
        return UnrankedType(value.then.dtype)
    return sequence_values.type_of(value)


def describe(value: Known) -> str:
    """Its type; and its elements, for a list of sizes or axes."""
    if isinstance(value, Poison | Skipped):
        return "unknown"
    elements = (
        sizes_of(value.value) if isinstance(value, Tensor) and value.dtype.is_integer else None
    )
    if elements is None or elements.size > 8:
        return str(type_of(value))
    return f"{value} = {elements.tolist()}"
