"""The rows on which the kernels of a `kiln.chain` agree."""

from __future__ import annotations

from onnxkiln.basics.records import record
from onnxkiln.ir import Op, Shape, Value, element_count
from onnxkiln.prims import kiln
from onnxkiln.prims.index_maps import count_of, shape_of
from onnxkiln.prims.patterns import made_by, matches
from onnxkiln.prims.queries import anchor_of
from onnxkiln.symbolic import Size

_SWAPS_BATCH_AND_ROWS = made_by(kiln.TRANSPOSE, perm=(1, 0, 2))


@record
class ChainRows:
    """How a chain divides its work: `count` rows for each index into `batch`."""

    batch: Shape
    count: Size
    lengths: tuple[Size, Size]  # of a row, as the first and the second kernel hand it on


def chain_rows(kernels: list[Op]) -> ChainRows | None:
    """The rows that three kernels agree on, if each needs only its own rows from the one before."""
    if len(kernels) != 3:
        return None
    bodies = [kernel.regions[0] for kernel in kernels]
    anchors = [anchor for anchor in map(anchor_of, bodies) if anchor]
    handed = [op for body in bodies[:2] if (op := body.yielded[0].op)]
    if any(op.name in (kiln.PAD, kiln.GATHER) for body in bodies[:2] for op in body.ops):
        return None
    match [anchor.name for anchor in anchors]:
        case [kiln.CONTRACT, kiln.REDUCE, kiln.CONTRACT]:
            return _attention_rows(anchors, handed)
        case [kiln.TRANSFORM, kiln.CONTRACT, kiln.TRANSFORM]:
            return _winograd_rows(anchors, handed)
    return None


def _attention_rows(anchors: list[Op], handed: list[Op]) -> ChainRows | None:
    first, middle, last = anchors
    passed = [first.result, middle.operands[0], handed[1].result, last.operands[0]]
    length, space = shape_of(first.result)[-1], shape_of(middle.operands[0])
    same_rows = _contract_rows(first) == _contract_rows(last) and middle.attrs["axes"] == (
        len(space) - 1,
    )
    same_rows &= space[-1] == length == shape_of(last.operands[0])[-1]
    in_order = all(op.name != kiln.COPY for op in handed) and not swaps_batch_and_rows(passed[-1])
    if same_rows and in_order and len(set(map(count_of, passed))) == 1:
        return ChainRows(*_contract_rows(first), (length, length))
    return None


def _winograd_rows(anchors: list[Op], handed: list[Op]) -> ChainRows | None:
    first, middle, last = anchors
    if handed[0] is not first or first.attrs["image"] or handed[1].name != kiln.COPY:
        return None
    samples, products = middle.operands[0], handed[1].operands[0]
    if not (swaps_batch_and_rows(samples) and swaps_batch_and_rows(products)):
        return None
    points, count, channels = shape_of(samples)
    lengths = points * channels, points * shape_of(products)[-1]
    return (
        ChainRows((), count, lengths) if _tile_count(first) == count == _tile_count(last) else None
    )


def _tile_count(transform: Op) -> Size:
    shape = shape_of(transform.operands[0])
    return element_count(shape[: 1 + (len(shape) - 2) // 3 * 2])


def _contract_rows(op: Op) -> tuple[Shape, Size]:
    shape, batch = shape_of(op.result), op.attrs["batch"]
    return shape[:batch], element_count(shape[batch:-1])


def swaps_batch_and_rows(value: Value) -> bool:
    return matches(_SWAPS_BATCH_AND_ROWS, value)
