"""Diagnostics as the service stores and serves them, and those that it makes itself."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from onnxkiln.diagnostics import Report, from_json
from onnxkiln.diagnostics import render as render_reports

DIAGNOSTIC_EXAMPLE: dict[str, Any] = {
    "severity": "error",
    "code": "shape-mismatch",
    "message": "Concat inputs differ on dimension 2, which is not the axis: 13 and 14",
    "location": {
        "node": "join_skip",
        "op_type": "Concat",
        "path": [],
        "file": "imported.mlir",
        "line": 31,
        "column": 5,
    },
    "notes": [{"message": "13 comes from MaxPool 'down3'", "location": {"node": "down3"}}],
    "help": None,
}


class _Open(BaseModel):
    """The compiler decides what a diagnostic holds, so fields that are not listed here are kept."""

    model_config = ConfigDict(extra="allow")


class Source(_Open):
    """The line of Python that a node was exported from."""

    file: str
    line: int
    text: str | None = None
    module: str | None = Field(default=None, description="The PyTorch module that ran the line.")
    caller: Source | None = Field(
        default=None, description="The user's own line, where this one is in an installed package."
    )


class Location(_Open):
    node: str | None = Field(default=None, description="The node's name, or a stable made-up one.")
    op_type: str | None = None
    path: list[str] = Field(default=[], description="The subgraphs and functions around the node.")
    file: str | None = Field(default=None, description="The uploaded text, or the `imported` dump.")
    line: int = Field(default=0, description="From 1; 0 where there is none.")
    column: int = 0
    source: Source | None = Field(default=None, exclude_if=lambda source: source is None)
    quote: str | None = Field(
        default=None,
        exclude_if=lambda quote: quote is None,
        description="The node in readable form, for a binary model.",
    )


class Note(_Open):
    message: str
    location: Location | None = None
    trail: list[Location] = Field(default=[], description="The nodes that a size passed through.")
    changed_at: list[int] = Field(
        default=[],
        exclude_if=lambda positions: not positions,
        description="The positions in `trail` of the nodes that changed it.",
    )


class Diagnostic(_Open):
    model_config = ConfigDict(json_schema_extra={"examples": [DIAGNOSTIC_EXAMPLE]})

    severity: Literal["error", "warning", "note"]
    code: str = Field(description="Stable, for programs to match on.")
    message: str
    location: Location = Location()
    notes: list[Note] = []
    help: str | None = None
    options: list[tuple[str, str]] = Field(default=[], description="The cure that `help` names.")


def render(diagnostics: Sequence[Diagnostic], format: Literal["text", "sarif"], file: str) -> str:
    parsed = [from_json(each.model_dump()) for each in diagnostics]
    return render_reports([Report(file, parsed)], format)


def name_setting(setting: str) -> str:
    return f"the server's `{setting}` setting (ONNXKILN_{setting.upper()})"


def limit_exceeded(message: str, setting: str) -> Diagnostic:
    help = f"raise {name_setting(setting)}"
    return Diagnostic(severity="error", code="limit-exceeded", message=message, help=help)


def out_of_descriptors() -> Diagnostic:
    message = "the compile ran out of file descriptors"
    help = "raise the server's limit on open files (`ulimit -n`, or systemd's LimitNOFILE)"
    return Diagnostic(severity="error", code="limit-exceeded", message=message, help=help)


def internal_error(message: str) -> Diagnostic:
    help = "the model may be fine; the server's log has more, under this job's ID"
    return Diagnostic(severity="error", code="internal-error", message=message, help=help)


def upload_damaged() -> Diagnostic:
    message, help = "the stored upload was deleted or changed on the server", "send its files again"
    return Diagnostic(severity="error", code="internal-error", message=message, help=help)


def disk_full() -> Diagnostic:
    message, help = "the server's disk is full", "submit the job again once there is room"
    return Diagnostic(severity="error", code="disk-full", message=message, help=help)
