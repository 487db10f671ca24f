"""Diagnostics as the JSON objects of the HTTP API, and back."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from onnxkiln.diagnostics.model import Diagnostic, Location, Note


def to_json(diagnostic: Diagnostic) -> dict[str, Any]:
    data: dict[str, Any] = {
        "severity": diagnostic.severity,
        "code": diagnostic.code,
        "message": _encodable(diagnostic.message),
        "location": _location_to_json(diagnostic.location),
        "notes": [_note_to_json(note) for note in diagnostic.notes],
        "help": _encodable(diagnostic.help),
    }
    if diagnostic.options:
        data["options"] = [[name, _encodable(value)] for name, value in diagnostic.options]
    return data


def from_json(data: Mapping[str, Any]) -> Diagnostic:
    return Diagnostic(
        data["severity"],
        data["code"],
        data["message"],
        _location_from_json(data.get("location") or {}),
        tuple(map(_note_from_json, data.get("notes", ()))),
        data.get("help"),
        tuple((name, value) for name, value in data.get("options", ())),
    )


def _encodable(text: str | None) -> str | None:
    """Names that were not UTF-8 in the model hold surrogates, which no encoder accepts."""
    return text and text.encode("utf-8", "backslashreplace").decode()


def _note_to_json(note: Note) -> dict[str, Any]:
    location = note.location and _location_to_json(note.location)
    data: dict[str, Any] = {"message": _encodable(note.message), "location": location}
    if note.trail:
        data["trail"] = [_location_to_json(step) for step in note.trail]
    return data


def _note_from_json(data: Mapping[str, Any]) -> Note:
    location = data.get("location")
    trail = tuple(map(_location_from_json, data.get("trail", ())))
    return Note(data["message"], None if location is None else _location_from_json(location), trail)


def _location_to_json(location: Location) -> dict[str, Any]:
    """A fused op is reported at the first of its nodes."""
    first = location.leaves()[0]
    return {
        "node": _encodable(first.node),
        "op_type": _encodable(first.op_type),
        "path": [_encodable(step) for step in first.path],
        "file": _encodable(first.file),
        "line": first.line,
        "column": first.column,
    }


def _location_from_json(data: Mapping[str, Any]) -> Location:
    return Location(
        data.get("node"),
        data.get("op_type"),
        tuple(data.get("path", ())),
        data.get("file"),
        data.get("line", 0),
        data.get("column", 0),
    )
