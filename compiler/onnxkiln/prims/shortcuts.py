"""Exact local identities, applied whenever a primitive is built."""

from __future__ import annotations

import operator
from collections.abc import Sequence

from onnxkiln.ir import Attrs, TensorType
from onnxkiln.prims import kiln
from onnxkiln.prims.tensor import Tensor

_NEUTRAL = {"mul": 1, "div": 1, "sub": 0, "add": 0, "pow": 1}


def find_shortcut(
    name: str, operands: Sequence[Tensor], attrs: Attrs, type: TensorType
) -> Tensor | None:
    """A simpler way to the same result, if there is one."""
    if not operands:
        return None
    x = operands[0]
    unchanged = x.type == type
    match name:
        case kiln.RESHAPE | kiln.BROADCAST | kiln.PAD | kiln.REDUCE if unchanged:
            return x
        case kiln.RESHAPE if x.made_by(kiln.RESHAPE):
            return x.operand(0).reshape_unchecked(type.shape)
        case kiln.PAD if (inner := x.made_by(name)) and inner.operands[1] is operands[1].value:
            sides = (
                map(operator.add, attrs[side], inner.attrs[side]) for side in ("before", "after")
            )
            before, after = sides
            return x.operand(0).pad(before, after, operands[1])
        case kiln.TRANSPOSE:
            return _transpose(x, attrs["perm"], type)
        case kiln.SLICE if unchanged and set(attrs["starts"]) <= {0}:
            return x if set(attrs["steps"]) <= {1} else None
        case kiln.CONCAT:
            kept = [each for each in operands if each.shape[attrs["axis"]] != 0] or [x]
            if len(kept) == 1:
                return kept[0]
            return x.graph.emit(name, kept, **attrs) if len(kept) < len(operands) else None
        case kiln.MAP:
            return _map(attrs["fn"], operands, type)
    return None


def _transpose(x: Tensor, perm: tuple[int, ...], type: TensorType) -> Tensor | None:
    if perm == tuple(range(x.rank)):
        return x
    if inner := x.made_by(kiln.TRANSPOSE):
        return x.operand(0).transpose([inner.attrs["perm"][axis] for axis in perm])
    return None


def _map(fn: str, operands: Sequence[Tensor], type: TensorType) -> Tensor | None:
    result = None
    if fn in ("cast", "bitcast"):
        result = operands[0]
    elif fn == "select" and (condition := operands[0].uniform) is not None:
        result = operands[1 if condition else 2]
    elif fn in _NEUTRAL and not (fn == "add" and type.dtype.is_float):  # -0.0 + 0.0 is 0.0
        if operands[1].uniform == _NEUTRAL[fn]:
            result = operands[0]
        elif fn in ("add", "mul") and operands[0].uniform == _NEUTRAL[fn]:
            result = operands[1]
    return result if result is not None and result.type == type else None
