"""The diagnostics that the service makes itself."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal

from onnxkiln.diagnostics import Diagnostic, Report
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


def render(diagnostics: Sequence[Diagnostic], format: Literal["text", "sarif"], file: str) -> str:
    return render_reports([Report(file, diagnostics)], format)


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


def outdated_options(message: str) -> Diagnostic:
    return Diagnostic(severity="error", code="invalid-option", message=message)


def upload_damaged() -> Diagnostic:
    message, help = "the stored upload was deleted or changed on the server", "send its files again"
    return Diagnostic(severity="error", code="internal-error", message=message, help=help)


def disk_full() -> Diagnostic:
    message, help = "the server's disk is full", "submit the job again once there is room"
    return Diagnostic(severity="error", code="disk-full", message=message, help=help)
