"""Loops whose values grow."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from onnxkiln.ops.support.iteration import Step, iterate
from onnxkiln.ops.support.joining import with_new_symbols
from onnxkiln.ops.support.sequence_values import (
    Data,
    Listed,
    Maybe,
    Packed,
    Pattern,
    merge_patterns,
)
from onnxkiln.prims import Tensor


def iterate_appending(
    start: Tensor, limit: Tensor | None, initial: Sequence[Data], step: Step, unread: Sequence[int]
) -> tuple[list[Data], list[Tensor]]:
    """`iterate`, where the steps only add to the end of the sequences at `unread`.

    They need not know those elements' shapes. Learning them would take another build of the loop,
    and each level of nesting would double the builds.
    """
    added: dict[int, tuple[Pattern, ...]] = {}

    def step_without_patterns(
        index: Tensor, state: list[Data]
    ) -> tuple[Tensor, list[Data], list[Tensor]]:
        again, results, rows = step(index, state)
        for i in unread:
            added[i], results[i] = _packed(results[i]).patterns, _with_patterns(results[i], ())
        return again, results, rows

    state = [_with_patterns(x, ()) if i in unread else x for i, x in enumerate(initial)]
    final, stacked = iterate(
        start, limit, list(map(_expected_to_grow, state)), step_without_patterns
    )
    for i in unread:
        final[i] = _with_patterns(final[i], merge_patterns(_packed(initial[i]).patterns + added[i]))
    return final, stacked


def _packed(sequence: Data) -> Packed:
    assert isinstance(sequence, Listed | Packed)
    return sequence.packed()


def _with_patterns(sequence: Data, patterns: tuple[Pattern, ...]) -> Packed:
    return replace(_packed(sequence), patterns=patterns)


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
