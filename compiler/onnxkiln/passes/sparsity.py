"""Finds the products that had better skip the zeros of their left side."""

from __future__ import annotations

from onnxkiln.ir import DType, Op, Region, Value
from onnxkiln.prims import kiln
from onnxkiln.prims.constants import is_constant, is_finite, may_change
from onnxkiln.prims.index_maps import count_of
from onnxkiln.prims.patterns import ANY, equal_to, mapped, matches
from onnxkiln.prims.queries import tensor_type

_RECTIFIED = mapped("max", ANY, equal_to(0)) | mapped("max", equal_to(0), ANY)


def rectified_values(body: Region) -> set[Value]:
    """Those that keep the zeros of a Relu. It is a guess, on which only speed depends."""
    found: set[Value] = set()
    for op in body.walk():
        if len(op.results) == 1 and (matches(_RECTIFIED, op.result) or _keeps_zeros(op, found)):
            found.add(op.result)
    return found


def _keeps_zeros(op: Op, rectified: set[Value]) -> bool:
    if rectified.isdisjoint(op.operands):
        return False
    if op.name == kiln.CONCAT:
        return rectified.issuperset(op.operands)
    if op.name == kiln.MAP:
        # A limit or a gate does. A hard swish, which is whole on both sides, is seldom zero.
        whole = [each for each in op.operands if count_of(each) == count_of(op.result)]
        return op.attrs["fn"] in ("min", "mul") and bool(whole) and rectified.issuperset(whole)
    return op.name in (*kiln.VIEWS, *kiln.STORES, kiln.GATHER) and op.operands[0] in rectified


def is_finite_weight(value: Value) -> bool:
    """Or a zero that is skipped would have made a NaN."""
    is_fixed = is_constant(value) and not may_change(value)
    return is_fixed and tensor_type(value).dtype is DType.f32 and is_finite(value)
