"""What the renderers take, and the wording that they share."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import field
from pathlib import Path, PureWindowsPath

from onnxkiln.basics.records import record
from onnxkiln.diagnostics.model import Diagnostic, Location

# The `file` of the locations in a binary model, whose lines are those of its `imported` dump.
IMPORTED_DUMP = "imported.mlir"


@record
class Report:
    """The diagnostics of the model in `file`, and the text of the files that they point into."""

    file: str
    diagnostics: Sequence[Diagnostic]
    sources: Mapping[str, str] = field(default_factory=dict)
    checkout: Path | None = None  # where to look for the code that the model was exported from

    def annotated_place(self, location: Location) -> tuple[str, int, int]:
        """The file, line and column for a tool to mark: in the user's own code, if known."""
        source = location.source and (location.source.caller or location.source)
        if source is None or source.is_installed or source.file.startswith("<"):
            return *self.place(location), max(location.column, 1)
        parts = PureWindowsPath(source.file).parts  # which takes either kind of slash
        # The model may have been exported in another folder, or on another machine.
        tails = ("/".join(parts[i:]) for i in range(len(parts)) if parts[i][-1] != "\\")
        root = self.checkout
        own = next((tail for tail in tails if root and os.path.isfile(root / tail)), source.file)
        return own, source.line, 1

    def place(self, location: Location) -> tuple[str, int]:
        """A file that the user has, and the line in it, or 0 if that file has no lines."""
        if location.file in (None, IMPORTED_DUMP) and location.file != self.file:
            return self.file, 0
        return location.file or self.file, location.line


def printable(text: str) -> str:
    """Spells out line breaks, terminal escapes and whatever else could pose as our own output."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def describe_node(location: Location) -> str:
    """Such as `Concat 'join' in branch > then_branch`; empty if the location names no node."""
    words = [location.op_type]
    if location.node is not None:
        words.append(f"'{location.node}'")
    if location.path:
        words.append(f"in {' > '.join(location.path)}")
    return printable(" ".join(filter(None, words)))
