"""One whole compile: the stages, then the reports that the options ask for."""

from __future__ import annotations

import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from onnxkiln.driver.pipeline import run_stages
from onnxkiln.driver.request import Outcome, Request, running_stage
from onnxkiln.driver.stages import STAGES
from onnxkiln.reports.inputs import accepted_inputs, read_inputs
from onnxkiln.reports.profile import profile_model
from onnxkiln.reports.reference import NoReference
from onnxkiln.reports.verify import verify_model
from onnxkiln.runtime.loader import Model, RunError, load


def build(request: Request, output: Path | None) -> Outcome:
    """Writes the stage `options.emit` to `output`; with None, only checks the model.

    The model's faults are in the outcome. One of ours raises InternalError.
    """
    options = request.options
    outputs: dict[str, Path] = {} if output is None else {options.emit: output}
    wanted = [name for name in ("verify", "profile") if getattr(options, name)]
    if not (outputs and wanted):
        return run_stages(request, outputs)
    with tempfile.TemporaryDirectory(prefix="onnxkiln-") as folder:
        library = outputs.setdefault("so", Path(folder, "model.so"))
        outcome = run_stages(request, outputs)
        for name in [] if outcome.failed else wanted:
            with running_stage(name, request, outcome):
                _report(name, library, request, outcome, Path(folder))
    return outcome


def _report(name: str, library: Path, request: Request, outcome: Outcome, folder: Path) -> None:
    """A report that cannot be made is a warning: the library is still good."""

    def skip(reason: object, help: str | None = None) -> None:
        outcome.warn("report-skipped", f"there is no `{name}` report: {reason}", help)

    if not STAGES[outcome.source_stage].is_onnx and not request.run_unchecked_code:
        return skip(f"code from `{outcome.source_stage}` text is never run here")
    try:
        model = load(library)
    except RunError:
        return skip(f"this machine cannot run code for {outcome.target}")
    try:
        inputs = _inputs(model, request)
        if name == "verify":
            report = verify_model(model, inputs, request, folder)
        elif (profile := profile_model(model, inputs)) is None:
            return skip("the library has no kernels with timers")
        else:
            report = profile
    except NoReference as reason:
        return skip(reason)
    except RunError as refusal:
        return skip(refusal, "give `inputs` that the model accepts, and a target that runs here")
    outcome.reports[name] = report
    if name == "verify" and not report["passed"]:
        wrong = ", ".join(f"'{each['name']}'" for each in report["outputs"] if not each["passed"])
        first = report["first_divergence"]
        where = f", first at {first['op_type']} '{first['node']}'" if first else ""
        outcome.warn("verify-failed", f"{report['reference']} disagrees on {wrong}{where}")


def _inputs(model: Model, request: Request) -> Mapping[str, Any]:
    if request.inputs is None:
        return accepted_inputs(model)
    return read_inputs(request.inputs) if isinstance(request.inputs, Path) else request.inputs
