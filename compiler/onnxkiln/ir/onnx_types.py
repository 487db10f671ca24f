"""The types and conventions of the two ONNX stages, `imported` and `inferred`.

Ops
    An operator is `onnx.<op_type>`, with its attributes as attrs: ints, floats, strs, arrays, types
    and tuples of these. In a function, `{"ref": name}` stands for the caller's attribute.
    A weight is an `onnx.Constant`, an omitted input the result of `onnx.NoValue`, and an omitted
    output has the type `NONE`. Subgraphs are regions that end in `onnx.Yield`.
    `kiln.invalid` (`code`, `message`, `help`) keeps a fault found while reading, for inference to
    report together with all others.

Attrs of ours on an operator, each optional
    `onnx.domain`, `onnx.overload`
    `onnx.opset`    overrides the function's or module's `kiln.opsets`
    `onnx.regions`  the attribute name of each region; by default `then_branch, else_branch`, `body`
    `onnx.hints`    a type for each result, from `value_info`

Result types are claims, which inference checks. Hints may be stale, and inference overrules them.

Attrs of a function
    `input_names`, `output_names`; and for the definition of an operator `onnx.name`, `onnx.domain`,
    `onnx.overload`, `onnx.attributes` (names), `onnx.defaults` (a dict) and `kiln.opsets`.
"""

from __future__ import annotations

from onnxkiln.basics.records import record
from onnxkiln.ir.types import DType, TensorType, Type
from onnxkiln.symbolic import symbol

# The `?` of a declared type. Unlike other symbols, two of these need not be equal.
ANY_SIZE = symbol("?")

ONNX_STAGES = ("imported", "inferred")


@record(slots=True)
class UnrankedType(Type):
    """A tensor of unknown rank."""

    dtype: DType

    def __str__(self) -> str:
        return f"{self.dtype}[*]"


@record(slots=True)
class SequenceType(Type):
    element: Type

    def __str__(self) -> str:
        return f"sequence<{self.element}>"


@record(slots=True)
class OptionalType(Type):
    element: Type

    def __str__(self) -> str:
        return f"optional<{self.element}>"


@record(slots=True)
class MarkerType(Type):
    """One of the three below."""

    name: str

    def __str__(self) -> str:
        return self.name


NONE = MarkerType("none")  # an omitted input or output
UNKNOWN = MarkerType("unknown")  # nothing is declared or inferred
POISON = MarkerType("poison")  # the result of a fault, which silences its users


@record(slots=True)
class Elided:
    """Stands, as an attribute, for an array that a dump left out."""

    type: TensorType


def conflict(a: Type, b: Type) -> str | None:
    """The code of the diagnostic, if no value can have both types."""
    if a == b or a in (UNKNOWN, POISON) or b in (UNKNOWN, POISON):
        return None
    for container in (SequenceType, OptionalType):
        if isinstance(a, container) and isinstance(b, container):
            return conflict(a.element, b.element)
    tensors = (TensorType, UnrankedType)
    if not (isinstance(a, tensors) and isinstance(b, tensors)) or a.dtype is not b.dtype:
        return "type-mismatch"
    if isinstance(a, UnrankedType) or isinstance(b, UnrankedType):
        return None
    sizes = zip(a.shape, b.shape, strict=False)
    differ = any(isinstance(m, int) and isinstance(n, int) and m != n for m, n in sizes)
    return "shape-mismatch" if differ or len(a.shape) != len(b.shape) else None
