"""The lines of an image, [N, lines, ...], as the kernels of a `kiln.chain` hand them on."""

from __future__ import annotations

from itertools import pairwise

from onnxkiln.basics.records import record
from onnxkiln.ir import Op, Region, Shape, Value
from onnxkiln.prims import kiln
from onnxkiln.prims.index_maps import (
    Index,
    count_of,
    generic_index,
    operand_index,
    reshape_index,
    result_index,
    shape_of,
    store_path,
    stretched_index,
)
from onnxkiln.prims.queries import anchor_of, beneath_reshapes
from onnxkiln.symbolic import Size, bounds, stride_of, symbol

LINE_AXES = 2  # of images and lines, which the chain loops over
_LEAST_RANK = 4


@record
class Link:
    """Line h of one kernel needs `span` lines of the result before, from h * `stride` on."""

    stride: int
    span: int
    border: int  # the lines of padding that come before those computed


def chain_links(kernels: list[Op]) -> list[Link] | None:
    """If each kernel links to the next, and at most one reads several lines for each of its own."""
    links = [link for pair in pairwise(kernels) if (link := line_link(*pair))]
    is_whole = 0 < len(links) == len(kernels) - 1
    return links if is_whole and sum(link.span > 1 for link in links) <= 1 else None


def line_link(producer: Op, consumer: Op) -> Link | None:
    (first,), (second,) = producer.regions, consumer.regions
    pairs = zip(second.args, consumer.operands, strict=True)
    handed = [argument for argument, value in pairs if beneath_reshapes(value).op is producer]
    if len(handed) != 1 or len(producer.results) != 1 or not lines_of(first):
        return None
    if not (lines := lines_of(second)) or shape_of(handed[0])[:2] != shape_of(producer.result)[:2]:
        return None
    written, read = _written_index(first), _read_index(second, handed[0])
    if written is None or read is None or shape_of(producer.result)[0] != lines[0]:
        return None
    (image, line), (own_image, own_line) = _place(first), _place(second)
    border = written[1] - line
    stride = 1 if isinstance(own_line, int) else stride_of(read[1], own_line)
    if (written[0], read[0]) != (image, own_image) or not isinstance(border, int):
        return None
    if not isinstance(stride, int) or stride < 1:
        return None
    least, most = bounds(read[1] - stride * own_line)
    # A tile takes the lines of a window a fixed distance apart, which they are not in a ring.
    most_span = 1 if _anchor(second).name == kiln.CONTRACT else 16
    return Link(stride, int(most) + 1, border) if 0 <= least <= most < most_span else None


def lines_of(body: Region) -> Shape:
    """The images and lines that a kernel can compute one by one, or nothing."""
    anchor = anchor_of(body)
    if anchor is None or sum(op.name in kiln.ANCHORS for op in body.ops) > 1:
        return ()
    shape = shape_of(anchor.result)
    if anchor.name == kiln.CONTRACT:
        shape = shape[anchor.attrs["batch"] :]
    elif anchor.name != kiln.REDUCE or min(anchor.attrs["axes"], default=0) < 2:
        return ()
    return shape[:2] if len(shape) >= _LEAST_RANK and 0 not in shape else ()


def _anchor(body: Region) -> Op:
    anchor = anchor_of(body)
    assert anchor is not None
    return anchor


def _place(body: Region) -> tuple[Size, ...]:
    lines = lines_of(body)
    symbols = (symbol(name, extent=n) for name, n in zip(("@image", "@line"), lines, strict=True))
    return stretched_index(tuple(symbols), lines)


def _any_index(body: Region, value: Value) -> Index:
    """Into the anchor's result or first operand, at `_place`."""
    start, shape = _anchor(body).attrs.get("batch", 0), shape_of(value)
    index = generic_index(shape)
    return stretched_index((*index[:start], *_place(body), *index[start + 2 :]), shape)


def _written_index(body: Region) -> Index | None:
    source, (core, path) = _anchor(body).result, store_path(body.yielded[0])
    if count_of(core) != count_of(source):
        return None
    index = reshape_index(_any_index(body, source), shape_of(source), shape_of(core))
    for op in path:
        index = result_index(op, index)
    return index if len(index) >= _LEAST_RANK else None


def _read_index(body: Region, argument: Value) -> Index | None:
    """If the argument goes to the anchor by one way, and nowhere else."""
    anchor, way = _anchor(body), [argument]
    while len(users := [op for op in body.ops for each in op.operands if each is way[-1]]) == 1:
        if users[0].name not in (*kiln.VIEWS, kiln.MAP):
            break
        way.append(users[0].result)
    if users != [anchor] or anchor.operands[0] is not way[-1]:
        return None
    index = _any_index(body, way[-1])
    for value, operand in pairwise(reversed(way)):
        assert value.op is not None
        is_view = value.op.name in kiln.VIEWS
        index = operand_index(value.op, index) if is_view else index
        index = stretched_index(index, shape_of(operand))
    return index if len(index) >= _LEAST_RANK else None
