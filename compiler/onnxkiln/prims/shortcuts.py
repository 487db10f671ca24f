"""Exact local identities, applied whenever a primitive is built."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from onnxkiln.ir import Attrs, TensorType, Value
from onnxkiln.prims import kiln
from onnxkiln.prims.constants import uniform_value
from onnxkiln.prims.queries import tensor_type

Build: TypeAlias = Callable[[str, Sequence[Value], Attrs], Value]
_NEUTRAL = {"mul": 1, "div": 1, "sub": 0, "add": 0, "pow": 1}


def find_shortcut(
    build: Build, name: str, operands: Sequence[Value], attrs: Attrs, type: TensorType
) -> Value | None:
    """A simpler way to the same result, if there is one."""
    if not operands:
        return None
    x = operands[0]
    unchanged, inner = x.type == type, x.op if x.op and x.op.name == name else None
    match name:
        case kiln.RESHAPE | kiln.BROADCAST | kiln.PAD | kiln.REDUCE if unchanged:
            return x
        case kiln.RESHAPE if inner:
            return build(name, inner.operands, attrs)
        case kiln.PAD if inner and inner.operands[1] is operands[1]:
            sums = {
                side: tuple(map(operator.add, attrs[side], inner.attrs[side])) for side in attrs
            }
            return build(name, inner.operands, sums)
        case kiln.TRANSPOSE if attrs["perm"] == tuple(range(len(type.shape))):
            return x
        case kiln.TRANSPOSE if inner:
            perm = tuple(inner.attrs["perm"][axis] for axis in attrs["perm"])
            return build(name, inner.operands, {"perm": perm})
        case kiln.SLICE if unchanged and set(attrs["starts"]) <= {0}:
            return x if set(attrs["steps"]) <= {1} else None
        case kiln.CONCAT:
            kept = [v for v in operands if tensor_type(v).shape[attrs["axis"]] != 0] or [x]
            if len(kept) == 1:
                return kept[0]
            return build(name, kept, attrs) if len(kept) < len(operands) else None
        case kiln.MAP:
            result = _unchanged_operand(attrs["fn"], operands)
            return result if result is not None and result.type == type else None
    return None


def _unchanged_operand(fn: str, operands: Sequence[Value]) -> Value | None:
    if fn in ("cast", "bitcast"):
        return operands[0]
    if fn == "select" and (condition := uniform_value(operands[0])) is not None:
        return operands[1 if condition else 2]
    if fn in _NEUTRAL and _is_neutral(fn, operands[1]):
        return operands[0]
    return operands[1] if fn in ("add", "mul") and _is_neutral(fn, operands[0]) else None


def _is_neutral(fn: str, operand: Value) -> bool:
    """Among floats, only adding -0 and subtracting +0 leave both zeros as they are."""
    if (element := uniform_value(operand)) != _NEUTRAL[fn]:
        return False
    return not tensor_type(operand).dtype.is_float or np.signbit(element) == (fn == "add")
