"""Turns a pattern into a deterministic automaton, so that matching is a walk through a table."""

from __future__ import annotations

from collections.abc import Iterable
from enum import Enum, auto
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from onnxkiln.diagnostics import ModelError
from onnxkiln.ir import Array
from onnxkiln.ops.text.characters import END, NEWLINE, WORD, Characters
from onnxkiln.ops.text.patterns import Anchor, Chain, Choice, OneOf, Pattern, Repeat

_MOST_STEPS = 2_000_000  # of the construction, which can take exponential time
_ACCEPT = 0


class Automaton(NamedTuple):
    """Characters that the pattern cannot tell apart form a class. Class 0 is an end of the text.

    A code point with `i` of the `edges` at or below it is of the class `classes[i]`.
    `moves[state, class]` is twice the next state, plus 1 if a match ends before this character.
    State 0 ends the walk, and its row holds the first move, by the class before the match.
    """

    edges: Array
    classes: Array
    moves: Array

    @property
    def matches_nothing(self) -> bool:
        """Whether a match can be empty."""
        return bool((self.moves[self.moves[0] // 2] % 2).any())


class _Side(Enum):
    """What an anchor can see on one side."""

    NOTHING = auto()
    NEWLINE = auto()
    WORD = auto()
    OTHER = auto()


def _holds(anchor: Anchor, before: _Side, after: _Side) -> bool:
    match anchor:
        case Anchor.TEXT_START | Anchor.TEXT_END:
            return (before if anchor is Anchor.TEXT_START else after) is _Side.NOTHING
        case Anchor.LINE_START | Anchor.LINE_END:
            side = before if anchor is Anchor.LINE_START else after
            return side in (_Side.NOTHING, _Side.NEWLINE)
    return ((before is _Side.WORD) != (after is _Side.WORD)) == (anchor is Anchor.WORD_EDGE)


class _Places:
    """The nondeterministic automaton. A place has a test, or none, and the places that follow."""

    def __init__(self, pattern: Pattern) -> None:
        self._steps = 0
        self.sets: dict[Characters, int] = {WORD: 0, NEWLINE: 1}
        self.tests: list[int | Anchor | None] = [None]  # a number is one of `sets`
        self.following: list[list[int]] = [[]]
        self.start = self._add(pattern, _ACCEPT)

    def spend(self, steps: int) -> None:
        self._steps += steps
        if self._steps > _MOST_STEPS:
            message = "the pattern is too complex to be turned into a table"
            raise ModelError("unsupported", message, help="use fewer or smaller repetition counts")

    def _new(self, test: int | Anchor | None, following: list[int]) -> int:
        self.tests.append(test)
        self.following.append(following)
        return len(self.tests) - 1

    def _add(self, pattern: Pattern, then: int) -> int:
        self.spend(10)
        match pattern:
            case Anchor():
                return self._new(pattern, [then])
            case OneOf(characters):
                return self._new(self.sets.setdefault(characters, len(self.sets)), [then])
            case Choice(parts):
                return self._new(None, [self._add(part, then) for part in parts])
            case Chain(parts):
                for part in reversed(parts):
                    then = self._add(part, then)
                return then
            case Repeat(part, least, most):
                entry = self._new(None, [then])
                if most is None:
                    self.following[entry].append(self._add(part, entry))
                for _ in range(least, most or 0):
                    entry = self._new(None, [self._add(part, entry), then])
                return self._add(Chain((part,) * least), entry)

    def reached(self, places: Iterable[int], before: _Side, after: _Side) -> set[int]:
        """Without reading a character."""
        found, waiting = set(), list(places)
        while waiting:
            if (place := waiting.pop()) not in found:
                found.add(place)
                test = self.tests[place]
                if test is None or (isinstance(test, Anchor) and _holds(test, before, after)):
                    waiting += self.following[place]
        return found


def _classes(places: _Places) -> tuple[Array, Array, list[set[int]]]:
    """The edges, the class between each two, and for each class the sets that hold it."""
    edges = sorted({edge for each in places.sets for span in each for edge in span} - {0, END})
    places.spend(len(edges) * len(places.sets) // 10)
    inside = [np.searchsorted(np.ravel(each), [0, *edges], "right") % 2 for each in places.sets]
    rows, classes = np.unique(np.transpose(inside), axis=0, return_inverse=True)
    holders = [set(np.flatnonzero(row).tolist()) for row in rows]
    return np.array(edges, np.int64), classes.ravel().astype(np.int64) + 1, [set(), *holders]


@lru_cache(maxsize=64)
def automaton(pattern: Pattern) -> Automaton:
    places = _Places(pattern)
    edges, classes, holders = _classes(places)
    word, newline = places.sets[WORD], places.sets[NEWLINE]
    sides = [_Side.NOTHING] + [
        _Side.WORD if word in sets else _Side.NEWLINE if newline in sets else _Side.OTHER
        for sets in holders[1:]
    ]
    states: list[tuple[frozenset[int], _Side]] = []
    numbers: dict[tuple[frozenset[int], _Side], int] = {}

    def move_to(targets: Iterable[int], before: _Side) -> int:
        state = frozenset(targets), before
        if state[0] and state not in numbers:
            states.append(state)
            numbers[state] = len(states)
        return 2 * numbers.get(state, 0)

    moves = [[move_to([places.start], side) for side in sides]]
    for current, before in states:  # which grows meanwhile
        reached = {after: places.reached(current, before, after) for after in _Side}
        row = []
        for sets, side in zip(holders, sides, strict=True):
            places.spend(len(reached[side]))
            passed = (places.following[at][0] for at in reached[side] if places.tests[at] in sets)
            row.append(move_to(passed, side) + (_ACCEPT in reached[side]))
        moves.append(row)
    return Automaton(edges, classes, np.array(moves, np.int64))
