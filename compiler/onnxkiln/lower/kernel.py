"""What every lowering works with: a kernel's buffers, its share of the work, and its elements."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import TypeVar

from onnxkiln.basics.records import record
from onnxkiln.ir import DType, Function, Op, Region, Shape, Value
from onnxkiln.ir.types import ScalarType
from onnxkiln.loops import elementwise
from onnxkiln.loops.ops import I32, I64, register_type
from onnxkiln.loops.sizes import Lanes, SizeBuilder
from onnxkiln.lower.compounds import compound_of
from onnxkiln.prims import kiln
from onnxkiln.prims.index_maps import (
    Index,
    linearize,
    operand_index,
    reshape_index,
    shape_of,
    stretched_index,
)
from onnxkiln.prims.queries import beneath_reshapes, tensor_type
from onnxkiln.schedules.attributes import Schedule, schedule_of
from onnxkiln.schedules.kernels import (
    Output,
    aligned_values,
    ops_named,
    outputs_of,
    split_gather_index,
)
from onnxkiln.symbolic import Size, bounds, ceil_div, size_min
from onnxkiln.target import CACHE_LINE, Cpu

S = TypeVar("S", bound=Schedule)


@record
class Buffer:
    """Holds a tensor's elements from flat position `first` on."""

    memory: Value
    first: Size = 0
    settled: bool = True  # whether it is only read in this function
    ring: int | None = None  # if it holds only so many lines of an image, each modulo that

    def offset(self, index: Index, shape: Shape) -> Size:
        if self.ring is None:
            return linearize(index, shape) - self.first
        return linearize((index[1] % self.ring, *index[2:]), (self.ring, *shape[2:]))


@dataclass
class Task:
    """One of the `count` calls that a launch makes, with its thread's scratch memory."""

    b: SizeBuilder
    cpu: Cpu
    # The name of a function that kernels share, which is built the first time that its key comes.
    shared_function: Callable[[Hashable, Callable[[], Function]], str]
    number: Size = 0
    count: Size = 1
    scratch: Value | None = None
    scratch_bytes: Size = 0

    def share(self, extent: Size) -> tuple[Size, Size]:
        """This task's part of the indices below `extent`."""
        if self.count == 1:
            return 0, extent
        total = extent if isinstance(extent, int) else self.b.name(self.b.size(extent), None)
        start, stop = (self.b.quotient(total * (self.number + n), self.count) for n in (0, 1))
        return start, stop

    @contextmanager
    def alone(self) -> Iterator[None]:
        """Meanwhile, it shares no work with the other tasks."""
        place, self.number, self.count = (self.number, self.count), 0, 1
        yield
        self.number, self.count = place

    def allocate(self, element: ScalarType, length: Size) -> Value:
        assert self.scratch is not None
        start = self.scratch_bytes
        self.scratch_bytes += ceil_div(length * (element.bits // 8), CACHE_LINE) * CACHE_LINE
        return self.b.view(self.scratch, start, element, length)


@dataclass
class Kernel:
    task: Task
    op: Op
    inputs: Mapping[Value, Buffer]
    results: Mapping[Value, Buffer]

    @property
    def b(self) -> SizeBuilder:
        return self.task.b

    @property
    def body(self) -> Region:
        return self.op.regions[0]

    @cached_property
    def outputs(self) -> list[Output]:
        return outputs_of(self.body)

    def ops_named(self, name: str) -> list[Op]:
        return ops_named(self.body, name)

    def schedule(self, kind: type[S]) -> S:
        schedule = schedule_of(self.op, self.task.cpu)
        assert isinstance(schedule, kind)
        return schedule

    def stage(self, op: Op, buffers: Mapping[Value, Buffer]) -> Kernel:
        """One of the kernels in a chain."""
        (body,) = op.regions
        pairs = zip(body.args, map(beneath_reshapes, op.operands), strict=True)
        inputs = {argument: buffers[value] for argument, value in pairs if value in buffers}
        results = zip(body.yielded, op.results, strict=True)
        return Kernel(self.task, op, inputs, {inner: buffers[outer] for inner, outer in results})

    @cached_property
    def epilogue_inputs(self) -> list[Value]:
        """Those that it reads element for element."""
        read = aligned_values([output.core for output in self.outputs])
        return [value for value in read if value in self.inputs]

    @property
    def epilogue_buffers(self) -> list[Buffer]:
        return [*self.results.values(), *(self.inputs[value] for value in self.epilogue_inputs)]

    @property
    def epilogue_itemsize(self) -> int:
        """Of the widest elements that the epilogue reads or writes."""
        return max(
            tensor_type(each).dtype.itemsize for each in (*self.results, *self.epilogue_inputs)
        )

    def prefetch_epilogue(self, anchor: Value, index: Index) -> None:
        """Asks for the cache lines that the epilogue will touch for an element of `anchor`."""
        for value in self.epilogue_inputs:
            self.prefetch(self.inputs[value], linearize(index, shape_of(anchor)))
        for output in self.outputs:
            offset = output.offset(reshape_index(index, shape_of(anchor), shape_of(output.core)))
            self.prefetch(self.results[output.value], offset)

    def prefetch(self, buffer: Buffer, offset: Size) -> None:
        if buffer.settled:  # otherwise it is scratch, which is in cache
            self.b.effect("kiln.prefetch", [buffer.memory, self.b.size(offset)])

    def write_epilogue(self, anchor: Value, index: Index, lanes: Lanes, element: Value) -> None:
        """Takes an element of `anchor` through the elementwise epilogue, into the results."""
        reader = Reader(self, lanes, {anchor: element})
        for output in self.outputs:
            reader.write(output, reshape_index(index, shape_of(anchor), shape_of(output.core)))

    def store(self, result: Value, offset: Size, lanes: Lanes, element: Value) -> None:
        buffer = self.results[result]
        stored = elementwise.to_storage(self.b, element, tensor_type(result).dtype)
        self.b.store(buffer.memory, offset - buffer.first, lanes, stored)


@dataclass
class Reader:
    """Computes elements of a kernel's values within one loop body.

    A value in `given` is in a register already, and fusion has made sure that it is the one wanted.
    """

    kernel: Kernel
    lanes: Lanes
    given: Mapping[Value, Value] = field(default_factory=dict)
    known: dict[tuple[Value, Index], Value] = field(default_factory=dict)

    def write(self, output: Output, index: Index) -> None:
        element = self.read(output.core, index)
        self.kernel.store(output.value, output.offset(index), self.lanes, element)

    def read(self, value: Value, index: Index) -> Value:
        if value in self.given:
            return self.given[value]
        if (value, index) not in self.known:
            self.known[value, index] = self._compute(value, index)
        return self.known[value, index]

    def operands(self, values: Sequence[Value], index: Index) -> list[Value]:
        return [self.read(value, stretched_index(index, shape_of(value))) for value in values]

    def _compute(self, value: Value, index: Index) -> Value:
        b, op, dtype = self.kernel.b, value.op, tensor_type(value).dtype
        if op is None:
            buffer = self.kernel.inputs[value]
            offset = buffer.offset(index, shape_of(value))
            stored = b.load(buffer.memory, offset, self.lanes, settled=buffer.settled)
            return elementwise.from_storage(b, stored, dtype)
        if op.name in kiln.VIEWS:
            return self.read(op.operands[0], operand_index(op, index))
        match op.name:
            case kiln.CONSTANT:
                return b.constant(op.attrs["value"].item(), register_type(dtype))
            case kiln.IOTA:
                return b.size(index[0], I64)
            case kiln.FROM_DIMS:
                chosen = self._choose(op.attrs["values"], linearize(index, shape_of(value)))
                return elementwise.cast(b, chosen, DType.i64, dtype)
            case kiln.GATHER:
                return self._gather(op, index)
        fn = op.attrs["fn"]
        if compound := compound_of(fn, value):
            xs, b.loc = self.operands(compound.operands, index), op.loc
            return compound.compute(b, *xs)
        xs, source = self.operands(op.operands, index), tensor_type(op.operands[-1]).dtype
        b.loc = op.loc
        if fn in ("cast", "bitcast"):
            return (elementwise.cast if fn == "cast" else elementwise.bitcast)(
                b, xs[0], source, dtype
            )
        return elementwise.scalar_function(b, fn, source, *xs)

    def _choose(self, sizes: Sequence[Size], position: Size) -> Value:
        b = self.kernel.b
        if isinstance(position, int):
            return b.size(sizes[position], I64)
        chosen = b.size(sizes[0], I64)
        for number, size in enumerate(sizes[1:], 1):
            chosen = b.select(
                b.compare("eq", b.size(position, I64), number), b.size(size, I64), chosen
            )
        return chosen

    def _gather(self, op: Op, index: Index) -> Value:
        b, (table, *indices) = self.kernel.b, op.operands
        before, middle, after = split_gather_index(op, index)
        positions = []
        sizes = shape_of(table)[len(before) :]
        for value, position, size in zip(
            indices, self.operands(indices, middle), sizes, strict=False
        ):
            element, last = register_type(tensor_type(value).dtype), size - 1
            if element == I32 and bounds(size)[1] >= 2**31:
                last = size_min(last, 2**31 - 1)
            below_end = b.apply("arith.minsi", position, b.resize(b.size(last), element))
            positions.append(b.name(b.apply("arith.maxsi", below_end, 0), size))
        return self.read(table, (*before, *positions, *after))
