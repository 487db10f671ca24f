"""Questions about ops and values, which the passes and the lowering both ask."""

from __future__ import annotations

from functools import lru_cache

from onnxkiln.ir import Op, Region, Shape, TensorType, Value
from onnxkiln.prims import kiln
from onnxkiln.symbolic import Dim, Symbol, free_symbols


def tensor_type(value: Value) -> TensorType:
    assert isinstance(value.type, TensorType)
    return value.type


def symbols_in(op: Op) -> set[Symbol]:
    """The symbols that `op` itself mentions, in its attributes and result types."""
    found: set[Symbol] = set()
    for result in op.results:
        found |= _symbols_of_shape(tensor_type(result).shape)
    pending = list(op.attrs.values())
    for attr in pending:
        if type(attr) is Dim:
            found |= attr.symbols
        elif isinstance(attr, tuple):
            pending += attr
    return found


@lru_cache(maxsize=1 << 12)
def _symbols_of_shape(shape: Shape) -> frozenset[Symbol]:
    return frozenset().union(*map(free_symbols, shape))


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
