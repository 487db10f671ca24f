"""Diagnostics as the workflow commands that GitHub Actions turns into annotations."""

from __future__ import annotations

from onnxkiln.diagnostics.model import Diagnostic
from onnxkiln.diagnostics.report import Report, describe_node, printable

_COMMANDS = {"error": "error", "warning": "warning", "note": "notice"}
_MESSAGE_ESCAPES = str.maketrans({"%": "%25", "\r": "%0D", "\n": "%0A"})
_PROPERTY_ESCAPES = _MESSAGE_ESCAPES | str.maketrans({":": "%3A", ",": "%2C"})


def render_github(report: Report) -> str:
    return "".join(_command(report, diagnostic) for diagnostic in report.diagnostics)


def _command(report: Report, diagnostic: Diagnostic) -> str:
    location = diagnostic.location
    file, line, column = report.annotated_place(location)
    properties = {"file": printable(file)}
    if line:
        properties |= {"line": str(line), "col": str(column)}
    properties["title"] = ": ".join(filter(None, (diagnostic.code, describe_node(location))))
    lines = [diagnostic.message, *(f"note: {note.message}" for note in diagnostic.notes)]
    if diagnostic.help:
        lines += f"help: {diagnostic.help}".split("\n")
    message = "\n".join(map(printable, lines)).translate(_MESSAGE_ESCAPES)
    listed = ",".join(f"{key}={v.translate(_PROPERTY_ESCAPES)}" for key, v in properties.items())
    return f"::{_COMMANDS[diagnostic.severity]} {listed}::{message}\n"
