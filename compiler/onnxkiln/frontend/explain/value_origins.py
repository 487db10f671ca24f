"""Follows a number back through shape arithmetic, and an element type back to where it was set."""

from __future__ import annotations

from collections import Counter, deque
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from onnxkiln.diagnostics import Location, Note
from onnxkiln.frontend.explain.origins import Explanation, Origins, Suspect
from onnxkiln.frontend.values import Known
from onnxkiln.prims import Tensor
from onnxkiln.prims.folding import sizes_of

_LONGEST_LIST, _MAX_CONSTANTS, _MAX_STEPS = 10, 6, 200
# Their other operands say which elements to take, and hold none of them.
_SELECTIONS = ("Gather", "Slice", "Split", "Squeeze", "Unsqueeze", "Reshape", "Expand", "Tile")


def short_list(value: Known) -> list[Any] | None:
    """The elements of a tensor that may hold sizes, axes or scales, where they are known."""
    if not isinstance(value, Tensor) or not isinstance(value.size, int):
        return None
    if value.size > _LONGEST_LIST or not (value.dtype.is_integer or value.dtype.is_float):
        return None
    elements = sizes_of(value.value) if value.dtype.is_integer else value.const
    return None if elements is None else list(np.ravel(elements).tolist())


def trace_values(
    origins: Origins, tensor: Tensor, positions: Iterable[int], found: Explanation, use: str = ""
) -> list[tuple[Tensor, int]]:
    """Names the constants that hold these elements. Gives the axes that others were read from."""
    constants: dict[Tensor, list[Any]] = {}
    axes: list[tuple[Tensor, int]] = []
    pending = deque((tensor, position) for position in positions)
    seen = set(pending)
    while pending and len(seen) < _MAX_STEPS:
        step, position = pending.popleft()
        if step not in origins or not (elements := short_list(step)):
            continue
        origin, element = origins[step], elements[position]
        if origin.is_source:
            constants[step] = elements
        elif origin.loc.op_type == "Shape" and isinstance(x := origin.operands[0], Tensor):
            matches = [axis for axis, size in enumerate(x.shape) if size == element]
            axes += [(x, axis) for axis in ([position] if position in matches else matches[:1])]
        else:
            earlier = _earlier(origin.loc.op_type, origin.operands, position, elements)
            pending.extend(each for each in earlier if each not in seen)
            seen.update(earlier)
    for constant, elements in list(constants.items())[:_MAX_CONSTANTS]:
        origin = origins[constant]
        shown = elements[0] if len(elements) == 1 else elements
        found.notes.append(Note(f"{shown}{use} comes from {origin.title}", origin.loc))
        found.suspects.append(Suspect(origin.loc, "value", constant is tensor and not use))
    return axes


def _earlier(
    op_type: str | None, operands: Sequence[Known], position: int, elements: list[Any]
) -> list[tuple[Tensor, int]]:
    lists = [(x, own) for x in operands if isinstance(x, Tensor) and (own := short_list(x))]
    places = [(x, i) for x, own in lists for i in range(len(own))]
    if op_type == "Concat":
        return places[position : position + 1]
    if op_type in _SELECTIONS:
        return [
            (x, i)
            for x, own in lists
            if x is operands[0]
            for i in range(len(own))
            if own[i] == elements[position]
        ]
    return [(x, i) for x, i in places if i == position or x.size != len(elements)]


def trace_types(origins: Origins, operands: Sequence[Known], found: Explanation) -> None:
    """For each element type among the operands, the Cast, input or weight that set it."""
    by_type = {x.dtype: x for x in reversed(operands) if isinstance(x, Tensor) and x in origins}
    counts = Counter(x.dtype for x, origin in origins.items() if origin.is_source)
    floats = [dtype for dtype in by_type if dtype.is_float]
    found.usual_type = max(floats, key=counts.__getitem__, default=None)
    for dtype, start in reversed(by_type.items()):
        tensor, is_confirmed = start, False
        trail: list[Location] = []
        while True:
            origin = origins[tensor]
            trail.append(origin.loc)
            alike = [x for x in origin.operands if isinstance(x, Tensor) and x.dtype is dtype]
            alike = [x for x in alike if x in origins]
            if not alike or origin.loc.op_type == "Cast":
                break
            # A scalar is often made to suit its partner, and proves nothing.
            is_confirmed |= sum(x.rank > 0 for x in alike) > 1
            tensor = min(alike, key=lambda x: x.is_constant)
        title = f"weight '{origin.loc.node}'" if origin.loc.op_type == "Constant" else origin.title
        verb = "is the type of" if origin.is_source else "comes from"
        found.notes.append(Note(f"{dtype} {verb} {title}", origin.loc, tuple(trail)))
        found.conflict.add(dtype)
        if not is_confirmed:
            found.suspects.append(Suspect(origin.loc, "type"))
