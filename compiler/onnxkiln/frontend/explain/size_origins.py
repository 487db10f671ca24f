"""Follows a size back from a failing node to the inputs, weights and nodes that it comes from.

Within one node it follows the primitives that the node was made of, so no operator needs a rule.
"""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from operator import mul
from typing import TypeAlias

import numpy as np

from onnxkiln.diagnostics import Location, ModelError, Note
from onnxkiln.frontend.explain.origins import Explanation, Origin, Origins, Suspect
from onnxkiln.frontend.explain.value_origins import short_list, trace_types, trace_values
from onnxkiln.frontend.values import Known
from onnxkiln.ir import Shape, TensorType, Value
from onnxkiln.prims import Tensor, kiln
from onnxkiln.prims.constants import constant_of
from onnxkiln.symbolic import Size

Axis: TypeAlias = tuple[Tensor, int]

_MAX_NOTES, _MAX_SOURCES, _MAX_SHAPERS = 6, 3, 4
# Their attributes decide a size even where it stays as it was.
_SHAPERS = re.compile(r"Conv|Pool|Transpose")
# Their operands after the first are sizes, bounds or scales.
_TAKE_SIZES = ("Reshape", "Expand", "Slice", "Pad", "Resize", "Upsample", "Tile", "Split", "TopK")
_MAX_STEPS_IN_NODE = 200
_MAX_NODES_RESHAPED = 8
_SAMPLE = 256  # elements enough to tell a reshaped constant from a transposed one


@dataclass
class _Path:
    """Where one size comes from."""

    steps: dict[Axis, None] = field(default_factory=dict)  # nearest first
    makers: list[Axis] = field(default_factory=list)  # the steps at which it changed
    sources: list[Axis] = field(default_factory=list)
    is_confirmed: bool = False  # two operands of some node agreed on it, so neither is wrong alone


class SizeOrigins:
    def __init__(self) -> None:
        self._origins: Origins = {}
        # For each failing node: its operands, and the axes of inputs that its conflict reaches.
        self.operands: dict[Location, Sequence[Known]] = {}
        self.suspects: dict[Location, list[tuple[str, int]]] = {}

    def record(
        self,
        value: Known,
        loc: Location,
        operands: Sequence[Known] = (),
        conflict: Sequence[Axis] | None = None,
    ) -> Known:
        """Nodes may share a primitive, so each result gets a `Tensor` of its own."""
        if isinstance(value, Tensor):
            value = Tensor(value.graph, value.value)
            self._origins[value] = Origin(loc, operands, conflict)
        return value

    def enter(self, value: Known, loc: Location, operand: Known) -> Known:
        """An argument of a subgraph, which has the sizes of the operand that it is fed from."""
        return self.record(value, loc, [operand]) if isinstance(operand, Tensor) else value

    def explain(self, error: ModelError, loc: Location, operands: Sequence[Known]) -> Explanation:
        self.operands[loc], self.suspects[loc] = operands, []
        found = Explanation(axes=conflicting_axes(error, operands))
        if error.code == "type-mismatch":
            trace_types(self._origins, operands, found)
        starts = [start for start in found.axes if start[0] in self._origins][:_MAX_NOTES]
        paths = list(map(self._follow, starts))
        for path in paths:
            others = {step for each in paths if each is not path for step in each.steps}
            self._describe(path, others, found, self.suspects[loc])
        if error.code in ("shape-mismatch", "invalid-value", "invalid-axis"):
            for operand in operands[1:_MAX_NOTES]:
                self._describe_list(operand, loc, found)
        found.notes = list({note.message: note for note in found.notes}.values())
        return found

    def _describe_list(self, operand: Known, user: Location, found: Explanation) -> None:
        """Where a known list of sizes, such as the shape of a Reshape, was made."""
        if not isinstance(operand, Tensor) or operand not in self._origins:
            return
        if not operand.dtype.is_integer or not (elements := short_list(operand)):
            return
        found.conflict.update(elements)
        if not (origin := self._origins[operand]).is_source:
            found.notes.append(Note(f"{elements} comes from {origin.title}", origin.loc))
        for start in trace_values(self._origins, operand, range(len(elements)), found):
            if start[0] in self._origins and isinstance(start[0].shape[start[1]], int):
                self._describe(self._follow(start), set(), found, self.suspects[user])

    def _earlier(self, tensor: Tensor, axis: int) -> list[Axis]:
        origin = self._origins[tensor]
        if origin.conflict is None:
            found = _in_operands(tensor.value, axis, origin.operands)
        else:  # a faulty node has no primitives to follow
            tensors = (x for x in origin.operands if isinstance(x, Tensor))
            axes = (
                (x, a) for x in tensors for a, n in enumerate(x.shape) if n == tensor.shape[axis]
            )
            found = [each for each in axes if each not in origin.conflict]
        return [each for each in found if each[0] in self._origins]

    def _before_reshaping(self, tensor: Tensor, axis: int) -> list[Axis]:
        """Where a Reshape restores a size that an earlier one merged away: that size."""
        front = [(tensor, axis)]
        for _ in range(_MAX_NODES_RESHAPED):
            front = list(dict.fromkeys(each for step in front for each in self._earlier(*step)))
            if same := [(t, a) for t, a in front if t.shape[a] == tensor.shape[axis]]:
                return [min(same, key=lambda each: abs(each[1] - axis))]
        return []

    def _follow(self, start: Axis) -> _Path:
        path, pending, seen = _Path(), deque([start]), {start}
        while pending:
            tensor, axis = step = pending.popleft()
            path.steps[step] = None
            if (origin := self._origins[tensor]).is_source:
                path.sources.append(step)
                continue
            earlier = self._earlier(tensor, axis)
            if origin.loc.op_type == "Reshape":
                earlier = self._before_reshaping(tensor, axis) or earlier
            if {t.shape[a] for t, a in earlier} != {tensor.shape[axis]}:
                path.makers.append(step)
            elif len(earlier) > 1:
                # A layer's weight and bias change together, so they do not vouch for each other.
                path.is_confirmed |= not path.makers and any(t.const is None for t, _ in earlier)
                # The data, or else the weight, says more than a bias that was made to suit it.
                earlier = [min(earlier, key=lambda each: (each[0].is_constant, -each[0].rank))]
            pending.extend(each for each in earlier if each not in seen)
            seen.update(earlier)
        path.sources.sort(key=lambda each: self._origins[each[0]].loc.op_type is not None)
        return path

    def _describe(
        self, path: _Path, shared: set[Axis], found: Explanation, inputs: list[tuple[str, int]]
    ) -> None:
        start = next(iter(path.steps))
        size = start[0].shape[start[1]]
        found.conflict.add(size)
        described = []
        for tensor, axis in path.sources:
            loc = self._origins[tensor].loc
            inputs += [] if loc.op_type else [(loc.node or "", axis)]
            value = f" ({tensor.shape[axis]})" if path.makers else ""
            what = "weight" if loc.op_type else "input"
            described.append(f"dimension {axis} of {what} '{loc.node}'{value}")
            if not path.is_confirmed:
                is_operand = bool(loc.op_type) and tensor is start[0]
                matrix = tensor.shape if loc.op_type and tensor.rank == 2 else None
                found.suspects.append(Suspect(loc, axis, is_operand, matrix))
        source = " and ".join(described[:_MAX_SOURCES])
        trail = tuple(dict.fromkeys(self._origins[tensor].loc for tensor, _ in path.steps))
        named = self._origins[(path.makers or path.sources)[0][0]]
        message = f"{size} is {source}"
        if path.makers:
            message = f"{size} comes from {named.title}" + (f", from {source}" if source else "")
            found.suspects += [] if path.is_confirmed else [Suspect(named.loc, path.makers[0][1])]
        makers = {self._origins[tensor].loc for tensor, _ in path.makers}
        changed_at = tuple(position for position, loc in enumerate(trail) if loc in makers)
        found.notes.append(Note(message, named.loc, trail, changed_at))
        if not (path.makers or isinstance(size, int)):
            return  # a named size that arrives whole was shaped by nothing
        own = [step for step in path.steps if step not in shared]
        if {self._origins[tensor].loc.op_type for tensor, _ in own} & {"Reshape", "Transpose"}:
            found.rearranged.append(start[0])
        self._describe_shapers(size, [s for s in own if self._shapes(s, path)], named, found)

    def _shapes(self, step: Axis, path: _Path) -> bool:
        """Whether the node's attributes or constants had a say in this size."""
        op_type = self._origins[step[0]].loc.op_type or ""
        is_moved = op_type == "Transpose" or step[1] > 1
        return (
            step in path.makers
            or op_type in _TAKE_SIZES
            or (is_moved and bool(_SHAPERS.search(op_type)))
        )

    def _describe_shapers(
        self, size: Size, steps: list[Axis], named: Origin, found: Explanation
    ) -> None:
        origins = list({id(each): each for each in (self._origins[t] for t, _ in steps)}.values())
        found.shapers.add(named.loc)
        if others := [each for each in origins[:_MAX_SHAPERS] if each.loc not in found.shapers]:
            found.shapers.update(each.loc for each in others)
            listed = ", ".join(each.title for each in others)
            found.notes.append(Note(f"on its way, {size} is shaped by {listed}"))
        takers = [step for step in steps if self._origins[step[0]].loc.op_type in _TAKE_SIZES]
        for tensor, axis in takers[: _MAX_SHAPERS // 2]:
            origin = self._origins[tensor]
            for operand in origin.operands[1:]:
                if isinstance(operand, Tensor) and (elements := short_list(operand)):
                    # A -1 is whatever the other sizes leave.
                    is_own = len(elements) == tensor.rank and elements[axis] != -1
                    positions = [axis] if is_own else range(len(elements))
                    trace_values(self._origins, operand, positions, found, f" in {origin.title}")


def conflicting_axes(error: ModelError, operands: Sequence[Known]) -> list[Axis]:
    axes = [each for culprit in error.culprits for each in _in_operands(*culprit, operands)]
    if len(axes) > 2:
        axes = [(tensor, axis) for tensor, axis in axes if tensor.shape[axis] != 1]
    return list(dict.fromkeys(axes))


def _in_operands(value: Value, axis: int, operands: Sequence[Known]) -> list[Axis]:
    """The axes of a node's operands that an axis of one of its primitives depends on."""
    tensors = {each.value: each for each in reversed(operands) if isinstance(each, Tensor)}
    # A reshape of a reshape skips the operand and reads what that was made from.
    reshaped = {t.operand(0).value: t for t in tensors.values() if t.made_by(kiln.RESHAPE)}
    axis %= len(_shape(value)) or 1
    if axis >= len(_shape(value)):
        return []
    found, pending, is_lost = [], [(value, axis)], False
    seen: set[tuple[Value, int]] = set()
    for _ in range(_MAX_STEPS_IN_NODE):
        if not pending:
            break
        if (step := pending.pop(0)) in seen:
            continue
        seen.add(step)
        if step[0] in tensors:
            found.append((tensors[step[0]], step[1]))
        elif tensor := reshaped.get(step[0]):
            found += [(tensor, a) for a in _through_reshape(tensor.shape, _shape(step[0]), step[1])]
        elif weights := _in_weights(*step, operands):
            found += weights
        else:
            pending += _in_primitive(*step)
            is_lost |= step[0].op is None or step[0].op.name == kiln.CONSTANT
    first = operands[0] if operands else None
    if found or not is_lost or not isinstance(first, Tensor):
        return list(dict.fromkeys(found))
    # The node was folded, or `value` is an argument of its subgraph.
    size = _shape(value)[axis]
    if first.shape == _shape(value):
        return [(first, axis)]
    if first.shape.count(size) == 1:
        return [(first, first.shape.index(size))]
    return [(first, each) for each in _through_reshape(first.shape, _shape(value), axis)]


def _in_weights(value: Value, axis: int, operands: Sequence[Known]) -> list[Axis]:
    """For a constant that was folded from a transposed or reshaped operand: that one's axis."""
    if (folded := constant_of(value)) is None:
        return []
    size = folded.shape[axis]
    for x in operands:
        if isinstance(x, Tensor) and x.const is not None and x.const.size == folded.size:
            in_order = np.array_equal(x.const.flat[:_SAMPLE], folded.flat[:_SAMPLE])
            is_permuted = sorted(x.const.shape) == sorted(folded.shape)
            if is_permuted and not (in_order and x.shape == folded.shape):
                axes = [each for each in range(x.rank) if x.shape[each] == size]
                return [(x, min(axes, key=lambda each: each == axis))]
            if in_order:
                return [(x, each) for each in _through_reshape(x.shape, folded.shape, axis)]
    return []


def _in_primitive(value: Value, axis: int) -> list[tuple[Value, int]]:
    op, shape = value.op, _shape(value)
    if op is None or not op.operands or op.regions:
        return []
    x, last = op.operands[0], op.operands[-1]
    match op.name:
        case kiln.RESHAPE:
            return [(x, each) for each in _through_reshape(_shape(x), shape, axis)]
        case kiln.TRANSPOSE:
            return [(x, op.attrs["perm"][axis])]
        case kiln.CONCAT if axis == op.attrs["axis"]:
            return [(each, axis) for each in op.operands]
        case kiln.MATMUL if axis >= len(shape) - 2:
            return [(last if axis == len(shape) - 1 else x, axis)]
        case kiln.CONV:
            return [(last, 0) if axis == 1 else (x, axis)]
        case kiln.MAP | kiln.BROADCAST | kiln.MATMUL:
            alike = [v for v in op.operands if _shape(v)[axis : axis + 1] == (shape[axis],)]
            return [(each, axis) for each in (alike[:1] if shape[axis] == 1 else alike)]
        case kiln.GATHER if axis >= op.attrs["axis"]:
            rank = max(len(_shape(index)) for index in op.operands[1:])
            if (inner := axis - op.attrs["axis"]) >= rank:
                return [(x, axis - len(shape) + len(_shape(x)))]
            alike = [v for v in op.operands[1:] if _shape(v)[inner : inner + 1] == (shape[axis],)]
            # Computed indices resample the axis; given ones bring their own length.
            is_computed = len(shape) == len(_shape(x)) and last.op is not None
            return [(x, axis)] if is_computed else [(each, inner) for each in alike[:1]]
    return [(x, axis)] if axis < len(_shape(x)) else []


def _through_reshape(source: Shape, target: Shape, axis: int) -> list[int]:
    """The axes of `source` in the smallest group that `axis` of `target` is made from."""
    before, after = (list(accumulate(shape, mul, initial=1)) for shape in (source, target))
    if before[-1] != after[-1] or target[axis] == 1:
        return []
    start = max(i for i, count in enumerate(before) if count in after[: axis + 1])
    stop = min(i for i, count in enumerate(before) if count in after[axis + 1 :])
    return [each for each in range(start, stop) if source[each] != 1]


def _shape(value: Value) -> Shape:
    assert isinstance(value.type, TensorType)
    return value.type.shape
