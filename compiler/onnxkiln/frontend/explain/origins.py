"""The node and the operands behind each tensor, and what an error is traced to."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

from onnxkiln.basics.records import record
from onnxkiln.diagnostics import Location, Note
from onnxkiln.frontend.values import Known
from onnxkiln.ir import DType, Shape
from onnxkiln.prims import Tensor


@record(slots=True)
class Origin:
    loc: Location  # without an `op_type` for an input of the model
    operands: Sequence[Known]
    conflict: Sequence[tuple[Tensor, int]] | None = None  # of a faulty node: the axes at odds

    @property
    def is_source(self) -> bool:
        return self.loc.op_type in (None, "Constant")

    @property
    def title(self) -> str:
        return f"{self.loc.op_type or 'input'} '{self.loc.node}'"


Origins: TypeAlias = dict[Tensor, Origin]


@record(slots=True)
class Suspect:
    """An input, constant or node that may hold the fault."""

    loc: Location
    part: int | str  # an axis, "type" or "value"
    is_operand: bool = False  # a constant that the failing node reads itself
    matrix: Shape | None = None  # its shape, for a weight of rank 2


@dataclass
class Explanation:
    notes: list[Note] = field(default_factory=list)
    suspects: list[Suspect] = field(default_factory=list)
    conflict: set[object] = field(default_factory=set)  # the sizes or types that disagree
    axes: list[tuple[Tensor, int]] = field(default_factory=list)  # of operands, in the conflict
    # Operands that a Reshape or Transpose has shaped: if one size is wrong, so may the others be.
    rearranged: list[Tensor] = field(default_factory=list)
    shapers: set[Location] = field(default_factory=set)  # the nodes that the notes have listed
    usual_type: DType | None = None  # of the float types in conflict, that of most weights

    def shares_cause_with(self, other: Explanation) -> bool:
        """Whether one change to a suspect of both would explain both errors."""
        is_alike = self.conflict == other.conflict
        matrices = [each.matrix for each in self.suspects if each.matrix]
        for ours in self.suspects:
            for theirs in (each for each in other.suspects if each.loc == ours.loc):
                if ours.part == theirs.part and (
                    is_alike or (ours.is_operand and theirs.is_operand)
                ):
                    return True
                # A transposed weight misfits on both sides, unless the next one has its shape.
                if is_alike and matrices.count(ours.matrix or ()) == 1:
                    return True
        return False
