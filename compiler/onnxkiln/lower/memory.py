"""Plans memory by liveness: tensors that are never alive together share a slot.

A slot whose size follows from the inputs' sizes is part of the arena, which a run allocates once.
Any other is reserved when its tensor is computed.
"""

from __future__ import annotations

import operator
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field

from onnxkiln.ir import Op, Region, Value
from onnxkiln.prims import kiln
from onnxkiln.prims.index_maps import count_of, shape_of, symbols_of, typical_count
from onnxkiln.prims.queries import beneath_reshapes, inputs_of, tensor_type
from onnxkiln.schedules.kernels import kind_of


@dataclass(eq=False)
class Slot:
    in_arena: bool
    tenants: list[Value] = field(default_factory=list)
    typical_bytes: int = 0


def plan_memory(body: Region, elsewhere: Collection[Value]) -> list[Slot]:
    """Slots for all the tensors that `body` computes, but those that live `elsewhere`."""
    known = symbols_of(*body.args)
    slots: list[Slot] = []
    free: list[Slot] = []

    def take(value: Value) -> Slot:
        in_arena = symbols_of(value) <= known
        need = typical_count(shape_of(value)) * tensor_type(value).dtype.itemsize
        # The tightest fit, else the largest; of equals the last freed, which is likely in cache.
        candidates = [slot for slot in reversed(free) if slot.in_arena == in_arena]
        if candidates:
            slot = min(
                candidates, key=lambda s: (s.typical_bytes < need, abs(s.typical_bytes - need))
            )
            free.remove(slot)
        else:
            slots.append(slot := Slot(in_arena))
        slot.tenants.append(value)
        slot.typical_bytes = max(slot.typical_bytes, need)
        return slot

    def visit(region: Region) -> None:
        last_use = {beneath_reshapes(value): op for op in region.ops for value in inputs_of(op)}
        expiring: defaultdict[Op, list[Slot]] = defaultdict(list)
        for op in region.ops:
            for value in () if op.name in kiln.NO_MEMORY else op.results:
                if value in elsewhere:
                    continue
                dying = expiring[op] if op.name in kiln.LAUNCHES and not op.results[1:] else []
                if slot := next((s for s in dying if _may_overwrite(op, s.tenants[-1])), None):
                    dying.remove(slot)
                    slot.tenants.append(value)
                expiring[last_use.get(value, op)].append(slot or take(value))
            if op.name in kiln.CONTROL:
                for inner in op.regions:
                    visit(inner)
            free.extend(expiring.pop(op, ()))

    visit(body)
    return slots


def _may_overwrite(launch: Op, operand: Value) -> bool:
    """Whether a GEMM's epilogue reads each element just before it writes the one in its place.

    A residual's lines are then in cache already.
    """
    if not _is_like(operand, launch.result):
        return False
    (body,) = launch.regions
    pairs = zip(body.args, launch.operands, strict=True)
    aliases = {argument for argument, each in pairs if beneath_reshapes(each) is operand}
    for op in body.ops[:-1]:
        if read := aliases.intersection(op.operands):
            is_last = op.name == kiln.KERNEL and op is body.yielded[0].op
            if is_last and not all(_may_overwrite(op, beneath_reshapes(v)) for v in read):
                return False
            if not is_last and op.name not in (kiln.MAP, kiln.RESHAPE):
                return False
            aliases.update(op.results)
    is_product = launch.name == kiln.CHAIN or kind_of(body) == "contract"
    return is_product and body.yielded[0] in aliases


def _is_like(operand: Value, result: Value) -> bool:
    """Of the same size, and alone in its memory, as what a loop extends is not."""
    is_alone = operand.op is None or operand.op.name in kiln.LAUNCHES
    traits = ((tensor_type(v).dtype, count_of(v), symbols_of(v)) for v in (operand, result))
    return is_alone and operator.eq(*traits)
