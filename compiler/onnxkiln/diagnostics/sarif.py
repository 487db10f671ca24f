"""Diagnostics as a SARIF 2.1.0 log, which code-scanning services read."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import PureWindowsPath
from typing import Any
from urllib.parse import quote

from onnxkiln.diagnostics.codes import CODES, CURES
from onnxkiln.diagnostics.model import Diagnostic, Location
from onnxkiln.diagnostics.report import Report, describe_node, printable

_SCHEMA = (
    "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json"
)
_LINK_TARGET = re.compile(r"\](?=\()")


def sarif_log(reports: Sequence[Report]) -> dict[str, Any]:
    from importlib.metadata import version  # slow to import, and few callers get here

    results = [_result(report, each) for report in reports for each in report.diagnostics]
    codes = sorted({result["ruleId"] for result in results})
    driver = {
        "name": "onnxkiln",
        "version": version("onnxkiln"),
        "rules": list(map(_rule, codes)),
    }
    run = {"tool": {"driver": driver}, "columnKind": "unicodeCodePoints", "results": results}
    return {"$schema": _SCHEMA, "version": "2.1.0", "runs": [run]}


def _rule(code: str) -> dict[str, Any]:
    """GitHub's code scanning requires all three texts."""
    summary, cure = CODES.get(code, code), CURES.get(code, "The message says what is wrong.")
    return {
        "id": code,
        "shortDescription": _message(summary),
        "fullDescription": _message(f"{summary} {cure}"),
        "help": _message(cure),
    }


def _result(report: Report, diagnostic: Diagnostic) -> dict[str, Any]:
    location = diagnostic.location
    lines = [": ".join(filter(None, (describe_node(location), diagnostic.message)))]
    lines += [f"note: {note.message}" for note in diagnostic.notes]
    if diagnostic.help:
        lines += f"help: {diagnostic.help}".split("\n")
    related = [
        {"id": i, **_location(report, note.location), "message": _message(note.message)}
        for i, note in enumerate(diagnostic.notes)
        if note.location
    ]
    return {
        "ruleId": diagnostic.code,
        "level": diagnostic.severity,
        "message": _message(*lines),
        "locations": [_location(report, location)],
        "relatedLocations": related,
    }


def _message(*lines: str) -> dict[str, str]:
    """Even plain text in SARIF may hold links, as `[text](target)`, and placeholders, as `{0}`."""
    text = _LINK_TARGET.sub(r"\\]", "\n".join(map(printable, lines)))
    return {"text": text.replace("{", "{{").replace("}", "}}")}


def _uri(file: str) -> str:
    """The file may be one that the model's exporter named, on any system."""
    path = PureWindowsPath(file)  # which takes either kind of slash
    escaped = quote(path.as_posix(), errors="backslashreplace")
    if not path.root:
        return escaped
    if path.drive.endswith(":"):
        return f"file:///{escaped.replace('%3A', ':', 1)}"
    return f"file:{escaped}" if path.drive else f"file://{escaped}"


def _location(report: Report, location: Location) -> dict[str, Any]:
    file, line, column = report.annotated_place(location)
    # Code-scanning services drop a result without a region, so a binary model gets its first line.
    region = {"startLine": line or 1, "startColumn": column if line else 1}
    place: dict[str, Any] = {
        "physicalLocation": {"artifactLocation": {"uri": _uri(file)}, "region": region}
    }
    if location.node is not None:
        full_name = printable("/".join((*location.path, location.node)))
        place["logicalLocations"] = [
            {"name": printable(location.node), "fullyQualifiedName": full_name}
        ]
    return place
