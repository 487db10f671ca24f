"""One whole compile: the stages, then the reports that the options ask for."""

from __future__ import annotations

from pathlib import Path

from onnxkiln.pipeline import run_stages
from onnxkiln.request import Outcome, Request


def build(request: Request, output: Path | None) -> Outcome:
    """Writes the stage `options.emit` to `output`; with None, only checks the model.

    The model's faults are in the outcome. One of ours raises InternalError.
    """
    return run_stages(request, {} if output is None else {request.options.emit: output})
