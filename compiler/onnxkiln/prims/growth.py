"""Finds the values that a loop only ever extends at their end.

Each state of such a value begins with the one before, so they can all lie in one piece of memory.
"""

from __future__ import annotations

from onnxkiln.ir import Op, Region, Value
from onnxkiln.prims import kiln
from onnxkiln.prims.index_maps import shape_of
from onnxkiln.prims.queries import beneath_reshapes


def growing_values(body: Region) -> dict[Value, Value]:
    """For each state of such a value, the last one: a result of the outermost loop that has it."""
    last_states: dict[Value, Value] = {}
    for op in body.walk():
        if op.name == kiln.WHILE:
            for position, result in enumerate(op.results[: len(op.regions[0].args)]):
                grows = any(size in op.attrs["binds"] for size in shape_of(result))
                if grows and result not in last_states and (states := _in_loop(op, position)):
                    last_states |= dict.fromkeys([result, *states], result)
    return last_states


def _in_loop(loop: Op, position: int) -> list[Value]:
    """The states of a carried value within an iteration; none if it does more than grow."""
    (region,) = loop.regions
    if position >= len(region.args):
        return []
    first, states = _trace(region.yielded[1 + position], region)
    return [first, *states] if first is region.args[position] else []


def _trace(value: Value, region: Region) -> tuple[Value, list[Value]]:
    """The earliest value that the ops of `region` extend to `value`, and the states after that."""
    local, states = set(region.ops), []
    while (op := (value := beneath_reshapes(value)).op) is not None and op in local:
        position = op.results.index(value)
        if op.name in (kiln.CONCAT, kiln.APPEND) and _joins_ends(op):
            earlier, inner = op.operands[0], []
        elif op.name == kiln.WHILE and (inner := _in_loop(op, position)):
            earlier = op.operands[1 + position]
        elif op.name == kiln.IF:
            (earlier, then), (other, otherwise) = (
                _trace(branch.yielded[position], branch) for branch in op.regions
            )
            if earlier is not other:
                break
            inner = then + otherwise
        else:
            break
        states += [value, *inner]
        value = earlier
    return value, states


def _joins_ends(op: Op) -> bool:
    return all(size == 1 for size in shape_of(op.result)[: op.attrs["axis"]])
