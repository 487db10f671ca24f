"""Collects diagnostics: one for each cause, however often its node is walked."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable
from dataclasses import replace

from onnxkiln.diagnostics import CompileError, Diagnostic, Location, Note
from onnxkiln.frontend.values import Poison

MAX_ERRORS = 100


class ErrorLog:
    def __init__(self) -> None:
        self.error_count = 0
        self._diagnostics: list[Diagnostic] = []
        self._positions: dict[Hashable, int] = {}
        self._repeats: defaultdict[int, dict[Location, None]] = defaultdict(dict)
        self._blocked: defaultdict[int, set[Hashable]] = defaultdict(set)

    def add(self, diagnostic: Diagnostic, cause: Hashable = None) -> Poison:
        """Diagnostics with the same `cause` are reported once, with a note on the other nodes."""
        key = cause or (diagnostic.code, diagnostic.location)
        position = self._positions.setdefault(key, len(self._diagnostics))
        if position == len(self._diagnostics):
            if diagnostic.severity == "error" and self.error_count == MAX_ERRORS:
                message = f"stopped after {MAX_ERRORS} errors"
                raise CompileError([Diagnostic("note", "limit-exceeded", message)])
            self._diagnostics.append(diagnostic)
            self.error_count += diagnostic.severity == "error"
        elif diagnostic.location != self._diagnostics[position].location:
            self._repeats[position][diagnostic.location] = None
        return Poison(frozenset([position]))

    def block(self, loc: Location, poisons: list[Poison]) -> Poison:
        """Counts a node that only suffers from other faults."""
        causes = frozenset().union(*(poison.causes for poison in poisons))
        for cause in causes:
            self._blocked[cause].add((loc.node, loc.path))
        return Poison(causes)

    def diagnostics(self) -> list[Diagnostic]:
        return [self._with_counts(*each) for each in enumerate(self._diagnostics)]

    def _with_counts(self, position: int, diagnostic: Diagnostic) -> Diagnostic:
        notes = list(diagnostic.notes)
        if repeats := list(self._repeats[position]):
            names = ", ".join(map(_title, repeats[:5])) + ", ..." * (len(repeats) > 5)
            notes.append(Note(f"likewise at {_nodes(len(repeats), 'other')}: {names}", repeats[0]))
        if blocked := self._blocked[position] - {
            (e.node, e.path) for e in (diagnostic.location, *repeats)
        }:
            notes.append(Note(f"this blocks {_nodes(len(blocked), 'later')} from being checked"))
        return replace(diagnostic, notes=tuple(notes))


def _title(loc: Location) -> str:
    return f"'{loc.node}' in '{loc.path[0]}'" if loc.path else f"'{loc.node}'"


def _nodes(count: int, adjective: str) -> str:
    return f"{count} {adjective} node{'s' * (count != 1)}"
