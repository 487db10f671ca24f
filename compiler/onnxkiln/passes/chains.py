"""Joins kernels that hand each other whole rows into a `kiln.chain`.

A chain runs its kernels on a few rows at a time, so what passes between them stays in cache and is
never stored whole. That makes attention blockwise, however a model spells it, and Winograd too.
"""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass

from onnxkiln.diagnostics import Location
from onnxkiln.ir import Builder, Module, Op, Region, Shape, Value, element_count
from onnxkiln.passes.fusion import beneath_reshapes, clone_op, start_region
from onnxkiln.passes.grouping import anchor_of, inputs_of
from onnxkiln.passes.rewrite import tensor_type, with_body
from onnxkiln.prims.index_maps import count_of, shape_of, typical_count
from onnxkiln.symbolic import Size
from onnxkiln.target import Target


@dataclass(frozen=True)
class Rows:
    """How a chain divides its work: `count` rows for each index into `batch`."""

    batch: Shape
    count: Size
    lengths: tuple[Size, Size]  # of a row, as the first and the second kernel hand it on


def form_chains(module: Module, target: Target) -> Module:
    return with_body(module, _form_chains(module.main.body, {}, target))


def _form_chains(region: Region, new: dict[Value, Value], target: Target) -> Region:
    builder = start_region(region, new)
    uses = Counter(
        beneath_reshapes(value)
        for op in region.ops
        if op.name != "kiln.reshape"
        for value in inputs_of(op)
    )
    chained: set[Op] = set()
    for op in region.ops:
        kernels = _feeders(op, uses)
        rows = chain_rows(kernels) if len(kernels) == 3 and chained.isdisjoint(kernels) else None
        if rows and _is_light(kernels, rows, target):
            chained.update(kernels)
            results = _build_chain(kernels, builder, new)
        else:
            regions = list(op.regions)
            if op.name in ("kiln.if", "kiln.while"):
                regions = [_form_chains(inner, new, target) for inner in regions]
            results = clone_op(op, builder, [new[value] for value in op.operands], regions).results
        new.update(zip(op.results, results, strict=True))
    return builder.region


def _feeders(last: Op, uses: Counter[Value]) -> list[Op]:
    """Up to three kernels that end in `last`, each the only user of the one before."""
    kernels = [last] if last.name == "kiln.kernel" else []
    while 0 < len(kernels) < 3 and (argument := _row_input(kernels[0])) is not None:
        (body,) = kernels[0].regions
        source = beneath_reshapes(kernels[0].operands[body.args.index(argument)])
        producer = source.op
        if producer is None or producer.name != "kiln.kernel" or uses[source] != 1:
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
    if anchor.name == "kiln.contract" and _swaps_batch_and_rows(source):
        source = source.op.operands[0] if source.op else source
    source = beneath_reshapes(source)
    if source.op is not None:
        return None
    aliases, readers = {source}, []
    for op in body.ops:
        if not aliases.isdisjoint(op.operands):
            readers.append(op)
            if op.name in ("kiln.reshape", "kiln.transpose"):
                aliases.add(op.result)
    if anchor.name == "kiln.reduce":
        return source if _keeps_order(body) else None
    computing = [op for op in readers if op.name not in ("kiln.reshape", "kiln.transpose")]
    return (
        source if computing == [anchor] and len(aliases & set(anchor.operands[1:])) == 0 else None
    )


def _swaps_batch_and_rows(value: Value) -> bool:
    return value.op is not None and value.op.attrs.get("perm") == (1, 0, 2)


def _keeps_order(body: Region) -> bool:
    """Whether it moves no element that has as many fellows as its result."""
    count = count_of(body.yielded[0])
    moving = (
        op for op in body.ops[:-1] if op.name not in ("kiln.map", "kiln.reshape", "kiln.reduce")
    )
    return all(count_of(value) != count for op in moving for value in op.operands)


def chain_rows(kernels: list[Op]) -> Rows | None:
    """The rows that three kernels agree on, if each needs only its own rows from the one before."""
    bodies = [kernel.regions[0] for kernel in kernels]
    anchors = [anchor for anchor in map(anchor_of, bodies) if anchor]
    handed = [op for body in bodies[:2] if (op := body.yielded[0].op)]
    if any(op.name in ("kiln.pad", "kiln.gather") for body in bodies[:2] for op in body.ops):
        return None
    match [anchor.name for anchor in anchors]:
        case ["kiln.contract", "kiln.reduce", "kiln.contract"]:
            return _attention_rows(anchors, handed)
        case ["kiln.transform", "kiln.contract", "kiln.transform"]:
            return _winograd_rows(anchors, handed)
    return None


def _attention_rows(anchors: list[Op], handed: list[Op]) -> Rows | None:
    first, middle, last = anchors
    passed = [first.result, middle.operands[0], handed[1].result, last.operands[0]]
    length, space = shape_of(first.result)[-1], shape_of(middle.operands[0])
    same_rows = _contract_rows(first) == _contract_rows(last) and middle.attrs["axes"] == (
        len(space) - 1,
    )
    same_rows &= space[-1] == length == shape_of(last.operands[0])[-1]
    in_order = all(op.name != "kiln.copy" for op in handed) and not _swaps_batch_and_rows(
        passed[-1]
    )
    if same_rows and in_order and len(set(map(count_of, passed))) == 1:
        return Rows(*_contract_rows(first), (length, length))
    return None


def _winograd_rows(anchors: list[Op], handed: list[Op]) -> Rows | None:
    first, middle, last = anchors
    if handed[0] is not first or first.attrs["image"] or handed[1].name != "kiln.copy":
        return None
    samples, products = middle.operands[0], handed[1].operands[0]
    if not (_swaps_batch_and_rows(samples) and _swaps_batch_and_rows(products)):
        return None
    points, count, channels = shape_of(samples)
    lengths = points * channels, points * shape_of(products)[-1]
    return Rows((), count, lengths) if _tile_count(first) == count == _tile_count(last) else None


def _tile_count(transform: Op) -> Size:
    shape = shape_of(transform.operands[0])
    return element_count(shape[: 1 + (len(shape) - 2) // 3 * 2])


def _contract_rows(op: Op) -> tuple[Shape, Size]:
    shape, batch = shape_of(op.result), op.attrs["batch"]
    return shape[:batch], element_count(shape[batch:-1])


def _is_light(kernels: list[Op], rows: Rows, target: Target) -> bool:
    """Each block of rows reads all the panels of its batch again, so they must stay in cache."""
    for op in (op for kernel in kernels for op in kernel.regions[0].ops):
        if op.name == "kiln.contract":
            panels = tensor_type(op.operands[1])
            size = typical_count(panels.shape[len(rows.batch) :]) * panels.dtype.itemsize
            if size > target.l2_bytes * (2 if rows.batch else 0.6):
                return False
    return 0 not in (*rows.batch, rows.count, *rows.lengths)


def _build_chain(kernels: list[Op], builder: Builder, new: dict[Value, Value]) -> tuple[Value, ...]:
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
    inner.create("kiln.yield", copied.results)
    builder.loc = Location.fuse(kernel.loc for kernel in kernels)
    types = [result.type for result in copied.results]
    return builder.create("kiln.chain", operands, types, {}, [inner.region]).results
