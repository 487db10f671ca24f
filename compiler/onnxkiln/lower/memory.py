"""Plans memory by liveness: tensors that are never alive together share a slot.

A slot whose size follows from the inputs' sizes is part of the arena, which a run allocates once.
Any other is reserved when its tensor is computed.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field

from onnxkiln.ir import Region, Value
from onnxkiln.prims import kiln
from onnxkiln.prims.index_maps import shape_of, symbols_of, typical_count
from onnxkiln.prims.queries import beneath_reshapes, inputs_of, tensor_type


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
        expiring = defaultdict(list)
        for op in region.ops:
            if op.name not in kiln.NO_MEMORY:
                for value in op.results:
                    if value not in elsewhere:
                        expiring[last_use.get(value, op)].append(take(value))
            if op.name in kiln.CONTROL:
                for inner in op.regions:
                    visit(inner)
            free.extend(expiring.pop(op, ()))

    visit(body)
    return slots
