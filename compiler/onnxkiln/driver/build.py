"""One whole compile: the stages, then the reports that the options ask for."""

from __future__ import annotations

import tempfile
from dataclasses import replace
from pathlib import Path

from onnxkiln.basics.weights_names import weights_beside
from onnxkiln.driver.pipeline import run_stages
from onnxkiln.driver.request import Outcome, Request, running_stage


def build(request: Request, output: Path | None) -> Outcome:
    """Writes the stage `options.emit` to `output`; with None, only checks the model.

    The model's faults are in the outcome. One of ours raises InternalError.
    """
    options = request.options
    if output is None:
        return run_stages(request, {})
    outputs = {options.emit: output}
    if options.has_weights_beside:
        outputs["weights"] = request.weights_output or weights_beside(output)
    if not (options.verify or options.profile):
        return run_stages(request, outputs)
    from onnxkiln.driver.reporting import profile_library, verify_library  # slow to import

    with tempfile.TemporaryDirectory(prefix="onnxkiln-") as folder:
        outputs.setdefault("so", Path(folder, "model.so"))
        if options.weights == "separate":
            weights = outputs.setdefault("weights", Path(folder, "model.safetensors"))
            request = replace(request, weights_output=weights)
        outcome = run_stages(request, outputs)
        if outcome.failed:
            return outcome
        if options.verify:
            with running_stage("verify", request, outcome):
                verify_library(outputs["so"], request, outcome, Path(folder))
        if options.profile:
            with running_stage("profile", request, outcome):
                profile_library(outputs["so"], request, outcome)
    return outcome
