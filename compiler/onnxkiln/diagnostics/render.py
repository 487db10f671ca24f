"""Diagnostics for people and for tools. Names from a model are inert text in every format."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Literal

from onnxkiln.diagnostics.github import render_github
from onnxkiln.diagnostics.json_form import to_json
from onnxkiln.diagnostics.report import Report
from onnxkiln.diagnostics.sarif import sarif_log
from onnxkiln.diagnostics.text import render_text

Format = Literal["text", "json", "sarif", "github"]


def render(reports: Sequence[Report], format: Format, *, colour: bool = False) -> str:
    """One document for all of `reports`. It is empty, or ends in a newline."""
    match format:
        case "text":
            return "\n".join(filter(None, (render_text(report, colour) for report in reports)))
        case "github":
            return "".join(map(render_github, reports))
        case "sarif":
            return json.dumps(sarif_log(reports), indent=2) + "\n"
        case "json":
            listed = [
                {**to_json(each), "model": report.file}
                for report in reports
                for each in report.diagnostics
            ]
            return json.dumps(listed, indent=2) + "\n"
