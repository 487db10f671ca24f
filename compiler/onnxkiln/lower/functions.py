"""Turns each distinct launch into a function for each of its schedules, and says how to call it."""

from __future__ import annotations

import re
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from functools import partial, reduce
from typing import NamedTuple

from onnxkiln.basics.records import record
from onnxkiln.diagnostics import Location
from onnxkiln.ir import Function, Op, Value
from onnxkiln.ir.types import MemRefType
from onnxkiln.loops.ops import I8, INDEX, storage_type
from onnxkiln.loops.sizes import SizeBuilder
from onnxkiln.loops.unused import remove_unused
from onnxkiln.lower.chains import lower_row_chain
from onnxkiln.lower.elementwise import fill_padding, lower_concat, lower_map
from onnxkiln.lower.gemm import gemm_of
from onnxkiln.lower.kernel import Buffer, Kernel, Task
from onnxkiln.lower.line_chains import LineChain
from onnxkiln.lower.reductions import Reductions
from onnxkiln.lower.sequential import lower_scan, lower_scatter
from onnxkiln.lower.slices import slices_in
from onnxkiln.lower.transforms import Transform
from onnxkiln.prims.queries import tensor_type
from onnxkiln.schedules.attributes import BY_LINES, BY_ROWS, MOST_TASKS, versions_of
from onnxkiln.schedules.kernels import fingerprint, is_empty, kind_of, renamed
from onnxkiln.schedules.merged_sizes import with_merged_sizes
from onnxkiln.symbolic import Dim, Size, size_max, substitute
from onnxkiln.target import Cpu, Target

# By the kind of a chain or of a kernel.
_LOWERINGS: dict[str, Callable[[Kernel], None]] = {
    BY_ROWS: lower_row_chain,
    BY_LINES: lambda chain: LineChain(chain).run(),
    "contract": lambda kernel: gemm_of(kernel).run(),
    "reduce": lambda kernel: Reductions(kernel).run(),
    "transform": lambda kernel: Transform(kernel).run(),
    "concat": lower_concat,
    "scan": lower_scan,
    "scatter": lower_scatter,
    "map": lower_map,
}

# Is given each micro-kernel, and the versions of each kernel, once they are final, and whether they
# are launched as tasks.
OnKernel = Callable[[Sequence[Function], bool], None]


@record
class Callee:
    """Takes `sizes`, then the operands and results; if it is launched, a task and scratch first."""

    name: str  # of its first version, which the others replace
    sizes: tuple[Dim, ...]  # `scratch_bytes` is in terms of these
    is_launched: bool
    scratch_bytes: Size
    callers: list[Location]
    origins: tuple[Size, ...]  # of the slices that it reads, in terms of `sizes`


class Call(NamedTuple):
    """In the caller's sizes."""

    callee: Callee
    sizes: list[Size]
    shifts: list[Size]  # for each operand, the element that the callee is given as its first
    scratch_bytes: Size


def buffer_type(value: Value) -> MemRefType:
    return MemRefType(storage_type(tensor_type(value).dtype))


class KernelFunctions:
    def __init__(self, target: Target, on_kernel: OnKernel | None) -> None:
        self.target, self._on_kernel = target, on_kernel
        self._callees: dict[Hashable, Callee] = {}
        self._shared: dict[Hashable, str] = {}
        self._finished: list[tuple[Function, list[Location]]] = []

    def all(self) -> list[Function]:
        """In the order in which `on_kernel` had them."""
        return [replace(each, loc=Location.fuse(callers)) for each, callers in self._finished]

    def call(self, launch: Op) -> Call:
        launch, sizes, sums = with_merged_sizes(launch)
        slices = slices_in(launch.regions[0])
        if (callee := self._callees.get(key := fingerprint(launch, sizes, slices.starts))) is None:
            callee = self._callees[key] = self._build(launch, sizes, slices.origins)
        callee.callers.append(launch.loc)
        origins = (renamed(each, callee.sizes, sizes) for each in callee.origins)
        shifts = [ours - its for ours, its in zip(slices.origins, origins, strict=True)]
        return Call(
            callee,
            [substitute(each, sums) for each in sizes],
            [substitute(each, sums) for each in shifts],
            substitute(renamed(callee.scratch_bytes, callee.sizes, sizes), sums),
        )

    def _build(self, launch: Op, sizes: tuple[Dim, ...], origins: tuple[Size, ...]) -> Callee:
        name = f"{kind_of(launch.regions[0])}_{len(self._callees)}"
        tasks = [self._lower(launch, cpu, sizes) for cpu in versions_of(launch, self.target)]
        scratch_bytes = reduce(size_max, (task.scratch_bytes for task in tasks))
        is_launched = launch.attrs["tasks"] != 1 or scratch_bytes != 0
        versions = []
        for task in tasks:
            if not is_launched:
                del task.b.region.args[:2]
            versions.append(self._for_cpu(Function(name, task.b.region), task.cpu))
        for version in versions[1:]:
            version.attrs["kiln.replaces"] = name
        callee = Callee(name, sizes, is_launched, scratch_bytes, [], origins)
        self._finish(versions, callee.callers, is_launched=is_launched)
        return callee

    def _finish(
        self, versions: Sequence[Function], callers: list[Location], *, is_launched: bool
    ) -> None:
        self._finished += [(each, callers) for each in versions]
        if self._on_kernel:
            self._on_kernel(versions, is_launched)

    def _lower(self, launch: Op, cpu: Cpu, sizes: Sequence[Dim]) -> Task:
        (body,), count = launch.regions, launch.attrs["tasks"]
        b = SizeBuilder(launch.loc, has_fma=cpu.has_fma)
        number, scratch = b.argument(INDEX), b.argument(MemRefType(I8))
        for size in sizes:
            b.bind(size, b.argument(INDEX))
        inputs = {value: Buffer(b.argument(buffer_type(value))) for value in body.args}
        results = {value: Buffer(b.argument(buffer_type(value))) for value in body.yielded}
        task = Task(b, cpu, partial(self._shared_function, cpu), scratch=scratch)
        if count != 1:
            task.count = count if isinstance(count, int) else b.name(b.size(count), MOST_TASKS + 1)
            task.number = b.name(number, MOST_TASKS)
        if not is_empty(body):
            fill_padding(kernel := Kernel(task, launch, inputs, results))
            _LOWERINGS[launch.attrs.get("kind") or kind_of(body)](kernel)
        b.effect("func.return")
        return task

    def _shared_function(self, cpu: Cpu, key: Hashable, build: Callable[[], Function]) -> str:
        if (cpu.name, key) not in self._shared:
            function = self._for_cpu(build(), cpu)
            self._finish([function], [], is_launched=False)
            self._shared[cpu.name, key] = function.name
        return self._shared[cpu.name, key]

    def _for_cpu(self, function: Function, cpu: Cpu) -> Function:
        remove_unused(function.body, set())
        if cpu == self.target.cpus[0]:
            return function
        suffix = re.sub(r"\W", "_", cpu.name.removeprefix("x86-64-"))
        attrs = {**function.attrs, "kiln.cpu": cpu.name}
        return Function(f"{function.name}_{suffix}", function.body, attrs)
