"""Says where each tensor of the entry function lies, by the plan of memory.py."""

from __future__ import annotations

import math
from collections.abc import Iterable
from functools import partial, reduce
from itertools import accumulate

from onnxkiln.diagnostics import CompileError, ModelError
from onnxkiln.ir import Op, Region, Shape, Value, element_count
from onnxkiln.ir.types import MemRefType
from onnxkiln.loops.ops import I8, INDEX
from onnxkiln.loops.sizes import SizeBuilder
from onnxkiln.lower.functions import buffer_type
from onnxkiln.lower.memory import plan_memory
from onnxkiln.prims import kiln
from onnxkiln.prims.derived import derived_weights
from onnxkiln.prims.growth import growing_values
from onnxkiln.prims.index_maps import count_of, shape_of, symbols_of
from onnxkiln.prims.queries import anchor_of, beneath_reshapes, tensor_type
from onnxkiln.symbolic import Dim, Size, ceil_div
from onnxkiln.target import CACHE_LINE


class Buffers:
    def __init__(self, b: SizeBuilder, body: Region) -> None:
        self.b, self.body = b, body
        self._known: dict[Value, Value] = {}
        self.arena_offsets: dict[Value, Size] = {}
        self.late_slots: dict[Value, int] = {}
        self.derived = derived_weights(body)
        # A kernel writes straight into the first output that it computes.
        self.direct: dict[Value, int] = {}
        known = symbols_of(*body.args)
        for position, value in enumerate(self.body.yielded):
            source = beneath_reshapes(value)
            # Its shape must be known by the time that the kernel runs.
            has_shape = symbols_of(value) - symbols_of(source) <= known
            is_computed = source.op is not None and source.op.name in kiln.LAUNCHES
            if is_computed and has_shape and source not in self.derived:
                self.direct.setdefault(source, position)
        self.in_place = {
            op.result: cache for op in self.body.ops if (cache := _updated_cache(op)) is not None
        }
        self.growing = growing_values(self.body)

    def reserve_arena(self) -> None:
        early_states = {value: last for value, last in self.growing.items() if value is not last}
        elsewhere = {*self.direct, *self.in_place, *early_states, *self.derived}
        b, slots = self.b, plan_memory(self.body, elsewhere)
        late = [slot for slot in slots if not slot.in_arena]
        self.late_slots = {value: n for n, slot in enumerate(late, 1) for value in slot.tenants}
        self.late_slots |= {value: self.late_slots[last] for value, last in early_states.items()}
        end: Size = 0
        for slot in (slot for slot in slots if slot.in_arena):
            self.arena_offsets.update(dict.fromkeys(slot.tenants, end))
            sizes = list(dict.fromkeys(self.bytes_of(value) for value in slot.tenants))
            most: Size = max((size for size in sizes if isinstance(size, int)), default=0)
            if dynamic := [b.size(size) for size in sizes if isinstance(size, Dim)]:
                most = b.name(reduce(partial(b.apply, "arith.maxsi"), dynamic, b.size(most)), None)
            end += ceil_div(most, CACHE_LINE) * CACHE_LINE
        if self.arena_offsets:
            self.arena = self.reserve(0, end)

    def place_derived(self) -> None:
        sizes = (ceil_div(self.bytes_of(each), CACHE_LINE) * CACHE_LINE for each in self.derived)
        *starts, end = accumulate(sizes, initial=0)
        (memory,) = self.b.effect("kiln.derived", [self.b.size(end)], [MemRefType(I8)])
        for value, start in zip(self.derived, starts, strict=True):
            self[value] = self.b.view(memory, start, buffer_type(value).element, count_of(value))

    def bytes_of(self, value: Value, shape: Shape | None = None) -> Size:
        """Sizes from data can overflow a product, so it saturates, and the allocation fails."""
        b, shape = self.b, shape_of(value) if shape is None else shape
        known = tensor_type(value).dtype.itemsize * math.prod(
            n for n in shape if isinstance(n, int)
        )
        factors = [size for size in shape if isinstance(size, Dim)]
        if not factors and known < 2**48:
            return known
        sizes = [b.size(min(known, 2**62)), *map(b.size, factors)]
        return b.name(b.pure("kiln.bytes", sizes, INDEX), None)

    def reserve(self, slot: int, size: Size) -> Value:
        return self.b.effect("kiln.reserve", [self.b.size(size)], [MemRefType(I8)], slot=slot)[0]

    def output(self, position: int) -> Value:
        value = self.body.yielded[position]
        sizes = [self.b.size(size) for size in shape_of(value)]
        return self.b.effect("kiln.output", sizes, [buffer_type(value)], index=position)[0]

    def allocate(self, value: Value, shape: Shape | None = None) -> Value:
        """Memory for `value`; `shape` stands in for its own while that has no values yet."""
        if value in self.in_place:
            return self[self.in_place[value]]
        if value in self.direct:
            return self.output(self.direct[value])
        element = buffer_type(value).element
        count = count_of(value) if shape is None else element_count(shape)
        if value in self.arena_offsets:
            return self.b.view(self.arena, self.arena_offsets[value], element, count)
        return self.b.view(
            self.reserve(self.late_slots[value], self.bytes_of(value, shape)), 0, element, count
        )

    def __setitem__(self, value: Value, buffer: Value) -> None:
        self._known[value] = buffer

    def __getitem__(self, value: Value) -> Value:
        if (value := beneath_reshapes(value)) not in self.growing:
            return self._known[value]
        memory = self.reserve(self.late_slots[value], 0)  # which may have moved as it grew
        return self.b.view(memory, 0, buffer_type(value).element, count_of(value))

    def of(self, values: Iterable[Value]) -> list[Value]:
        return [self[value] for value in values]

    def holds_already(self, target: Value, source: Value) -> bool:
        """Whether the memory of `target` begins with `source`."""
        return self.growing.get(target, target) is self.growing.get(beneath_reshapes(source))

    def copy(self, target: Value, source: Value, start: Size = 0) -> None:
        """To `start` elements on."""
        itemsize = tensor_type(source).dtype.itemsize
        offset, length = self.b.size(start * itemsize), self.b.size(count_of(source) * itemsize)
        self.b.effect("kiln.copy_bytes", [target, offset, self[source], length])


def _updated_cache(op: Op) -> Value | None:
    """The operand that a kernel writes in place."""
    anchor = anchor_of(op.regions[0]) if op.name == kiln.KERNEL else None
    if anchor is None or not anchor.attrs.get("in_place"):
        return None
    arguments = dict(zip(op.regions[0].args, op.operands, strict=True))
    cache = arguments.get(anchor.operands[0])
    source = cache.op if cache else None
    if source is None or (source.name != kiln.CACHE and _updated_cache(source) is None):
        error = ModelError("invalid-ir", "only a cache can be written in place")
        raise CompileError([error.at(op.loc)])
    return cache
