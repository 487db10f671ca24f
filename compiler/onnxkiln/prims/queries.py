"""Questions about ops and values, which the passes and the lowering both ask."""

from __future__ import annotations

from onnxkiln.ir import Op, Region, TensorType, Value
from onnxkiln.prims import kiln
from onnxkiln.symbolic import Dim, Symbol


def tensor_type(value: Value) -> TensorType:
    assert isinstance(value.type, TensorType)
    return value.type


def symbols_in(op: Op) -> set[Symbol]:
    """The symbols that `op` itself mentions, in its attributes and result types."""
    found: set[Symbol] = set()
    pending = [*op.attrs.values(), *[tensor_type(result).shape for result in op.results]]
    while pending:
        attr = pending.pop()
        if isinstance(attr, Dim):
            found |= attr.symbols
        elif isinstance(attr, tuple):
            pending += attr
    return found


def beneath_reshapes(value: Value) -> Value:
    while value.op is not None and value.op.name == kiln.RESHAPE:
        value = value.op.operands[0]
    return value


def anchor_of(kernel_body: Region) -> Op | None:
    """The op that decides a kernel's loops; None if it is all elementwise."""
    return next((op for op in kernel_body.ops if op.name in kiln.ANCHORS), None)


def inputs_of(op: Op) -> list[Value]:
    """The operands of `op`, and of the ops in its regions."""
    nested = (value for region in op.regions for inner in region.walk() for value in inner.operands)
    return [*op.operands, *nested]
