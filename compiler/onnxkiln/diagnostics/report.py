"""What the renderers take, and the wording that they share."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from onnxkiln.diagnostics.model import Diagnostic, Location

# The `file` of the locations in a binary model, whose lines are those of its `imported` dump.
IMPORTED_DUMP = "imported.mlir"


@dataclass(frozen=True)
class Report:
    """The diagnostics of the model in `file`, and the text of the files that they point into."""

    file: str
    diagnostics: Sequence[Diagnostic]
    sources: Mapping[str, str] = field(default_factory=dict)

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
