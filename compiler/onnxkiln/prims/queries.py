"""Questions about ops and values, which the passes and the lowering both ask."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from onnxkiln.ir import Op, Region, TensorType, Value
from onnxkiln.prims import kiln
from onnxkiln.symbolic import Dim, Symbol


def tensor_type(value: Value) -> TensorType:
    assert isinstance(value.type, TensorType)
    return value.type


def symbols_in(op: Op) -> set[Symbol]:
    """The symbols that `op` itself mentions, in its attributes and result types."""
    shapes = tuple(tensor_type(result).shape for result in op.results)
    return {each for size in _sizes((*op.attrs.values(), shapes)) for each in size.symbols}


def _sizes(attr: Any) -> Iterator[Dim]:
    if isinstance(attr, Dim):
        yield attr
    elif isinstance(attr, tuple):
        for item in attr:
            yield from _sizes(item)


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
