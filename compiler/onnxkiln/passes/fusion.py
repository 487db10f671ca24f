"""Wraps each group of ops in a `kiln.kernel`, whose operands and results are dense in memory.

Outside the kernels remain only constants, reshapes, checks, sizes, control flow, sorts and nonces.
"""

from __future__ import annotations

import numpy as np

from onnxkiln.diagnostics import CompileError, Location, ModelError
from onnxkiln.ir import Builder, DType, Function, Op, Region, TensorType, Value
from onnxkiln.microkernels.forms import check_form
from onnxkiln.passes.grouping import Group, find_groups, users_beneath_views
from onnxkiln.passes.rewrite import Settings, with_body
from onnxkiln.prims import kiln
from onnxkiln.prims.constants import constant_of, may_change, recipe_of
from onnxkiln.prims.index_maps import count_of, shape_of, view_chain
from onnxkiln.prims.queries import beneath_reshapes, inputs_of, tensor_type

_FREE = kiln.VIEWS | kiln.SOURCES


def form_kernels(entry: Function, settings: Settings) -> Function:
    if any(op.name in (*kiln.REPLACED, kiln.KERNEL) for op in entry.body.walk()):
        return entry  # layouts have not been chosen yet, or kernels are formed already
    for op in entry.body.walk():
        try:
            check_kernel_op(op)
        except ModelError as error:
            raise CompileError([error.at(op.loc)]) from None
    return with_body(entry, _form_kernels(_store_views(entry.body, {}), {}))


def check_kernel_op(op: Op) -> None:
    for value in (*op.operands, *op.results):
        if (dtype := tensor_type(value).dtype).is_narrow:
            help = "run `expand-narrow-types` before `form-kernels`"
            raise ModelError("type-mismatch", f"a kernel cannot hold {dtype}", help=help)
    if op.name == kiln.CONTRACT:
        check_form(op)


def clone_op(op: Op, builder: Builder, operands: list[Value], regions: list[Region]) -> Op:
    builder.loc = op.loc
    return builder.create(op.name, operands, [v.type for v in op.results], op.attrs, regions)


def start_region(region: Region, new: dict[Value, Value]) -> Builder:
    new.update((argument, Value(argument.type)) for argument in region.args)
    return Builder(Region([new[argument] for argument in region.args]), Location())


def _store_views(region: Region, new: dict[Value, Value]) -> Region:
    """Inserts a `kiln.copy` where an op outside any kernel needs a view's elements in memory."""
    builder = start_region(region, new)
    copies: dict[Value, Value] = {}

    def stored(value: Value, *, always: bool = False) -> Value:
        if _is_stored(value) and not always:
            return value
        if value not in copies:
            builder.loc = value.op.loc if value.op else builder.loc
            copies[value] = builder.create(kiln.COPY, [value], [value.type]).result
        return copies[value]

    for op in region.ops:
        operands = [new[value] for value in op.operands]
        regions = []
        if op.regions:
            captured = {v: stored(new[v]) for v in inputs_of(op) if v in new}
            regions = [_store_views(inner, dict(captured)) for inner in op.regions]
        if op.name == kiln.YIELD:
            # A loop overwrites its arguments one by one, so none may be passed on in another place.
            for position, value in enumerate(operands):
                own = builder.region.args[max(position - 1, 0) : position]
                if beneath_reshapes(value) in set(builder.region.args) - set(own):
                    operands[position] = stored(value, always=True)
        if op.name not in kiln.KERNEL_OPS | _FREE and not _is_known_size(op):
            operands = [stored(value) for value in operands]
        if op.name == kiln.COPY and _is_stored(operands[0]):
            new[op.result] = operands[0]
        else:
            new.update(
                zip(op.results, clone_op(op, builder, operands, regions).results, strict=True)
            )
    return builder.region


def _is_stored(value: Value) -> bool:
    source = beneath_reshapes(value).op
    return source is None or source.name not in _FREE


def _is_known_size(op: Op) -> bool:
    source = op.operands[0].op if op.name == kiln.TO_DIM else None
    return source is not None and source.name == kiln.FROM_DIMS


def _form_kernels(region: Region, new: dict[Value, Value]) -> Region:
    builder = start_region(region, new)
    groups, users = find_groups(region.ops), users_beneath_views(region.ops)
    order = {op: position for position, op in enumerate(region.ops)}

    def outside(value: Value) -> Value:
        """Reshapes and sizes are rebuilt where they are needed, after the kernel they look at."""
        if value not in new:
            assert value.op is not None
            operands = [outside(each) for each in value.op.operands]
            new[value] = clone_op(value.op, builder, operands, []).result
        return new[value]

    for op in region.ops:
        if op.name in _FREE:
            continue
        if (group := groups.get(op)) is None:
            defined = {v for inner in op.regions for v in _definitions(inner)}
            captured = {v: outside(v) for v in inputs_of(op) if v not in defined}
            regions = [_form_kernels(inner, dict(captured)) for inner in op.regions]
            copied = clone_op(op, builder, [captured[value] for value in op.operands], regions)
            new.update(zip(op.results, copied.results, strict=True))
        elif op is group.ops[-1]:
            group.ops.sort(key=order.__getitem__)
            members = set(group.ops)
            results = [each.result for each in group.ops if not users[each.result] <= members]
            body, inputs = _kernel_body(group, results, local=order)
            operands, types = [outside(value) for value in inputs], [v.type for v in results]
            builder.loc = Location.fuse(each.loc for each in group.ops)
            kernel = builder.create(kiln.KERNEL, operands, types, {}, [body])
            new.update(zip(results, kernel.results, strict=True))
    return builder.region


def _definitions(region: Region) -> list[Value]:
    nested = [v for op in region.walk() for inner in op.regions for v in inner.args]
    return [*region.args, *nested, *(value for op in region.walk() for value in op.results)]


def _kernel_body(
    group: Group, results: list[Value], local: dict[Op, int]
) -> tuple[Region, list[Value]]:
    """The group's ops with the views that they read, and the values that those look at."""
    builder = Builder(Region(), Location())
    inner: dict[Value, Value] = {}
    inputs: list[Value] = []
    tiled = {view_chain(v)[0] for op in group.ops if op.name in kiln.TILED for v in op.operands}
    # A scatter's tasks can share its updates by an index that they know to count.
    for index in (v for op in group.ops if op.name == kiln.SCATTER for v in op.operands[2:]):
        if _is_folded_iota(index):
            count, shape = count_of(index), {"shape": shape_of(index)}
            flat = TensorType(DType.i64, (count,))
            iota = builder.create(kiln.IOTA, [], [flat], {"count": count})
            inner[index] = builder.create(kiln.RESHAPE, [iota.result], [index.type], shape).result

    def inside(value: Value) -> Value:
        if value not in inner:
            op = value.op
            is_immediate = op is not None and _is_immediate(op) and value not in tiled
            if op is not None and ((op.name in _FREE and op in local) or is_immediate):
                inner[value] = clone_op(op, builder, [inside(v) for v in op.operands], []).result
            else:
                inputs.append(value)
                inner[value] = Value(value.type)
                builder.region.args.append(inner[value])
        return inner[value]

    for op in group.ops:
        inner[op.result] = clone_op(op, builder, [inside(v) for v in op.operands], []).result
    builder.create(kiln.YIELD, [inner[value] for value in results])
    return builder.region, inputs


def _is_folded_iota(value: Value) -> bool:
    if tensor_type(value).dtype is not DType.i64 or may_change(value):
        return False
    array = constant_of(value)
    return array is not None and np.array_equal(array.ravel(), np.arange(array.size))


def _is_immediate(op: Op) -> bool:
    is_literal = op.name == kiln.CONSTANT and recipe_of(op.result) is None
    return (
        is_literal and tensor_type(op.result).dtype is not DType.string and count_of(op.result) == 1
    )
