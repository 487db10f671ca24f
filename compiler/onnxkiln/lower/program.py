"""Builds an entry's function: it finds memory, checks sizes, and calls the kernels in order."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from onnxkiln.diagnostics import CompileError, ModelError
from onnxkiln.diagnostics.wording import failure_prefix
from onnxkiln.ir import Function, Module, Op, Region, Value, element_count
from onnxkiln.loops.ops import I64, INDEX
from onnxkiln.loops.sizes import SCALAR, SizeBuilder
from onnxkiln.loops.unused import remove_unused
from onnxkiln.lower.buffers import Buffers
from onnxkiln.lower.functions import KernelFunctions, OnKernel, buffer_type
from onnxkiln.prims import kiln
from onnxkiln.prims.index_maps import count_of, shape_of
from onnxkiln.prims.queries import beneath_reshapes, tensor_type
from onnxkiln.prims.tensor import replaced
from onnxkiln.schedules.kernels import kind_of, multiply_adds_in
from onnxkiln.symbolic import Dim, Size
from onnxkiln.target import Target

_FILLS_BUFFERS = kiln.OUTSIDE - kiln.NO_MEMORY - kiln.CONTROL


def lower(
    module: Module, target: Target, profile: bool = False, on_kernel: OnKernel | None = None
) -> Module:
    """From the `fused` stage, with its schedules chosen, to `loops`."""
    kernels = KernelFunctions(target, on_kernel)
    entries = [_lower_entry(entry, kernels, profile) for entry in module.entries]
    return Module([*entries, *kernels.all()], dict(module.attrs))


def _lower_entry(entry: Function, kernels: KernelFunctions, profile: bool) -> Function:
    program = _Program(entry, kernels, profile)
    try:
        program.build()
    except ModelError as error:
        raise CompileError([error.at(program.b.loc.leaves()[0])]) from None
    remove_unused(program.b.region, set())
    return replace(entry, body=program.b.region, attrs={})


class _Program:
    def __init__(self, entry: Function, kernels: KernelFunctions, profile: bool) -> None:
        self.body, self.profile = entry.body, profile
        self.b = SizeBuilder(entry.loc, has_fma=kernels.target.cpus[0].has_fma)
        self.kernels, self.buffers = kernels, Buffers(self.b, self.body)
        self.deriving = dict.fromkeys(each.op for each in self.buffers.derived if each.op)

    def build(self) -> None:
        b = self.b
        bound = set()
        for position, value in enumerate(self.body.args):
            (self.buffers[value],) = b.effect(
                "kiln.input", (), [buffer_type(value)], index=position
            )
            for axis, size in enumerate(shape_of(value)):
                if isinstance(size, Dim) and size not in bound:
                    bound.add(size)
                    b.bind(
                        size, *b.effect("kiln.input_size", (), [INDEX], index=position, axis=axis)
                    )
        self.buffers.reserve_arena()
        if self.deriving:
            self.derive_weights()
        self.run(self.body)
        for position, value in enumerate(self.body.yielded):
            is_cache = value.op is not None and value.op.name == kiln.PRESENT
            if self.buffers.direct.get(beneath_reshapes(value)) != position and not is_cache:
                self.buffers.copy(self.buffers.output(position), value)
        b.effect("func.return")

    def derive_weights(self) -> None:
        def find(value: Value) -> None:
            if (op := beneath_reshapes(value).op) and op not in self.deriving:
                for each in op.operands:
                    find(each)
                self.step(op)

        def fill() -> None:
            for op in self.deriving:
                for each in op.operands:
                    find(each)
                self.b.loc = op.loc
                self.launch(op)
            self.b.effect("kiln.keep_derived")

        self.buffers.place_derived()
        (is_first,) = self.b.effect("kiln.must_derive", (), [INDEX])
        self.b.if_else(self.b.compare("ne", is_first, 0), fill)

    def scalar(self, value: Value) -> Value:
        return self.b.load(self.buffers[value], 0, SCALAR, settled=False)

    def truth(self, value: Value) -> Value:
        return self.b.compare("ne", self.scalar(value), 0)

    # Ops

    def run(self, region: Region) -> None:
        for op in (each for each in region.ops[:-1] if each not in self.deriving):
            self.b.loc = op.loc
            if op.name in _FILLS_BUFFERS:
                for result in op.results:
                    self.buffers[result] = self.buffers.allocate(result)
            self.step(op)

    def step(self, op: Op) -> None:
        b = self.b
        match op.name:
            case kiln.RESHAPE | kiln.FROM_DIMS | kiln.PRESENT:
                pass
            case kiln.DEFER:
                self.buffers[op.result] = self.buffers[op.operands[0]]
            case kiln.CACHE:
                self.open_cache(op)
            case kiln.APPEND:
                self.append(op)
            case kiln.CONSTANT:
                types = [buffer_type(op.result)]
                (self.buffers[op.result],) = b.effect(
                    "kiln.weights", (), types, value=op.attrs["value"]
                )
            case kiln.KERNEL | kiln.CHAIN:
                self.launch(op)
            case kiln.CHECK:
                holds = (
                    self.truth(op.operands[0])
                    if op.operands
                    else b.condition(op.attrs["condition"])
                )
                self.require(holds, op.attrs["message"], op.attrs["values"])
            case kiln.TO_DIM:
                source = op.operands[0].op
                if source is not None and source.name == kiln.FROM_DIMS:
                    b.bind(op.attrs["binds"][0], b.size(source.attrs["values"][0]))
                else:
                    b.bind(op.attrs["binds"][0], b.resize(self.scalar(op.operands[0]), INDEX))
            case kiln.SORT:
                *outer, length = shape_of(op.operands[0])
                sizes = map(b.size, (element_count(outer), length, op.attrs["count"]))
                b.effect("kiln.order", [*self.buffers.of([op.operands[0], op.result]), *sizes])
                self.measure("sort", 0, [*op.operands, op.result])
            case kiln.ROUTINE:
                words = [
                    *self.buffers.of((op.result, *op.operands)),
                    *map(b.size, op.attrs["sizes"]),
                ]
                b.effect("kiln.call_routine", words, function=op.attrs["function"])
                self.measure(op.attrs["function"], 0, [*op.operands, op.result])
            case kiln.NONCE:
                (nonce,) = b.effect("kiln.draw", (), [I64], **op.attrs)
                b.store(self.buffers[op.result], 0, SCALAR, nonce)
            case kiln.IF:
                self.branch(op)
            case kiln.WHILE:
                self.loop(op)
            case _:
                raise ModelError(
                    "unsupported", f"`{op.name}` must be inside a kernel at this stage"
                )

    def append(self, op: Op) -> None:
        kept = int(self.buffers.holds_already(op.result, op.operands[0]))
        start, copied = kept * count_of(op.operands[0]), op.operands[kept:]
        for piece in copied:
            self.buffers.copy(self.buffers[op.result], piece, start)
            start += count_of(piece)
        self.measure("append", 0, 2 * copied)

    def open_cache(self, op: Op) -> None:
        b, (past,), axis, binds = self.b, op.operands, op.attrs["axis"], op.attrs["binds"]
        shape = replaced(shape_of(past), axis, op.attrs["length"])
        sizes = map(b.size, (shape_of(past)[axis], op.attrs["kept"], *shape))
        place = {"index": op.attrs["output"], "axis": axis}
        (self.buffers[op.result],) = b.effect(
            "kiln.open_cache",
            [self.buffers[past], *sizes],
            [buffer_type(past)],
            **place,
            may_have_room=bool(binds),
        )
        for capacity in binds:
            b.bind(capacity, *b.effect("kiln.cache_capacity", (), [INDEX], **place))
        self.measure("cache", 0, [])

    def require(self, holds: Value, message: str, values: Sequence[Size] = ()) -> None:
        operands = [holds, *map(self.b.size, values)]
        self.b.effect("kiln.assert", operands, message=failure_prefix(self.b.loc) + message)

    def launch(self, op: Op) -> None:
        b, tensors = self.b, [*op.operands, *op.results]
        callee, sizes, shifts, scratch_bytes = self.kernels.call(op)
        operands = map(b.offset, self.buffers.of(op.operands), shifts)
        arguments = [*map(b.size, sizes), *operands, *self.buffers.of(op.results)]
        if callee.is_launched:
            shares = [b.size(op.attrs["tasks"]), b.size(scratch_bytes)]
            b.effect("kiln.launch", shares + arguments, callee=callee.name)
        else:
            b.effect("func.call", arguments, callee=callee.name)
        if op in self.deriving:
            return
        cache = self.buffers.in_place.get(op.results[0])
        if cache is not None:  # most of it is not touched
            tensors = [each for each in op.operands if each is not cache]
        self.measure(kind_of(op.regions[0]), 2 * multiply_adds_in(op.regions[0]), tensors)

    def measure(self, kind: str, flops: Size, tensors: Sequence[Value]) -> None:
        if self.profile:
            traffic = sum(count_of(each) * tensor_type(each).dtype.itemsize for each in tensors)
            self.b.effect("kiln.profile", [self.b.size(flops), self.b.size(traffic)], kind=kind)

    # Control flow. A value leaves a region as a copy, with those of its sizes that `op` binds.

    def hand_over(self, op: Op, results: Sequence[Value], values: Sequence[Value]) -> list[Value]:
        state, copied = [], []
        for result, value in zip(results, values, strict=True):
            state.append(memory := self.buffers.allocate(result, shape_of(value)))
            if not self.buffers.holds_already(result, value):
                self.buffers.copy(memory, value)
                copied += [value, value]  # read and written
            state += [self.b.size(shape_of(value)[axis]) for axis in _bound_axes(op, result)]
        self.b.loc = op.loc
        self.measure("hand-over", 0, copied)
        return state

    def take_over(self, op: Op, values: Sequence[Value], state: Sequence[Value]) -> None:
        remaining = iter(state)
        for value in values:
            self.buffers[value] = next(remaining)
            for axis in _bound_axes(op, value):
                self.b.bind(shape_of(value)[axis], next(remaining))

    def branch(self, op: Op) -> None:
        def side(region: Region) -> list[Value]:
            self.run(region)
            return self.hand_over(op, op.results, region.yielded)

        then, otherwise = (partial(side, region) for region in op.regions)
        self.take_over(op, op.results, self.b.if_else(self.truth(op.operands[0]), then, otherwise))

    def loop(self, op: Op) -> None:
        b, (region,) = self.b, op.regions
        carried, stacked = op.results[: len(region.args)], op.results[len(region.args) :]
        # The sizes of stacked rows that only the first iteration can tell.
        open_sizes = [(i, axis) for i, s in enumerate(stacked) for axis in _bound_axes(op, s)[1:]]

        def iteration(state: Sequence[Value]) -> list[Value]:
            trips, earlier = b.name(state[1], None), state[2 : 2 + len(open_sizes)]
            self.take_over(op, region.args, state[2 + len(open_sizes) :])
            self.run(region)
            b.loc = op.loc
            again, *values = region.yielded
            rows = values[len(carried) :]
            sizes = [b.size(shape_of(rows[i])[axis - 1]) for i, axis in open_sizes]
            for old, new in zip(earlier, sizes, strict=True):
                same = b.apply("arith.ori", b.compare("eq", old, new), b.compare("eq", state[1], 0))
                self.require(same, "a stacked value changes its shape between iterations")
            for result, row in zip(stacked, rows, strict=True):
                stack = self.buffers.allocate(result, (trips + 1, *shape_of(row)))
                self.buffers.copy(stack, row, trips * count_of(row))
            counters = [self.truth(again), b.size(trips + 1), *sizes]
            return counters + self.hand_over(op, carried, values[: len(carried)])

        counters = [self.truth(op.operands[0]), *[b.size(0)] * (1 + len(open_sizes))]
        _, trips, *state = b.while_loop(
            counters + self.hand_over(op, carried, op.operands[1:]), iteration
        )
        self.take_over(op, carried, state[len(open_sizes) :])
        for (i, axis), size in zip(open_sizes, state, strict=False):
            b.bind(shape_of(stacked[i])[axis], size)
        for result in stacked:
            b.bind(shape_of(result)[0], trips)
            self.buffers[result] = self.buffers.allocate(result)


def _bound_axes(op: Op, value: Value) -> list[int]:
    return [axis for axis, size in enumerate(shape_of(value)) if size in op.attrs["binds"]]
