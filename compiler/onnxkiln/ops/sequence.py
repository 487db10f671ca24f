"""Operators on sequences and optionals."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from itertools import accumulate

from onnxkiln.diagnostics import ModelError
from onnxkiln.ir import DType, Region, TensorType, Type, element_count
from onnxkiln.ir.onnx_types import ANY_SIZE, SequenceType, UnrankedType
from onnxkiln.ops.registry import Node, op
from onnxkiln.ops.support.appending import iterate_appending
from onnxkiln.ops.support.branching import by_number
from onnxkiln.ops.support.forks import Outcome
from onnxkiln.ops.support.joining import joined
from onnxkiln.ops.support.sequence_values import (
    MAX_ELEMENT_RANK,
    Data,
    Listed,
    Maybe,
    Packed,
    Sequential,
    merge_patterns,
    pattern_of,
    shape_row,
    wrapped,
)
from onnxkiln.ops.support.subgraphs import Body, with_steady_ranks
from onnxkiln.prims import Graph, Tensor, concat, gather, minimum, scatter, stack, where
from onnxkiln.symbolic import MAX_SIZE, Size, ceil_div, equal, less, less_equal, size_min

# A tensor split into more pieces than this gives a packed sequence, which costs no op per piece.
_MAX_LISTED = 1024


@op("SequenceEmpty")
def sequence_empty(*, dtype: int | None, node: Node) -> Listed:
    element = DType.from_code(1 if dtype is None else dtype)
    if element is None:
        raise ModelError("invalid-attribute", f"dtype {dtype} is no supported element type")
    return Listed(node.graph, element, ())


@op("SequenceConstruct")
def sequence_construct(*items: Tensor) -> Listed:
    return Listed(items[0].graph, items[0].dtype, items)


@op("SequenceLength")
def sequence_length(sequence: Sequential) -> Tensor:
    return sequence.graph.from_dim(sequence.length)


@op("SequenceAt")
def sequence_at(sequence: Sequential, position: Tensor) -> Outcome:
    index = _position(sequence, position, sequence.length - 1)
    if isinstance(sequence, Listed) and isinstance(index, int):
        return sequence.items[index]
    if isinstance(sequence, Listed) and len({item.shape for item in sequence.items}) == 1:
        return gather(stack(sequence.items), [sequence.graph.from_dim(index)])
    return _by_rank_at(sequence.packed(), index, lambda alike: alike.at(index))


def _by_rank_at(sequence: Packed, index: Size, build: Callable[[Packed], Tensor]) -> Outcome:
    """`build` is given the sequence as if all its elements had the rank of the one at `index`."""
    patterns = {len(each): (each,) for each in sequence.patterns if each is not None}
    if len(patterns) < 2:
        return build(sequence)
    graph = sequence.graph
    rank = graph.to_dim(gather(sequence.shapes, [graph.from_dim(index)])[0])
    return by_number(
        graph, rank, patterns, lambda n: build(replace(sequence, patterns=patterns[n]))
    )


@op("SequenceInsert")
def sequence_insert(sequence: Sequential, x: Tensor, position: Tensor | None = None) -> Sequential:
    if x.dtype is not sequence.dtype:
        raise ModelError("type-mismatch", f"{x} cannot join a sequence of {sequence.dtype}")
    index = sequence.length if position is None else _position(sequence, position, sequence.length)
    return _splice(sequence, index, index, Listed(x.graph, x.dtype, (x,)))


@op("SequenceErase")
def sequence_erase(sequence: Sequential, position: Tensor | None) -> Sequential:
    last = sequence.graph.constant(-1, DType.i64)
    index = _position(sequence, last if position is None else position, sequence.length - 1)
    return _splice(sequence, index, index + 1, Listed(sequence.graph, sequence.dtype, ()))


def _position(sequence: Sequential, position: Tensor, highest: Size) -> Size:
    graph, length = sequence.graph, sequence.length
    index = graph.to_dim(position)
    inside = less_equal(-length, index) * less_equal(index, highest)
    message = "position {} is out of range for a sequence of length {}"
    graph.require(inside, message, index, length, code="invalid-value")
    return graph.as_size(index + less(index, 0) * length, "a position")


def _splice(sequence: Sequential, start: Size, stop: Size, new: Listed) -> Sequential:
    if isinstance(sequence, Listed) and isinstance(start, int) and isinstance(stop, int):
        items = (*sequence.items[:start], *new.items, *sequence.items[stop:])
        return Listed(sequence.graph, sequence.dtype, items)
    old, middle = sequence.packed(), new.packed()
    data = [old.data[: old.offset(start)], middle.data, old.data[old.offset(stop) :]]
    shapes = [old.shapes[:start], middle.shapes, old.shapes[stop:]]
    return Packed(concat(data, 0), concat(shapes, 0), merge_patterns(old.patterns + new.patterns))


@op("SplitToSequence")
def split_to_sequence(x: Tensor, split: Tensor | None, *, axis: int, keepdims: int) -> Sequential:
    graph, axis = x.graph, x.axis(axis)
    # The standard ignores `keepdims` once `split` is given. But PyTorch exports `unbind` with a
    # `split` of 1, and ONNX Runtime drops the axis then.
    squeezes = not keepdims and (split is None or (split.rank == 0 and split.uniform == 1))
    is_single = split is None or split.uniform == 1
    lengths = _split_lengths(x, axis, split)
    count = lengths.shape[0]
    if isinstance(count, int) and count <= _MAX_LISTED:
        sizes = [graph.as_size(size, "a length") for size in lengths.dims()]
        pieces = map(x.slice, [axis] * count, accumulate(sizes, initial=0), sizes)
        return Listed(graph, x.dtype, tuple(p.squeeze(axis) if squeezes else p for p in pieces))
    before, after = x.shape[:axis], x.shape[axis + 1 :]
    if is_single:
        shape = (*before, *(() if squeezes else (1,)), *after)
        data, shapes = x.moveaxis(axis, 0), shape_row(graph, shape)
    else:
        rows, total = element_count(before), x.shape[axis]
        blocks = x.reshape([rows * total, element_count(after)])
        data = scatter(blocks, [_row_places(lengths, rows, total).reshape([rows * total])], blocks)
        shape = (*before, ANY_SIZE, *after)
        shapes = where(_column(graph, axis), lengths.unsqueeze(1), shape_row(graph, x.shape))
    shapes = shapes.broadcast_to([count, MAX_ELEMENT_RANK + 1])
    return Packed(data.reshape([x.size]), shapes, (pattern_of(shape),))


def _split_lengths(x: Tensor, axis: int, split: Tensor | None) -> Tensor:
    graph, total = x.graph, x.shape[axis]
    if split is not None and split.rank:
        lengths = split.reshape([split.size]).cast(DType.i64)
        graph.require(lengths >= 0, "a length in `split` is negative", code="invalid-value")
        message = "the lengths in `split` add up to {}, but the axis has {}"
        given = graph.to_dim(lengths.sum())
        graph.require(equal(given, total), message, given, total, culprits=[(x, axis)])
        return lengths
    chunk = 1 if split is None else graph.to_dim(split)
    graph.require(less(0, chunk), "`split` must be positive: {}", chunk, code="invalid-value")
    chunk = graph.as_size(size_min(chunk, MAX_SIZE), "`split`")
    count = graph.as_size(ceil_div(total, chunk), "the number of pieces")
    if isinstance(count, int) and count <= _MAX_LISTED:
        return graph.from_dims(size_min(total - i * chunk, chunk) for i in range(count))
    return minimum(total - graph.iota(count) * chunk, chunk)


def _column(graph: Graph, axis: int) -> Tensor:
    """Marks the size of `axis` in a row of `Packed.shapes`."""
    return graph.iota(MAX_ELEMENT_RANK + 1, 1, 2).eq(axis + 1)


@op("ConcatFromSequence")
def concat_from_sequence(sequence: Sequential, *, axis: int, new_axis: int) -> Outcome:
    graph, count = sequence.graph, sequence.length
    graph.require(less(0, count), "an empty sequence cannot be joined", code="invalid-value")
    if isinstance(sequence, Listed):
        items = sequence.items
        if not new_axis:
            return joined(items, axis)
        return concat([item.unsqueeze(0) for item in items], 0).moveaxis(0, axis)
    return _by_rank_at(sequence, 0, lambda alike: _concat_packed(alike, axis, new_axis))


def _concat_packed(sequence: Packed, axis: int, new_axis: int) -> Tensor:
    graph, count, shape = sequence.graph, sequence.length, sequence.shape_at(0)
    if not -len(shape) - new_axis <= axis < len(shape) + new_axis:
        raise ModelError("invalid-axis", f"axis {axis} is out of range for rank {len(shape)}")
    alike = sequence.shapes.eq(sequence.shapes[:1])
    if new_axis:
        graph.require(alike, "the elements of the sequence differ in shape")
        return sequence.data.reshape([count, *shape]).moveaxis(0, axis)
    axis %= len(shape)
    graph.require(
        alike | _column(graph, axis), "the elements of the sequence differ beside the axis"
    )
    lengths = sequence.shapes[:, axis + 1]
    shape[axis] = total = graph.as_size(graph.to_dim(lengths.sum()), "the joined size")
    rows, inner = element_count(shape[:axis]), element_count(shape[axis + 1 :])
    if rows == 1:
        return sequence.data.reshape(shape)
    blocks = sequence.data.reshape([rows * total, inner])
    return gather(blocks, [_row_places(lengths, rows, total)]).reshape(shape)


def _row_places(lengths: Tensor, rows: Size, total: Size) -> Tensor:
    """Cut a [rows, total] matrix into pieces of `lengths` columns and store them one after
    another: where each element goes."""
    graph = lengths.graph
    ends = lengths.scan("add", 0)
    marks = scatter(graph.full([total], 0, DType.i64), [ends], graph.constant(1, DType.i64), "add")
    piece = marks.scan("add", 0)
    start, length = gather(ends - lengths, [piece]), gather(lengths, [piece])
    places = start * rows + graph.iota(rows, 0, 2) * length + graph.iota(total) - start
    return places.broadcast_to([rows, total])


@op("SequenceMap")
@with_steady_ranks
def sequence_map(first: Sequential, *others: Tensor | Sequential, body: Body) -> list[Data]:
    graph, inputs, length = first.graph, (first, *others), first.length
    for other in others:
        if not isinstance(other, Tensor):
            message = "the sequences differ in length: {} and {}"
            graph.require(equal(length, other.length), message, length, other.length)

    def results_at(index: Tensor) -> list[Tensor]:
        results = body(*(x if isinstance(x, Tensor) else sequence_at(x, index) for x in inputs))
        tensors = [result for result in results if isinstance(result, Tensor)]
        if len(tensors) < len(results):
            raise ModelError("type-mismatch", "the body of SequenceMap must give tensors")
        return tensors

    if isinstance(length, int) and length:
        rows = [results_at(graph.constant(i, DType.i64)) for i in range(length)]
        return [sequence_construct(*items) for items in zip(*rows, strict=True)]

    def step(index: Tensor, outputs: list[Data]) -> tuple[Tensor, list[Data], list[Tensor]]:
        sequences = [each for each in outputs if isinstance(each, Listed | Packed)]
        return true, list(map(sequence_insert, sequences, results_at(index))), []

    with graph.inside(Region()):  # a trial, to learn the results' element types
        dtypes = [result.dtype for result in results_at(graph.argument(DType.i64, ()))]
    true, empty = graph.constant(True), [Listed(graph, dtype, ()) for dtype in dtypes]
    limit = graph.from_dim(length)
    return iterate_appending(true, limit, empty, step, range(len(empty)))[0]


@op("Optional")
def optional(x: Tensor | Sequential | None, *, type: Type | None, node: Node) -> Maybe:
    if x is not None:
        return wrapped(x)
    element = type.element if isinstance(type, SequenceType) else type
    if not isinstance(element, TensorType | UnrankedType):
        message = "Optional needs an input, or the type of a tensor or sequence as `type`"
        raise ModelError("invalid-attribute", message)
    nothing = Listed(node.graph, element.dtype, ())
    return Maybe(node.graph.constant(False), nothing, isinstance(type, SequenceType))


@op("OptionalHasElement", accepts_unranked=True)
def optional_has_element(x: Data | None, *, node: Node) -> Tensor:
    return x.present if isinstance(x, Maybe) else node.graph.constant(x is not None)


@op("OptionalGetElement", accepts_unranked=True)
def optional_get_element(x: Data) -> Data:
    return x.get() if isinstance(x, Maybe) else x
