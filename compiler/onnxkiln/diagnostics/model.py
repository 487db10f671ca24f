"""Locations, diagnostics and the exceptions that carry them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

Severity = Literal["error", "warning", "note"]


@dataclass(frozen=True, slots=True)
class Location:
    """A node and its place in the user's text, or in the `imported` dump of a binary model."""

    node: str | None = None
    op_type: str | None = None
    path: tuple[str, ...] = ()  # the subgraphs and functions around the node, outermost first
    file: str | None = None
    line: int = 0
    column: int = 0
    parts: tuple[Location, ...] = ()  # set, alone, on the location of fused ops

    @staticmethod
    def fuse(locations: Iterable[Location]) -> Location:
        parts = tuple(dict.fromkeys(leaf for each in locations for leaf in each.leaves()))
        return parts[0] if len(parts) == 1 else Location(parts=parts)

    def leaves(self) -> tuple[Location, ...]:
        return self.parts or (self,)


@dataclass(frozen=True, slots=True)
class Note:
    message: str
    location: Location | None = None
    trail: tuple[Location, ...] = ()  # the nodes that a traced size passed through, last first

    def __post_init__(self) -> None:
        _point_at_first_node(self)


@dataclass(frozen=True, slots=True)
class Diagnostic:
    severity: Severity
    code: str
    message: str
    location: Location = Location()
    notes: tuple[Note, ...] = ()
    help: str | None = None
    options: tuple[tuple[str, str], ...] = ()  # the cure that `help` names, as (option, value)

    def __post_init__(self) -> None:
        _point_at_first_node(self)


def _point_at_first_node(message: Note | Diagnostic) -> None:
    """Of a fused op's nodes, the first holds its place in the text."""
    if message.location is not None:
        object.__setattr__(message, "location", message.location.leaves()[0])


class CompileError(Exception):
    """The model cannot be compiled; `diagnostics` says why."""

    def __init__(self, diagnostics: Sequence[Diagnostic]) -> None:
        super().__init__(list(diagnostics))
        self.diagnostics = list(diagnostics)

    def __str__(self) -> str:
        return "\n".join(f"{d.severity}[{d.code}]: {d.message}" for d in self.diagnostics)


class ModelError(Exception):
    """A fault in the op being built. Whoever walks the ops adds the location.

    `culprits` names the sizes in conflict as (IR value, axis), so that they can be traced back.
    """

    def __init__(
        self,
        code: str,
        message: str,
        *,
        help: str | None = None,
        culprits: Sequence[tuple[Any, int]] = (),
    ) -> None:
        super().__init__(message)
        self.code, self.message, self.help, self.culprits = code, message, help, tuple(culprits)

    def at(self, location: Location, notes: Iterable[Note] = ()) -> Diagnostic:
        return Diagnostic("error", self.code, self.message, location, tuple(notes), self.help)
