"""One whole compile: the stages, then the reports that the options ask for."""

from __future__ import annotations

import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from onnxkiln.diagnostics import Diagnostic
from onnxkiln.driver.pipeline import run_stages
from onnxkiln.driver.request import Outcome, Request, running_stage
from onnxkiln.driver.stages import STAGES
from onnxkiln.reports.given_inputs import given_inputs
from onnxkiln.reports.profile import profile_model
from onnxkiln.reports.reference import NoReference
from onnxkiln.reports.seeded_inputs import candidate_inputs, first_accepted
from onnxkiln.reports.verify import failed_report, verify_model
from onnxkiln.runtime.loader import Model, RunError, load
from onnxkiln.target import resolve_target

_GIVE_INPUTS = "give `inputs` that the model accepts"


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
    """What this machine cannot do is a warning. What the library or its inputs cannot do fails
    a `verify`, as pipelines ship whatever passes it."""

    def skip(reason: object, help: str | None = None) -> None:
        outcome.warn("report-skipped", f"there is no `{name}` report: {reason}", help)

    if not STAGES[outcome.source_stage].is_onnx and not request.run_unchecked_code:
        return skip(f"code from `{outcome.source_stage}` text is never run here")
    help = None
    try:
        target = resolve_target(outcome.target, request.options.platform)
        if not target.is_native or (model := load(library)).cpu is None:
            return skip(f"this machine cannot run code for {target.label}")
        help = _GIVE_INPUTS
        candidates = _candidates(model, request)
        if name == "verify":
            report, help = verify_model(model, candidates, request, folder), None
        elif (profile := profile_model(model, first_accepted(model, candidates))) is None:
            return skip("the library has no kernels with timers")
        else:
            report = profile
    except NoReference as reason:
        return skip(reason)
    except RunError as refusal:
        if name != "verify":
            return skip(refusal, help)
        report = failed_report(request, f"the library could not be run: {refusal}")
    outcome.reports[name] = report
    if name == "verify" and not report["passed"]:
        error = Diagnostic("error", "verify-failed", report["problem"], help=help)
        outcome.diagnostics.append(error)


def _candidates(model: Model, request: Request) -> Iterable[Mapping[str, Any]]:
    if request.inputs is None:
        return candidate_inputs(model)
    return [given_inputs(request.inputs, model.inputs)]
