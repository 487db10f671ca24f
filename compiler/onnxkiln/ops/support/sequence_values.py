"""Sequences and optionals, made of tensors so that later stages need not know them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import TypeAlias

from onnxkiln.basics.records import record
from onnxkiln.diagnostics import ModelError
from onnxkiln.ir import DType, TensorType, Type, element_count
from onnxkiln.ir.onnx_types import ANY_SIZE, OptionalType, SequenceType, UnrankedType
from onnxkiln.prims import Graph, Tensor, concat, gather
from onnxkiln.symbolic import Size, equal, size_max

MAX_ELEMENT_RANK = 8

# What is known of some elements of a sequence: their static sizes, or not even their rank.
Pattern: TypeAlias = tuple[int | None, ...] | None


class NothingToRead(ModelError):
    """A read of a sequence that no element has reached. An If or Loop around it rules out that
    path, until a later pass over the enclosing loop knows what the elements are like."""

    def __init__(self) -> None:
        super().__init__("invalid-value", "a sequence is read while it is empty")


@record(eq=False)
class Listed:
    """A sequence whose length is known at compile time."""

    graph: Graph
    dtype: DType
    items: tuple[Tensor, ...]

    @property
    def length(self) -> Size:
        return len(self.items)

    @property
    def patterns(self) -> tuple[Pattern, ...]:
        return merge_patterns(pattern_of(item.shape) for item in self.items)

    def packed(self) -> Packed:
        rows = [self.graph.full([0, MAX_ELEMENT_RANK + 1], 0, DType.i64)]
        rows += [shape_row(self.graph, item.shape) for item in self.items]
        pieces = [self.graph.constant([], self.dtype), *(t.reshape([t.size]) for t in self.items)]
        return Packed(concat(pieces, 0), concat(rows, 0), self.patterns)


@record(eq=False)
class Packed:
    """A sequence of any length.

    `data` holds the elements one after another. A row of `shapes` is an element's rank and then
    its sizes, padded with 1s. There is no pattern while there can be no element.
    """

    data: Tensor
    shapes: Tensor
    patterns: tuple[Pattern, ...]

    @property
    def graph(self) -> Graph:
        return self.data.graph

    @property
    def dtype(self) -> DType:
        return self.data.dtype

    @property
    def length(self) -> Size:
        return self.shapes.shape[0]

    def packed(self) -> Packed:
        return self

    def counts(self) -> Tensor:
        return self.shapes[:, 1:].prod(1)

    def offset(self, position: Size) -> Size:
        """Where in `data` the element at `position`, from 0 to the length, begins."""
        if position in (0, self.length):
            return 0 if position == 0 else self.data.shape[0]
        before = self.counts().slice(0, 0, position).sum()
        return self.graph.as_size(self.graph.to_dim(before), "an offset")

    def pattern(self) -> tuple[int | None, ...]:
        if not self.patterns:
            raise NothingToRead
        if self.patterns[0] is None or len(self.patterns) > 1:
            help = "if the sequence is an input, give its elements' sizes with the `shape` option"
            message = "the rank of the sequence's elements is unknown, or not the same for all"
            raise ModelError("unknown-rank", message, help=help)
        return self.patterns[0]

    def shape_at(self, position: Size) -> list[Size]:
        graph, pattern = self.graph, self.pattern()
        rank, *sizes = gather(self.shapes, [graph.from_dim(position)])[: len(pattern) + 1].dims()
        message = "an element of the sequence has rank {}, not {}"
        graph.require(equal(rank, len(pattern)), message, rank, len(pattern))
        for size, known in zip(sizes, pattern, strict=True):
            if known is not None:
                message = "an element of the sequence has a size of {}, not {}"
                graph.require(equal(size, known), message, size, known)
        pairs = zip(sizes, pattern, strict=True)
        return [graph.as_size(size, "a size") if known is None else known for size, known in pairs]

    def at(self, position: Size) -> Tensor:
        count = element_count(shape := self.shape_at(position))
        is_last = position in (self.length - 1, size_max(self.length - 1, 0))
        start = self.data.shape[0] - count if is_last else self.offset(position)
        return self.data.slice(0, start, count).reshape_unchecked(shape)


@record(eq=False)
class Maybe:
    """An optional. One of a tensor holds it as a sequence of at most one element."""

    present: Tensor
    content: Listed | Packed
    holds_sequence: bool

    def get(self) -> Tensor | Listed | Packed:
        graph, content = self.present.graph, self.content
        graph.require(self.present, "the optional has no element", code="invalid-value")
        if self.holds_sequence:
            return content
        if isinstance(content, Listed):
            return content.items[0]
        graph.require(equal(content.length, 1), "the optional has no element", code="invalid-value")
        return content.at(0)


Sequential: TypeAlias = Listed | Packed
Data: TypeAlias = Tensor | Listed | Packed | Maybe


@record
class Layout:
    """How to rebuild a value from its tensors. `kind` is as in the library's signature."""

    kind: str
    patterns: tuple[Pattern, ...] = ()

    def rebuild(self, tensors: Iterator[Tensor]) -> Data:
        if self.kind == "tensor":
            return next(tensors)
        present = None if self.kind == "sequence" else next(tensors)
        content = Packed(next(tensors), next(tensors), self.patterns)
        return content if present is None else Maybe(present, content, self.kind != "optional")

    def flatten(self, value: Data) -> list[Tensor]:
        """A plain value fits the layout of an optional one too."""
        if self.kind.startswith("optional"):
            value = value if isinstance(value, Maybe) else wrapped(value)
            return [value.present, *Layout("sequence").flatten(value.content)]
        assert not isinstance(value, Maybe)
        if isinstance(value, Tensor):
            return [value]
        packed = value.packed()
        return [packed.data, packed.shapes]


def layout_of(value: Data) -> Layout:
    if isinstance(value, Maybe):
        kind = "optional_sequence" if value.holds_sequence else "optional"
        return Layout(kind, value.content.patterns)
    return Layout("tensor") if isinstance(value, Tensor) else Layout("sequence", value.patterns)


def joint_layout(layout: Layout, value: Data, known: Data) -> Layout:
    """One that fits `value` as well as all that `layout`, which `known` is an example of, fits."""
    if isinstance(value, Maybe) != layout.kind.startswith("optional"):
        if not isinstance(value, Maybe):
            return joint_layout(layout, wrapped(value), known)
        assert not isinstance(known, Maybe)
        optional = layout_of(wrapped(known))
        layout = Layout(optional.kind, optional.patterns + layout.patterns)
    other = layout_of(value)
    if other.kind != layout.kind:
        message = f"a value is {type_of(known)} on one path and {type_of(value)} on another"
        raise ModelError("type-mismatch", message)
    return Layout(layout.kind, merge_patterns(layout.patterns + other.patterns))


def wrapped(value: Tensor | Sequential) -> Maybe:
    present = value.graph.constant(True)
    if isinstance(value, Tensor):
        return Maybe(present, Listed(value.graph, value.dtype, (value,)), holds_sequence=False)
    return Maybe(present, value, holds_sequence=True)


def type_of(value: Data) -> Type:
    if isinstance(value, Tensor):
        return value.type
    if isinstance(value, Maybe):
        element = _element_type(value.content)
        return OptionalType(SequenceType(element) if value.holds_sequence else element)
    return SequenceType(_element_type(value))


def _element_type(sequence: Sequential) -> Type:
    if isinstance(sequence, Listed) and len({item.type for item in sequence.items}) == 1:
        return sequence.items[0].type
    patterns = sequence.patterns
    if len(patterns) != 1 or patterns[0] is None:
        return UnrankedType(sequence.dtype)
    return TensorType(sequence.dtype, tuple(ANY_SIZE if n is None else n for n in patterns[0]))


def pattern_of(shape: Iterable[Size]) -> Pattern:
    return tuple(size if isinstance(size, int) else None for size in shape)


def merge_patterns(patterns: Iterable[Pattern]) -> tuple[Pattern, ...]:
    """One pattern for each rank, which fits all those of that rank."""
    by_rank: dict[int, list[tuple[int | None, ...]]] = {}
    for pattern in patterns:
        if pattern is None:
            return (None,)
        by_rank.setdefault(len(pattern), []).append(pattern)
    return tuple(
        tuple(sizes[0] if len(set(sizes)) == 1 else None for sizes in zip(*alike, strict=True))
        for _, alike in sorted(by_rank.items(), reverse=True)
    )


def shape_row(graph: Graph, shape: Iterable[Size], most_rank: int = MAX_ELEMENT_RANK) -> Tensor:
    sizes = list(shape)
    if len(sizes) > most_rank:
        message = f"elements of a sequence may have at most {most_rank} dimensions"
        raise ModelError("unsupported", message)
    padding = [1] * (most_rank - len(sizes))
    return graph.from_dims([len(sizes), *sizes, *padding]).unsqueeze(0)
