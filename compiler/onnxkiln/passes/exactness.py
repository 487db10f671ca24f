"""Finds the values whose last bit a graph can tell, so that no rewrite changes their rounding."""

from __future__ import annotations

from collections import defaultdict

from onnxkiln.ir import Op, Region, Value
from onnxkiln.prims import kiln
from onnxkiln.prims.constants import is_constant, uniform_value
from onnxkiln.prims.queries import tensor_type
from onnxkiln.prims.scalar import SCALAR_FUNCTIONS

_STEPS = ("round", "floor", "ceil", "rem")
_SUM = (kiln.REDUCE, "add")


def exact_values(body: Region) -> set[Value]:
    """Those that reach a rounding, a comparison or a cast to integers.

    The search ends at a sum, whose order is open, and at a quantiser, which asks for rounding.
    """
    users: dict[Value, list[Op]] = defaultdict(list)
    passed: dict[Value, list[Value]] = defaultdict(list)  # through control flow
    ops = list(body.walk())
    for op in ops:
        for value in op.operands:
            users[value].append(op)
        for region in op.regions:
            for value in (*op.results, *region.args):
                passed[value] += [*op.operands, *region.yielded]
    pending = [value for op in ops if _is_discontinuous(op, users) for value in op.operands]
    found: set[Value] = set()
    while pending:
        if (value := pending.pop()) not in found and tensor_type(value).dtype.is_float:
            found.add(value)
            pending += passed.get(value, ())
            if value.op and not _hides_rounding(value.op):
                pending += value.op.operands
    return found


def _hides_rounding(op: Op) -> bool:
    is_sum = op.name in (kiln.MATMUL, kiln.CONV) or (op.name, op.attrs.get("fn")) == _SUM
    return is_sum or _is_quantizer(op)


def _is_quantizer(op: Op) -> bool:
    return op.attrs.get("fn") == "round" and "quantized" in op.attrs


def _is_discontinuous(op: Op, users: dict[Value, list[Op]]) -> bool:
    if op.name != kiln.MAP:
        return op.name == kiln.ROUTINE
    if "to" in op.attrs:
        return not op.attrs["to"].is_float
    if SCALAR_FUNCTIONS[op.attrs["fn"]].compares:
        return not _joins_two_halves(op, users[op.result])
    return op.attrs["fn"] in _STEPS and not _is_quantizer(op)


def _joins_two_halves(comparison: Op, users: list[Op]) -> bool:
    """As in LeakyRelu and Elu, which choose by the sign between two functions that meet at 0."""
    return any(uniform_value(each) == 0 for each in comparison.operands) and all(
        user.attrs.get("fn") == "select"
        and user.loc == comparison.loc
        and not any(map(is_constant, user.operands))
        for user in users
    )
