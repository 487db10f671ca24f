"""Locations, diagnostics and the exceptions that carry them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

Severity = Literal["error", "warning", "note"]


def valid_text(text: str) -> str:
    """Spells out the bytes that were not UTF-8, which no encoder would accept."""
    if text.isascii():
        return text
    try:
        return text.encode(errors="surrogateescape").decode(errors="backslashreplace")
    except UnicodeEncodeError:
        return text.encode(errors="backslashreplace").decode()


@dataclass(frozen=True, slots=True)
class Source:
    """The line of Python that a node was exported from."""

    file: str
    line: int
    text: str | None = None
    module: str | None = None
    caller: Source | None = None  # the user's own line, where this one is in an installed package

    @property
    def is_installed(self) -> bool:
        return "site-packages" in self.file or "dist-packages" in self.file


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
    source: Source | None = field(default=None, hash=False)
    quote: str | None = field(default=None, compare=False)  # in a diagnostic on a binary model
    # What the model calls the node's outputs; at a subgraph's end, its inputs and then its outputs.
    names: tuple[str, ...] = field(default=(), compare=False)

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
    changed_at: tuple[int, ...] = ()  # the positions in `trail` of those that changed it

    def __post_init__(self) -> None:
        _tidy(self)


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
        _tidy(self)
        object.__setattr__(self, "help", self.help and valid_text(self.help))


def _tidy(message: Note | Diagnostic) -> None:
    """A message may quote string data. Of a fused op's nodes, the first holds its place."""
    object.__setattr__(message, "message", valid_text(message.message))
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
