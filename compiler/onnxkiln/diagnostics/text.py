"""Diagnostics for a terminal, laid out as rustc does."""

from __future__ import annotations

import re
from collections.abc import Iterator

from rich import cells

from onnxkiln.diagnostics.model import Diagnostic, Location, Source
from onnxkiln.diagnostics.report import Report, describe_node, printable
from onnxkiln.diagnostics.wording import source_note

_COLOURS = {"error": "1;31", "warning": "1;33", "note": "1;32", "frame": "1;34", "message": "1"}
# How much of a source line is shown around the column. One line may hold a whole weight.
_BEFORE, _AFTER = 60, 120
_MARKED = re.compile(r'"[^"]*"|\[[^][]*\]|[%#!@]?[\w$.]+|.')


def render_text(report: Report, colour: bool) -> str:
    renderer = _Renderer(report, colour)
    blocks = ("".join(f"{line}\n" for line in renderer.lines(d)) for d in report.diagnostics)
    return "\n".join(blocks)


class _Renderer:
    def __init__(self, report: Report, colour: bool) -> None:
        self._report, self._colour = report, colour
        self._lines: dict[str, list[str]] = {}
        self._margin = ""

    def lines(self, diagnostic: Diagnostic) -> Iterator[str]:
        location, severity = diagnostic.location, diagnostic.severity
        notes = [(note, note.location or Location()) for note in diagnostic.notes]
        places = [location, *(place for _, place in notes)]
        last_line = max(each.source.line if each.source else each.line for each in places)
        self._margin = " " * len(str(last_line))
        title = self._paint(f"{severity}[{printable(diagnostic.code)}]", severity)
        yield title + self._paint(f": {printable(diagnostic.message)}", "message")
        yield from self._place(location, severity)
        if location.source and location.quote:
            yield self._aside("node", printable(location.quote))
        for note, place in notes:
            if location.source and note.message == source_note(location.source):
                continue  # shown above
            if self._source_line(place) is None and not place.source:
                yield self._aside("note", printable(note.message))
            else:
                yield f"{self._paint('note', 'note')}: {printable(note.message)}"
                yield from self._place(place, "note")
        if diagnostic.help:
            first, *rest = map(printable, diagnostic.help.split("\n"))
            yield self._aside("help", first)
            for line in rest:
                # A CI runner obeys a line of a log that starts with "::".
                inert = re.sub(r"^( *)::", r"\1\\::", line)
                yield f"{self._margin}         {inert}".rstrip()

    def _place(self, location: Location, style: str) -> Iterator[str]:
        report, node = self._report, describe_node(location)
        if location.source:
            yield from self._own_code(location.source, node, style)
            return
        file, own_line = report.place(location)
        where = f"{location.file}:{location.line}:{location.column}" if location.line else file
        if location.line and not own_line:
            where += f" (the imported dump of {file})"
        arrow = f"{self._margin}{self._paint('-->', 'frame')} {printable(where)}"
        source = self._source_line(location)
        if source is None:
            yield f"{arrow}: {node}" if node else arrow
            return
        at = 0 if location.quote else min(max(location.column - 1, 0), len(source))
        before = "..." * (at > _BEFORE) + source[max(at - _BEFORE, 0) : at]
        after = source[at : at + _AFTER] + "..." * (len(source) > at + _AFTER)
        before, after = (printable(part.replace("\t", "    ")) for part in (before, after))
        marked = _MARKED.match(after)
        carets = f"{'^' * (cells.cell_len(marked[0]) if marked else 1)} {node}".rstrip()
        bar = self._paint(f"{self._margin} |", "frame")
        yield arrow
        yield bar
        yield f"{self._paint(f'{location.line:>{len(self._margin)}} |', 'frame')} {before}{after}"
        yield f"{bar} {' ' * cells.cell_len(before)}{self._paint(carets, style)}"

    def _own_code(self, source: Source, node: str, style: str) -> Iterator[str]:
        where = printable(f"{source.file}:{source.line}")
        arrow = f"{self._margin}{self._paint('-->', 'frame')} {where}"
        node += printable(f", in module {source.module}") if source.module else ""
        if not source.text:
            yield f"{arrow}: {node}"
            return
        code, bar = printable(source.text), self._paint(f"{self._margin} |", "frame")
        yield arrow
        yield bar
        yield f"{self._paint(f'{source.line:>{len(self._margin)}} |', 'frame')} {code}"
        carets = "^" * cells.cell_len(code)
        yield f"{bar} {self._paint(f'{carets} {node}', style)}"

    def _source_line(self, location: Location) -> str | None:
        if location.quote:
            return location.quote
        file = location.file
        if file is None or file not in self._report.sources:
            return None
        if file not in self._lines:
            self._lines[file] = self._report.sources[file].split("\n")
        lines = self._lines[file]
        return lines[location.line - 1].rstrip("\r") if 0 < location.line <= len(lines) else None

    def _aside(self, kind: str, text: str) -> str:
        return f"{self._margin} {self._paint('=', 'frame')} {self._paint(kind, 'message')}: {text}"

    def _paint(self, text: str, style: str) -> str:
        return f"\x1b[{_COLOURS[style]}m{text}\x1b[0m" if self._colour else text
