"""Turns each distinct `kiln.kernel` into a function, and says how to call it.

A later CPU of the target gets a version of its own only where its code would differ.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, reduce

import numpy as np

from onnxkiln.diagnostics import Location
from onnxkiln.ir import DType, Function, Op, Region, TensorType, Value, element_count
from onnxkiln.ir.types import MemRefType
from onnxkiln.loops.ops import I8, INDEX, storage_type
from onnxkiln.loops.sizes import SizeBuilder
from onnxkiln.loops.unused import remove_unused
from onnxkiln.lower.block_tile_code import BlockTileCode
from onnxkiln.lower.chains import lower_chain
from onnxkiln.lower.contraction import Contraction
from onnxkiln.lower.contraction_schedule import schedule_contraction
from onnxkiln.lower.elementwise import fill_padding, lower_concat, lower_map, schedule_map
from onnxkiln.lower.kernel import Buffer, Kernel, Task
from onnxkiln.lower.reduction_schedule import schedule_reductions
from onnxkiln.lower.reductions import Reductions
from onnxkiln.lower.sequential import lower_scan, lower_scatter, most_scatter_tasks
from onnxkiln.lower.tile_code import TileCode
from onnxkiln.lower.tiles import Tile
from onnxkiln.lower.transforms import Transform
from onnxkiln.prims import kiln
from onnxkiln.prims.index_maps import count_of, shape_of, symbols_of, typical_count
from onnxkiln.prims.queries import anchor_of, symbols_in, tensor_type
from onnxkiln.symbolic import Dim, Size, size_max, size_min, substitute, symbol
from onnxkiln.target import Cpu, Target, Tuning


def _lower_contraction(kernel: Kernel) -> None:
    (op,) = kernel.ops_named(kiln.CONTRACT)
    Contraction(kernel, schedule_contraction(op, kernel.task.cpu)).run()


LOWERINGS: dict[str, Callable[[Kernel], None]] = {
    "chain": lower_chain,
    "contract": _lower_contraction,
    "reduce": lambda kernel: Reductions(kernel, schedule_reductions(kernel)).run(),
    "transform": lambda kernel: Transform(kernel).run(),
    "concat": lower_concat,
    "scan": lower_scan,
    "scatter": lower_scatter,
    "map": lambda kernel: lower_map(kernel, schedule_map(kernel)),
}
_BOUND_BY_MEMORY = ("scatter", "scan")

# Is given each tile, and the versions of each kernel, once they are final, and whether they are
# launched as tasks.
OnKernel = Callable[[Sequence[Function], bool], None]


@dataclass(frozen=True)
class Callee:
    """Takes `sizes`, then the operands and results; if `tasks` is set, a task and scratch first."""

    name: str  # of its first version, which the others replace
    sizes: tuple[Dim, ...]  # `tasks` and `scratch_bytes` are in terms of these
    tasks: Size | None
    scratch_bytes: Size
    callers: list[Location]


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
    def __init__(self, target: Target, on_kernel: OnKernel | None) -> None:
        self.target, self._on_kernel = target, on_kernel
        self._callees: dict[Hashable, Callee] = {}
        self._tiles: dict[Tile, str] = {}
        self._finished: list[tuple[Function, list[Location]]] = []

    def all(self) -> list[Function]:
        """In the order in which `on_kernel` had them."""
        return [replace(each, loc=Location.fuse(callers)) for each, callers in self._finished]

    def callee(self, op: Op) -> Callee:
        sizes = _sizes_in(op.regions[0])
        key = _fingerprint(op.regions[0], sizes)
        if key not in self._callees:
            self._callees[key] = self._build(op, sizes)
        callee = self._callees[key]
        callee.callers.append(op.loc)
        if callee.sizes == sizes:
            return callee
        own = {
            old: new for each, new in zip(callee.sizes, sizes, strict=True) for old in each.symbols
        }
        tasks = None if callee.tasks is None else substitute(callee.tasks, own)
        scratch_bytes = substitute(callee.scratch_bytes, own)
        return replace(callee, sizes=sizes, tasks=tasks, scratch_bytes=scratch_bytes)

    def _build(self, op: Op, sizes: tuple[Dim, ...]) -> Callee:
        (region,) = op.regions
        name = f"{kind_of(region)}_{len(self._callees)}"
        count = _task_count(region, self.target.tuning)
        tasks = [self._lower(op, cpu, sizes, count) for cpu in _cpus_for(region, self.target)]
        scratch_bytes = reduce(size_max, (task.scratch_bytes for task in tasks))
        is_plain_call = count == 1 and scratch_bytes == 0
        versions = []
        for task in tasks:
            if is_plain_call:
                del task.b.region.args[:2]
            versions.append(self._for_cpu(Function(name, task.b.region), task.cpu))
        for version in versions[1:]:
            version.attrs["kiln.replaces"] = name
        callee = Callee(name, sizes, None if is_plain_call else count, scratch_bytes, [])
        self._finish(versions, callee.callers, is_launched=not is_plain_call)
        return callee

    def _finish(
        self, versions: Sequence[Function], callers: list[Location], *, is_launched: bool
    ) -> None:
        self._finished += [(each, callers) for each in versions]
        if self._on_kernel:
            self._on_kernel(versions, is_launched)

    def _lower(self, op: Op, cpu: Cpu, sizes: Sequence[Dim], count: Size) -> Task:
        (region,), most = op.regions, self.target.tuning.most_tasks
        b = SizeBuilder(op.loc, has_fma=cpu.has_fma)
        number, scratch = b.argument(INDEX), b.argument(MemRefType(I8))
        for size in sizes:
            b.bind(size, b.argument(INDEX))
        inputs = {value: Buffer(b.argument(buffer_type(value))) for value in region.args}
        results = {value: Buffer(b.argument(buffer_type(value))) for value in region.yielded}
        task = Task(b, cpu, self._tile_name, scratch=scratch)
        if count != 1:
            task.count = count if isinstance(count, int) else b.name(b.size(count), most + 1)
            task.number = b.name(number, most)
        kernel = Kernel(task, region, inputs, results)
        if any(count_of(value) != 0 for value in region.yielded):
            fill_padding(kernel)
            LOWERINGS[kind_of(region)](kernel)
        b.effect("func.return")
        return task

    def _tile_name(self, tile: Tile) -> str:
        if tile not in self._tiles:
            code = BlockTileCode(tile) if tile.factor is DType.i8 else TileCode(tile)
            function = self._for_cpu(code.build(), tile.cpu)
            self._finish([function], [], is_launched=False)
            self._tiles[tile] = function.name
        return self._tiles[tile]

    def _for_cpu(self, function: Function, cpu: Cpu) -> Function:
        remove_unused(function.body, set())
        if cpu == self.target.cpus[0]:
            return function
        suffix = re.sub(r"\W", "_", cpu.name.removeprefix("x86-64-"))
        attrs = {**function.attrs, "kiln.cpu": cpu.name}
        return Function(f"{function.name}_{suffix}", function.body, attrs)


def _cpus_for(region: Region, target: Target) -> list[Cpu]:
    """Of the CPUs that would get the same code, the least."""
    is_small = typical_count([_work(region, target.tuning)]) < target.tuning.least_versioned_work
    if is_small or kind_of(region) in _BOUND_BY_MEMORY:
        return [target.cpus[0]]
    products = (op for op in region.walk() if op.name == kiln.CONTRACT)
    factor_bytes = {tensor_type(op.operands[0]).dtype.itemsize for op in products}
    distinct: dict[Hashable, Cpu] = {}
    for cpu in target.cpus:
        dots = 1 in factor_bytes and cpu.byte_dot, 2 in factor_bytes and cpu.bf16_dot
        distinct.setdefault((cpu.level, *dots), cpu)
    return list(distinct.values())


def _work(region: Region, tuning: Tuning) -> Size:
    """In multiply-adds."""
    counted = [op.operands[0] for op in region.ops if op.name == kiln.REDUCE]
    counted += [op.operands[1] for op in region.ops if op.attrs.get("in_place")]
    return count_of((*counted, *region.yielded)[0]) * tuning.element_cost + products_in(region)


def _task_count(region: Region, tuning: Tuning) -> Size:
    count = _work(region, tuning) // tuning.task_products
    for op in region.ops:
        if op.name == kiln.SCATTER and (most := most_scatter_tasks(op)) is not None:
            count = size_min(count, most)
    return size_min(size_max(count // 2 * 2, 1), tuning.most_tasks)


def _sizes_in(region: Region) -> tuple[Dim, ...]:
    found = {each for op in region.walk() for each in symbols_in(op)}
    found |= symbols_of(*region.args)
    return tuple(symbol(each.name, signed=each.signed) for each in sorted(found))


def _fingerprint(region: Region, sizes: tuple[Dim, ...]) -> Hashable:
    """Equal for kernels that differ only in their operands, locations and names of sizes."""

    def anonymous(attr: object) -> Hashable:
        if isinstance(attr, TensorType):
            return attr.dtype, anonymous(attr.shape)
        if isinstance(attr, tuple) and sizes:
            return tuple(map(anonymous, attr))
        if isinstance(attr, Dim):
            return _by_position(attr, sizes)
        return attr.tobytes() if isinstance(attr, np.ndarray) else attr

    numbers = {value: number for number, value in enumerate(region.args)}
    parts = [anonymous(sizes), *(anonymous(value.type) for value in region.args)]
    for op in region.ops:
        attrs = [(name, anonymous(attr)) for name, attr in sorted(op.attrs.items())]
        operands = [numbers[value] for value in op.operands]
        types = [anonymous(value.type) for value in op.results]
        inner = [_fingerprint(each, sizes) for each in op.regions]
        parts.append((op.name, *attrs, *operands, *types, *inner))
        for result in op.results:
            numbers[result] = len(numbers)
    return tuple(parts)


@lru_cache(maxsize=1 << 12)
def _by_position(size: Dim, sizes: tuple[Dim, ...]) -> Size:
    names = enumerate(each for known in sizes for each in known.symbols)
    return substitute(size, {s: symbol(f"{i} {s.signed}", signed=s.signed) for i, s in names})
