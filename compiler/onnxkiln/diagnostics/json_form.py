"""Diagnostics as the JSON objects of the HTTP API, and back."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from onnxkiln.diagnostics.model import Diagnostic, Location, Note, Source


def to_json(diagnostic: Diagnostic) -> dict[str, Any]:
    data: dict[str, Any] = {
        "severity": diagnostic.severity,
        "code": diagnostic.code,
        "message": diagnostic.message,
        "location": _location_to_json(diagnostic.location),
        "notes": [_note_to_json(note) for note in diagnostic.notes],
        "help": diagnostic.help,
    }
    if diagnostic.options:
        data["options"] = list(map(list, diagnostic.options))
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


def _note_to_json(note: Note) -> dict[str, Any]:
    location = note.location and _location_to_json(note.location)
    data: dict[str, Any] = {"message": note.message, "location": location}
    if note.trail:
        data["trail"] = [_location_to_json(step) for step in note.trail]
    if note.changed_at:
        data["changed_at"] = list(note.changed_at)
    return data


def _note_from_json(data: Mapping[str, Any]) -> Note:
    location = data.get("location")
    trail = tuple(map(_location_from_json, data.get("trail", ())))
    place = None if location is None else _location_from_json(location)
    return Note(data["message"], place, trail, tuple(data.get("changed_at", ())))


def _location_to_json(location: Location) -> dict[str, Any]:
    """A fused op is reported at the first of its nodes."""
    first = location.leaves()[0]
    data: dict[str, Any] = {
        "node": first.node,
        "op_type": first.op_type,
        "path": list(first.path),
        "file": first.file,
        "line": first.line,
        "column": first.column,
    }
    if first.source:
        data["source"] = asdict(first.source)
    if first.quote:
        data["quote"] = first.quote
    return data


def _location_from_json(data: Mapping[str, Any]) -> Location:
    return Location(
        data.get("node"),
        data.get("op_type"),
        tuple(data.get("path", ())),
        data.get("file"),
        data.get("line", 0),
        data.get("column", 0),
        source=_source_from_json(data.get("source")),
        quote=data.get("quote"),
    )


def _source_from_json(data: Mapping[str, Any] | None) -> Source | None:
    if not data:
        return None
    caller = _source_from_json(data.get("caller"))
    return Source(data["file"], data["line"], data.get("text"), data.get("module"), caller)
