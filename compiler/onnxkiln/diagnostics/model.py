"""Locations, diagnostics and the exceptions that carry them.

These records are also the JSON of the command line and of the HTTP API: pydantic reads the
fields' metadata, for their descriptions and for which of them to leave out.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from operator import not_
from typing import Any, Literal

from onnxkiln.basics.records import record

Severity = Literal["error", "warning", "note"]

_INTERNAL = {"exclude": True}


def _described(description: str, *, omitted_if_empty: bool = False) -> dict[str, Any]:
    return {"description": description, "exclude_if": not_ if omitted_if_empty else None}


def valid_text(text: str) -> str:
    """Spells out the bytes that were not UTF-8, which no encoder would accept."""
    if text.isascii():
        return text
    try:
        return text.encode(errors="surrogateescape").decode(errors="backslashreplace")
    except UnicodeEncodeError:
        return text.encode(errors="backslashreplace").decode()


@record(slots=True)
class Source:
    """The line of Python that a node was exported from."""

    file: str
    line: int
    text: str | None = None
    module: str | None = field(default=None, metadata=_described("The PyTorch module that ran it."))
    caller: Source | None = field(
        default=None,
        metadata=_described("The user's own line, where this one is in an installed package."),
    )

    @property
    def is_installed(self) -> bool:
        return "site-packages" in self.file or "dist-packages" in self.file


@record(slots=True)
class Location:
    """A node and its place in the user's text, or in the `imported` dump of a binary model."""

    node: str | None = field(
        default=None, metadata=_described("Its name, or a stable made-up one.")
    )
    op_type: str | None = None
    path: tuple[str, ...] = field(
        default=(), metadata=_described("The subgraphs and functions around it, outermost first.")
    )
    file: str | None = None
    line: int = field(default=0, metadata=_described("From 1; 0 where there is none."))
    column: int = 0
    # Set, alone, on the location of fused ops.
    parts: tuple[Location, ...] = field(default=(), metadata=_INTERNAL)
    source: Source | None = field(
        default=None,
        hash=False,
        metadata=_described("Where the model records it.", omitted_if_empty=True),
    )
    quote: str | None = field(
        default=None,
        compare=False,
        metadata=_described("The node written out, for a binary model.", omitted_if_empty=True),
    )
    # What the model calls the node's outputs; at a subgraph's end, its inputs and then its outputs.
    names: tuple[str, ...] = field(default=(), compare=False, metadata=_INTERNAL)

    @staticmethod
    def fuse(locations: Iterable[Location]) -> Location:
        parts = tuple(dict.fromkeys(leaf for each in locations for leaf in each.leaves()))
        return parts[0] if len(parts) == 1 else Location(parts=parts)

    def leaves(self) -> tuple[Location, ...]:
        return self.parts or (self,)


_NOWHERE = Location()


@record(slots=True)
class Note:
    message: str
    location: Location | None = None
    trail: tuple[Location, ...] = field(
        default=(), metadata=_described("The nodes that a size passed through, last first.")
    )
    changed_at: tuple[int, ...] = field(
        default=(),
        metadata=_described("The positions in `trail` that changed it.", omitted_if_empty=True),
    )

    def __post_init__(self) -> None:
        _tidy(self)
        object.__setattr__(self, "trail", tuple(step.leaves()[0] for step in self.trail))


@dataclass(frozen=True, slots=True)  # as users hold these, and mypy may not be watching
class Diagnostic:
    """An error, a warning or a note about a model."""

    severity: Severity
    code: str = field(metadata=_described("Stable, for programs to match on."))
    message: str
    location: Location = _NOWHERE
    notes: tuple[Note, ...] = ()
    help: str | None = None
    options: tuple[tuple[str, str], ...] = field(
        default=(), metadata=_described("The cure that `help` names, as pairs of option and value.")
    )

    def __post_init__(self) -> None:
        _tidy(self)
        object.__setattr__(self, "help", self.help and valid_text(self.help))


def _tidy(message: Note | Diagnostic) -> None:
    """A message may quote string data. Of a fused op's nodes, the first holds its place."""
    object.__setattr__(message, "message", valid_text(message.message))
    if message.location is not None:
        object.__setattr__(message, "location", message.location.leaves()[0])


class CompileError(Exception):
    """The model cannot be compiled; `diagnostics` says why.

    After a failed `verify`, `reports` holds what `Artifact.reports` would have.
    """

    def __init__(
        self, diagnostics: Sequence[Diagnostic], reports: dict[str, Any] | None = None
    ) -> None:
        super().__init__(list(diagnostics))
        self.diagnostics, self.reports = list(diagnostics), reports or {}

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
