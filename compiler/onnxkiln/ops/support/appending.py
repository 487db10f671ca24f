"""Loops that append to sequences. Carried as it is, a sequence is copied in each step."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from weakref import WeakKeyDictionary

from onnxkiln.diagnostics import Location
from onnxkiln.ir import DType, Region
from onnxkiln.ops.support.iteration import Step, iterate
from onnxkiln.ops.support.joining import with_new_symbols
from onnxkiln.ops.support.sequence_values import (
    Data,
    Listed,
    Maybe,
    Packed,
    Pattern,
    Sequential,
    merge_patterns,
    with_rows,
)
from onnxkiln.prims import Graph, Tensor, concat, minimum

_FIRST_ROUND = 8  # steps

# For each loop, the sequences that cannot be stacked. Nested loops are built many times, and each
# level would double the builds if it had to find this out again.
_UNEVEN: WeakKeyDictionary[Graph, dict[Location, set[int]]] = WeakKeyDictionary()


class _Uneven(Exception):
    """The steps add different numbers or shapes of elements to the sequences at these positions."""

    def __init__(self, positions: set[int]) -> None:
        self.positions = positions


def iterate_appending(
    start: Tensor,
    limit: Tensor | None,
    initial: Sequence[Data],
    step: Step,
    appended: Sequence[int],
    *,
    has_rows: bool,
) -> tuple[list[Data], list[Tensor]]:
    """`iterate`, where the steps never read the sequences at `appended`, and only add to their end.
    `has_rows` says whether they also give values to stack."""
    uneven = _UNEVEN.setdefault(start.graph, {}).setdefault(start.graph.loc, set())
    sequences = {i: x for i in appended if isinstance(x := initial[i], Listed | Packed)}
    while has_rows or uneven.isdisjoint(sequences):
        even = {i: x for i, x in sequences.items() if i not in uneven}
        try:
            return _stacking(start, limit, initial, step, even)
        except _Uneven as found:
            uneven |= found.positions
    return _in_rounds(start, limit, initial, step, sequences), []


def _stacking(
    start: Tensor,
    limit: Tensor | None,
    initial: Sequence[Data],
    step: Step,
    sequences: Mapping[int, Sequential],
) -> tuple[list[Data], list[Tensor]]:
    """The new elements are stacked, and join their sequences after the loop."""
    graph = start.graph
    carried = [i for i in range(len(initial)) if i not in sequences]
    items: list[tuple[int, Tensor]] = []

    def collect(index: Tensor, state: list[Data]) -> tuple[Tensor, list[Data], list[Tensor]]:
        given = dict(zip(carried, state, strict=True))
        given |= {i: Listed(graph, x.dtype, ()) for i, x in sequences.items()}
        again, results, rows = step(index, [given[i] for i in sorted(given)])
        items.clear()
        for i in sequences:
            if not isinstance(new := results[i], Listed):
                raise _Uneven({i})
            items.extend((i, item) for item in new.items)
        return again, [results[i] for i in carried], [*(item for _, item in items), *rows]

    with graph.inside(Region()) as region:
        state = [_expected_to_grow(initial[i]) for i in carried]
        final, stacked = iterate(start, limit, state, collect)
        pairs = list(zip(items, stacked, strict=False))
        if uneven := {i for (i, item), x in pairs if x.shape[1:] != item.shape}:
            raise _Uneven(uneven)
    graph.region.ops.extend(region.ops)
    results = dict(zip(carried, final, strict=True))
    for i, sequence in sequences.items():
        results[i] = with_rows(sequence, [x for (owner, _), x in pairs if owner == i])
    return [results[i] for i in sorted(results)], stacked[len(items) :]


def _in_rounds(
    start: Tensor,
    limit: Tensor | None,
    initial: Sequence[Data],
    step: Step,
    sequences: Mapping[int, Sequential],
) -> list[Data]:
    """The steps of a round fill short sequences, which then join the long ones. Each round has one
    step more than the last, so n steps copy an element about the square root of n times."""
    graph = start.graph
    patterns: dict[int, tuple[Pattern, ...]] = {}  # which the loops need not know

    def one_step(_: Tensor, state: list[Data]) -> tuple[Tensor, list[Data], list[Tensor]]:
        *values, index, _again = state
        assert isinstance(index, Tensor)
        again, results, _rows = step(index, values)
        for i in sequences:
            patterns[i], results[i] = _packed(results[i]).patterns, _extended([results[i]])
        return again, [*results, index + 1, again], []

    def one_round(number: Tensor, state: list[Data]) -> tuple[Tensor, list[Data], list[Tensor]]:
        *values, first = state
        assert isinstance(first, Tensor)
        length, true = number + _FIRST_ROUND, graph.constant(True)
        length = length if limit is None else minimum(length, limit - first)
        empty = {i: Listed(graph, x.dtype, ()).packed() for i, x in sequences.items()}
        given = [empty.get(i, x) for i, x in enumerate(values)]
        (*results, index, again), _ = iterate(true, length, [*given, first, true], one_step)
        assert isinstance(index, Tensor) and isinstance(again, Tensor)
        for i in sequences:
            results[i] = _extended([values[i], results[i]])
        return again if limit is None else again & (index < limit), [*results, index], []

    state = [
        _expected_to_grow(_extended([x]) if i in sequences else x) for i, x in enumerate(initial)
    ]
    enters = start if limit is None else start & (limit > 0)
    (*final, _), _ = iterate(enters, None, [*state, graph.constant(0, DType.i64)], one_round)
    for i, sequence in sequences.items():
        final[i] = _extended([final[i]], merge_patterns(sequence.patterns + patterns[i]))
    return final


def _packed(sequence: Data) -> Packed:
    assert isinstance(sequence, Listed | Packed)
    return sequence.packed()


def _extended(sequences: Sequence[Data], patterns: tuple[Pattern, ...] = ()) -> Packed:
    """One after another, with only `patterns` known of their elements."""
    parts = list(map(_packed, sequences))
    data, shapes = concat([x.data for x in parts], 0), concat([x.shapes for x in parts], 0)
    return Packed(data, shapes, patterns)


def _expected_to_grow(value: Data) -> Data:
    """Hides the sizes of 0, and those of a sequence. Else a branch that only later iterations take
    would seem to fail."""
    if isinstance(value, Listed | Packed):
        packed = value.packed()
        data, shapes = (with_new_symbols(x, [0]) for x in (packed.data, packed.shapes))
        return Packed(data, shapes, packed.patterns)
    if isinstance(value, Maybe):
        return value
    return with_new_symbols(value, [axis for axis, size in enumerate(value.shape) if size == 0])
