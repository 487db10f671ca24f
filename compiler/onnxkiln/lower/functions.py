"""Turns each distinct `kiln.kernel` into one function, and says how to call it."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass

import numpy as np

from onnxkiln.diagnostics import Location
from onnxkiln.ir import Function, Op, Region, Value, element_count
from onnxkiln.ir.types import MemRefType
from onnxkiln.loops.ops import I8, INDEX, storage_type
from onnxkiln.loops.sizes import SizeBuilder
from onnxkiln.lower.chains import lower_chain
from onnxkiln.lower.contraction import Contraction
from onnxkiln.lower.elementwise import fill_padding, lower_concat, lower_map
from onnxkiln.lower.kernel import Buffer, Kernel, Task
from onnxkiln.lower.reductions import Reductions
from onnxkiln.lower.sequential import lower_scan, lower_scatter
from onnxkiln.lower.tiles import Tile, build_tile
from onnxkiln.lower.transforms import Transform
from onnxkiln.prims import kiln
from onnxkiln.prims.index_maps import count_of, shape_of, symbols_of
from onnxkiln.prims.queries import anchor_of, symbols_in, tensor_type
from onnxkiln.symbolic import Dim, Size, size_max, size_min, symbol
from onnxkiln.target import Target

SCHEDULES: dict[str, Callable[[Kernel], None]] = {
    "chain": lower_chain,
    "contract": lambda kernel: Contraction(kernel).run(),
    "reduce": lambda kernel: Reductions(kernel).run(),
    "transform": lambda kernel: Transform(kernel).run(),
    "concat": lower_concat,
    "scan": lower_scan,
    "scatter": lower_scatter,
    "map": lower_map,
}

# A task is worth a thread from about this many multiply-adds on, of which an element costs several.
_TASK_PRODUCTS, _ELEMENT_COST = 65_536, 16
_MAX_TASKS = 64


@dataclass(frozen=True)
class Callee:
    """Takes `sizes`, then the operands and results; if `tasks` is set, a task and scratch first."""

    function: Function
    sizes: tuple[Dim, ...]
    tasks: Size | None
    scratch_bytes: Size


def kind_of(region: Region) -> str:
    if any(op.name == kiln.KERNEL for op in region.ops):
        return "chain"
    anchor = anchor_of(region)
    return anchor.name.removeprefix("kiln.") if anchor else "map"


def products_in(region: Region) -> Size:
    total: Size = 0
    for op in region.walk():
        if op.name == kiln.CONTRACT:
            depth = shape_of(op.operands[0])[op.attrs["batch"] + op.attrs["rows"] :]
            total += count_of(op.result) * element_count(depth)
    return total


def buffer_type(value: Value) -> MemRefType:
    return MemRefType(storage_type(tensor_type(value).dtype))


class KernelFunctions:
    def __init__(self, target: Target) -> None:
        self.target = target
        self._callees: dict[Hashable, Callee] = {}
        self._tiles: set[Tile] = set()

    def all(self) -> list[Function]:
        tiles = sorted(self._tiles, key=lambda tile: tile.name)
        kernels = [callee.function for callee in self._callees.values()]
        return kernels + [build_tile(tile, self.target) for tile in tiles]

    def callee(self, op: Op) -> Callee:
        key = _fingerprint(op.regions[0])
        if key not in self._callees:
            self._callees[key] = self._build(op)
        function = self._callees[key].function
        function.loc = Location.fuse([function.loc, op.loc])
        return self._callees[key]

    def _build(self, op: Op) -> Callee:
        (region,) = op.regions
        kind, tasks = kind_of(region), _task_count(region)
        b = SizeBuilder(op.loc, has_fma=self.target.has_fma)
        number, scratch = b.argument(INDEX), b.argument(MemRefType(I8))
        sizes = _sizes_in(region)
        for size in sizes:
            b.bind(size, b.argument(INDEX))
        inputs = {value: Buffer(b.argument(buffer_type(value))) for value in region.args}
        results = {value: Buffer(b.argument(buffer_type(value))) for value in region.yielded}
        task = Task(b, self.target, scratch=scratch, tiles=self._tiles)
        if tasks != 1:
            task.count = tasks if isinstance(tasks, int) else b.name(b.size(tasks), _MAX_TASKS + 1)
            task.number = b.name(number, _MAX_TASKS)
        kernel = Kernel(task, region, inputs, results)
        if any(count_of(value) != 0 for value in region.yielded):
            fill_padding(kernel)
            SCHEDULES[kind](kernel)
        b.effect("func.return")
        is_plain_call = tasks == 1 and task.scratch_bytes == 0
        if is_plain_call:
            del b.region.args[:2]
        function = Function(f"{kind}_{len(self._callees)}", b.region, loc=op.loc)
        return Callee(function, sizes, None if is_plain_call else tasks, task.scratch_bytes)


def _task_count(region: Region) -> Size:
    kind = kind_of(region)
    if kind == "scatter":
        return 1
    counted = [op.operands[0] for op in region.ops if op.name == kiln.REDUCE][:1]
    elements = count_of((*counted, *region.yielded)[0])
    work = elements * _ELEMENT_COST + products_in(region)
    return size_min(size_max(work // (2 * _TASK_PRODUCTS) * 2, 1), _MAX_TASKS)


def _sizes_in(region: Region) -> tuple[Dim, ...]:
    found = {each for op in region.walk() for each in symbols_in(op)}
    found |= symbols_of(*region.args)
    return tuple(symbol(each.name, signed=each.signed) for each in sorted(found))


def _fingerprint(region: Region) -> Hashable:
    """Equal for kernels that differ only in their operands and locations."""
    numbers = {value: number for number, value in enumerate(region.args)}
    parts: list[Hashable] = [value.type for value in region.args]
    for op in region.ops:
        attrs = [
            (name, attr.tobytes() if isinstance(attr, np.ndarray) else attr)
            for name, attr in sorted(op.attrs.items())
        ]
        operands = [numbers[value] for value in op.operands]
        types = [value.type for value in op.results]
        parts.append((op.name, *attrs, *operands, *types, *map(_fingerprint, op.regions)))
        for result in op.results:
            numbers[result] = len(numbers)
    return tuple(parts)
