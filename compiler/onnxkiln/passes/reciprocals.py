"""Finds the divisions by a constant that may multiply by its reciprocal, which is quicker.

That changes a last bit. So the dividend must be a product's sum, whose last bit is open anyway, and
only approximated functions may see the quotient, as in GELU and in attention's softmax.
"""

from __future__ import annotations

from collections.abc import Set

import numpy as np

from onnxkiln.ir import DType, Op, Region, Value
from onnxkiln.prims import kiln
from onnxkiln.prims.constants import constant_of, may_change
from onnxkiln.prims.patterns import ANY, CONSTANT_SCALAR, mapped, matches

_APPROXIMATED = ("erf", "tanh", "exp")
_PASSING = ("add", "sub", "max", "select")
_GREATEST_DIVISOR = 2.0**64


def _has_reciprocal(divisor: Value) -> bool:
    size = abs(np.asarray(constant_of(divisor)).item())
    return not may_change(divisor) and bool(1 / _GREATEST_DIVISOR < size < _GREATEST_DIVISOR)


_QUOTIENT = mapped("div", ANY.of_type(DType.f32), CONSTANT_SCALAR.where(_has_reciprocal))


def loose_quotients(body: Region, exact: Set[Value]) -> set[Op]:
    ops = list(body.walk())
    seen: set[Value] = set()  # other than through an approximation
    for op in reversed(ops):
        is_hidden = _passes_on(op) and op.result not in seen
        if not (is_hidden or op.attrs.get("fn") in _APPROXIMATED):
            seen.update(op.operands)
    sums: set[Value] = set()
    for op in ops:
        if op.name in (kiln.MATMUL, kiln.CONV) or (_passes_on(op) and sums & set(op.operands)):
            sums.add(op.result)
    loose = (op for op in ops if op.name == kiln.MAP and op.operands[0] in sums)
    return {
        op
        for op in loose
        if op.result not in seen and op.result not in exact and matches(_QUOTIENT, op.result)
    }


def _passes_on(op: Op) -> bool:
    return op.name in kiln.VIEWS or op.attrs.get("fn") in _PASSING


def as_product(quotient: Op) -> Op:
    """For a second operand that is the reciprocal."""
    return Op(kiln.MAP, quotient.operands, [quotient.result.type], {"fn": "mul"}, (), quotient.loc)
