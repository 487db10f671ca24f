"""Holds diagnostics against MLIR's `// expected-error {{...}}` comments."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from onnxkiln.diagnostics.model import Diagnostic, Location

_COMMENT = re.compile(
    r"expected-(?P<kind>error|warning|note)(?P<regex>-re)? *"
    r"(?:@(?P<place>[-+][0-9]{1,9}|above|below))? *\{\{(?P<text>.*)\}\}\s*$"
)
_REGEX_PART = re.compile(r"\{\{(.*?)\}\}")


class _Expectation(NamedTuple):
    kind: str
    line: int
    text: str
    is_regex: bool
    comment: Location

    def matches(self, kind: str, line: int, message: str) -> bool:
        if (kind, line) != (self.kind, self.line):
            return False
        if not self.is_regex:
            return self.text in message
        parts = enumerate(_REGEX_PART.split(self.text))
        try:
            pattern = "".join(f"(?:{part})" if i % 2 else re.escape(part) for i, part in parts)
            return re.search(pattern, message) is not None
        except re.error:
            return False


def unmet_expectations(text: str, file: str, diagnostics: Sequence[Diagnostic]) -> list[Diagnostic]:
    """An error for each diagnostic that no comment expects, and each comment that none meets.

    A comment's text is looked for in `code: message`. Notes need not be expected.
    """
    pending = list(_expectations(text, file))

    def meet(kind: str, location: Location, message: str) -> bool:
        line = location.line
        found = next((each for each in pending if each.matches(kind, line, message)), None)
        if found:
            pending.remove(found)
        return found is not None

    failures = []
    for each in diagnostics:
        message = f"{each.code}: {each.message}"
        if not meet(each.severity, each.location, message):
            failures.append((f"unexpected {each.severity}: {message}", each.location))
        for note in each.notes:
            has_line = note.location and note.location.line
            meet(
                "note", note.location if note.location and has_line else each.location, note.message
            )
    failures += [(f"expected {e.kind} {e.text!r} was not produced", e.comment) for e in pending]
    return [Diagnostic("error", "unmet-expectation", *failure) for failure in failures]


def _expectations(text: str, file: str) -> Iterator[_Expectation]:
    lines = enumerate(text.split("\n"), 1)
    comments = {n: match for n, line in lines if (match := _COMMENT.search(line))}
    for number, match in comments.items():
        place, line = match["place"] or "0", number
        if place in ("above", "below"):
            while line in comments:
                line += 1 if place == "below" else -1
        else:
            line += int(place)
        comment = Location(file=file, line=number, column=match.start() + 1)
        yield _Expectation(match["kind"], line, match["text"], bool(match["regex"]), comment)
