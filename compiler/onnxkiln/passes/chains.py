"""Joins kernels that hand each other whole rows into a `kiln.chain`.

A chain runs its kernels on a few rows at a time, so what passes between them stays in cache and is
never stored whole. That makes attention blockwise, however a model spells it, and Winograd too.
The layers of a convolutional network hand on lines of their images: see line_chains.py.
"""

from __future__ import annotations

from collections import Counter

from onnxkiln.diagnostics import Location
from onnxkiln.ir import Builder, Function, Op, Region, Value
from onnxkiln.microkernels.forms import form_of
from onnxkiln.passes.fusion import clone_op, start_region
from onnxkiln.passes.line_chains import find_line_chains
from onnxkiln.passes.rewrite import Settings, with_body
from onnxkiln.prims import kiln
from onnxkiln.prims.constants import is_constant
from onnxkiln.prims.derived import derived_weights
from onnxkiln.prims.index_maps import count_of, typical_count, view_chain
from onnxkiln.prims.queries import anchor_of, beneath_reshapes, inputs_of, tensor_type
from onnxkiln.schedules.attributes import BY_LINES, BY_ROWS
from onnxkiln.schedules.chain_rows import ChainRows, chain_rows, swaps_batch_and_rows
from onnxkiln.target import Target, Tuning


def form_chains(entry: Function, settings: Settings) -> Function:
    derived = set(derived_weights(entry.body))
    return with_body(entry, _form_chains(entry.body, {}, settings.target, derived))


def _form_chains(
    region: Region, new: dict[Value, Value], target: Target, derived: set[Value]
) -> Region:
    builder = start_region(region, new)
    uses = Counter(
        beneath_reshapes(value)
        for op in region.ops
        if op.name != kiln.RESHAPE
        for value in inputs_of(op)
    )
    by_lines = find_line_chains(region, uses, target.tuning)
    chained = {kernel for kernels in by_lines.values() for kernel in kernels}
    for op in region.ops:
        kernels = by_lines.get(op) or _feeders(op, uses)
        rows = chain_rows(kernels) if chained.isdisjoint(kernels) else None
        if op in by_lines or (rows and _pays(kernels, rows, target.tuning, derived)):
            chained.update(kernels)
            results = _build_chain(BY_LINES if op in by_lines else BY_ROWS, kernels, builder, new)
        else:
            regions = list(op.regions)
            if op.name in kiln.CONTROL:
                regions = [_form_chains(inner, new, target, derived) for inner in regions]
            results = clone_op(op, builder, [new[value] for value in op.operands], regions).results
        new.update(zip(op.results, results, strict=True))
    return builder.region


def _feeders(last: Op, uses: Counter[Value]) -> list[Op]:
    """Up to three kernels that end in `last`, each the only user of the one before."""
    kernels = [last] if last.name == kiln.KERNEL else []
    while 0 < len(kernels) < 3 and (argument := _row_input(kernels[0])) is not None:
        (body,) = kernels[0].regions
        source = beneath_reshapes(kernels[0].operands[body.args.index(argument)])
        producer = source.op
        if producer is None or producer.name != kiln.KERNEL or uses[source] != 1:
            break
        if len(producer.results) > 1:
            break
        kernels.insert(0, producer)
    return kernels


def _row_input(kernel: Op) -> Value | None:
    """The argument that the anchor walks, if nothing else in the kernel reads it differently."""
    (body,) = kernel.regions
    anchor = anchor_of(body)
    if anchor is None:
        return None
    source = anchor.operands[0]
    if anchor.name == kiln.CONTRACT and swaps_batch_and_rows(source):
        source = source.op.operands[0] if source.op else source
    source = beneath_reshapes(source)
    if source.op is not None:
        return None
    aliases, readers = {source}, []
    for op in body.ops:
        if not aliases.isdisjoint(op.operands):
            readers.append(op)
            if op.name in (kiln.RESHAPE, kiln.TRANSPOSE):
                aliases.add(op.result)
    if anchor.name == kiln.REDUCE:
        return source if _keeps_order(body) else None
    computing = [op for op in readers if op.name not in (kiln.RESHAPE, kiln.TRANSPOSE)]
    return (
        source if computing == [anchor] and len(aliases & set(anchor.operands[1:])) == 0 else None
    )


def _keeps_order(body: Region) -> bool:
    """Whether it moves no element that has as many fellows as its result."""
    count = count_of(body.yielded[0])
    moving = (op for op in body.ops[:-1] if op.name not in (kiln.MAP, kiln.RESHAPE, kiln.REDUCE))
    return all(count_of(value) != count for op in moving for value in op.operands)


def _pays(kernels: list[Op], rows: ChainRows, tuning: Tuning, derived: set[Value]) -> bool:
    """Each block of rows reads all the panels of its batch again.

    Weights must therefore stay in cache. Keys and values need not: the scores between them grow
    with the square of their length, and would cost more to store.
    """
    for kernel in kernels:
        (body,) = kernel.regions
        for op in (op for op in body.ops if op.name == kiln.CONTRACT):
            if form_of(op).has_codes:
                return False  # each few rows would decode the weights again
            argument = view_chain(op.operands[1])[0]
            if argument not in body.args:
                continue
            panels = beneath_reshapes(kernel.operands[body.args.index(argument)])
            type = tensor_type(op.operands[1])
            size = typical_count(type.shape[len(rows.batch) :]) * type.dtype.itemsize
            if (is_constant(panels) or panels in derived) and size > tuning.chained_bytes:
                return False
    return 0 not in (*rows.batch, rows.count, *rows.lengths)


def _build_chain(
    kind: str, kernels: list[Op], builder: Builder, new: dict[Value, Value]
) -> tuple[Value, ...]:
    """The first kernels were copied already, and are now dead."""
    inner, operands = Builder(Region(), builder.loc), []
    inside: dict[Value, Value] = {}

    def lookup(value: Value) -> Value:
        if value not in inside:
            if beneath_reshapes(value).op in kernels and value.op is not None:
                inside[value] = clone_op(value.op, inner, [lookup(value.op.operands[0])], []).result
            else:
                operands.append(new[value])
                inner.region.args.append(inside.setdefault(value, Value(value.type)))
        return inside[value]

    for kernel in kernels:
        copied = clone_op(kernel, inner, [lookup(v) for v in kernel.operands], list(kernel.regions))
        inside.update(zip(kernel.results, copied.results, strict=True))
    inner.create(kiln.YIELD, copied.results)
    builder.loc = Location.fuse(kernel.loc for kernel in kernels)
    types = [result.type for result in copied.results]
    return builder.create(kiln.CHAIN, operands, types, {"kind": kind}, [inner.region]).results
