"""Follows a size back from a failing node to the inputs, weights and nodes that it comes from.

Within one node it follows the primitives that the node was made of, so no operator needs a rule.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from operator import mul
from typing import TypeAlias

import numpy as np

from onnxkiln.diagnostics import Location, ModelError, Note
from onnxkiln.frontend.values import Known
from onnxkiln.ir import Shape, TensorType, Value
from onnxkiln.prims import Tensor, kiln
from onnxkiln.prims.folding import constant_of, sizes_of

Axis: TypeAlias = tuple[Tensor, int]

_MAX_NOTES, _MAX_SOURCES = 6, 3
_MAX_STEPS_IN_NODE = 200
_MAX_NODES_RESHAPED = 8
_SAMPLE = 256  # elements enough to tell a reshaped constant from a transposed one


@dataclass(frozen=True, slots=True)
class _Origin:
    loc: Location  # without an `op_type` for an input of the model
    operands: Sequence[Known]


class SizeOrigins:
    def __init__(self) -> None:
        self._origins: dict[Tensor, _Origin] = {}
        # For each failing node: its operands, and the axes of inputs that its conflict reaches.
        self.operands: dict[Location, Sequence[Known]] = {}
        self.suspects: dict[Location, list[tuple[str, int]]] = {}

    def record(self, value: Known, loc: Location, operands: Sequence[Known] = ()) -> Known:
        """Nodes may share a primitive, so each result gets a `Tensor` of its own."""
        if isinstance(value, Tensor):
            value = Tensor(value.graph, value.value)
            self._origins[value] = _Origin(loc, operands)
        return value

    def enter(self, value: Known, loc: Location, operand: Known) -> Known:
        """An argument of a subgraph, which has the sizes of the operand that it is fed from."""
        return self.record(value, loc, [operand]) if isinstance(operand, Tensor) else value

    def explain(self, error: ModelError, loc: Location, operands: Sequence[Known]) -> list[Note]:
        self.operands[loc], self.suspects[loc] = operands, []
        starts = [each for culprit in error.culprits for each in _in_operands(*culprit, operands)]
        if len(starts) > 2:
            starts = [(tensor, axis) for tensor, axis in starts if tensor.shape[axis] != 1]
        starts = [start for start in dict.fromkeys(starts) if start[0] in self._origins]
        notes = [self._trace(start, self.suspects[loc]) for start in starts[:_MAX_NOTES]]
        if error.code in ("shape-mismatch", "invalid-value"):
            notes += filter(None, map(self._list_source, operands[1:_MAX_NOTES]))
        return notes

    def _list_source(self, operand: Known) -> Note | None:
        """Where a known list of sizes, such as the shape of a Reshape, was made."""
        if not isinstance(operand, Tensor) or operand not in self._origins:
            return None
        elements = sizes_of(operand.value) if operand.dtype.is_integer else None
        if elements is None or elements.size > 8:
            return None
        loc = self._origins[operand].loc
        return Note(f"{elements.tolist()} comes from {loc.op_type} '{loc.node}'", loc)

    def _earlier(self, tensor: Tensor, axis: int) -> list[Axis]:
        found = _in_operands(tensor.value, axis, self._origins[tensor].operands)
        return [each for each in found if each[0] in self._origins]

    def _before_reshaping(self, tensor: Tensor, axis: int) -> list[Axis]:
        """Where a Reshape restores a size that an earlier one merged away: that size."""
        front = [(tensor, axis)]
        for _ in range(_MAX_NODES_RESHAPED):
            front = list(dict.fromkeys(each for step in front for each in self._earlier(*step)))
            if same := [(t, a) for t, a in front if t.shape[a] == tensor.shape[axis]]:
                return [min(same, key=lambda each: abs(each[1] - axis))]
        return []

    def _trace(self, start: Axis, suspects: list[tuple[str, int]]) -> Note:
        size = start[0].shape[start[1]]
        maker: Location | None = None  # the last node that changed the size
        sources: list[Axis] = []
        trail: dict[Location, None] = {}
        pending, seen = deque([start]), {start}
        while pending:
            tensor, axis = pending.popleft()
            origin = self._origins[tensor]
            trail[origin.loc] = None
            if origin.loc.op_type in (None, "Constant"):
                sources.append((tensor, axis))
                continue
            earlier = self._earlier(tensor, axis)
            if origin.loc.op_type == "Reshape":
                earlier = self._before_reshaping(tensor, axis) or earlier
            if maker is None and [t.shape[a] for t, a in earlier] != [size]:
                maker = origin.loc
            pending.extend(each for each in earlier if each not in seen)
            seen.update(earlier)
        described = []
        sources.sort(key=lambda each: self._origins[each[0]].loc.op_type is not None)
        for tensor, axis in sources:
            loc = self._origins[tensor].loc
            what = "weight" if loc.op_type else "input"
            suspects += [] if loc.op_type else [(loc.node or "", axis)]
            value = f" ({tensor.shape[axis]})" if maker else ""
            described.append(f"dimension {axis} of {what} '{loc.node}'{value}")
        source = " and ".join(described[:_MAX_SOURCES])
        if maker is None:
            return Note(f"{size} is {source}", self._origins[sources[0][0]].loc, tuple(trail))
        message = f"{size} comes from {maker.op_type} '{maker.node}'"
        return Note(f"{message}, from {source}" if source else message, maker, tuple(trail))


def _in_operands(value: Value, axis: int, operands: Sequence[Known]) -> list[Axis]:
    """The axes of a node's operands that an axis of one of its primitives depends on."""
    tensors = {each.value: each for each in reversed(operands) if isinstance(each, Tensor)}
    # A reshape of a reshape skips the operand and reads what that was made from.
    reshaped = {t.operand(0).value: t for t in tensors.values() if t.made_by(kiln.RESHAPE)}
    axis %= len(_shape(value)) or 1
    if axis >= len(_shape(value)):
        return []
    found, pending, is_lost = [], [(value, axis)], False
    for _ in range(_MAX_STEPS_IN_NODE):
        if not pending:
            break
        step = pending.pop(0)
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
        return found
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
            return [(each, axis) for each in alike[:1]]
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
