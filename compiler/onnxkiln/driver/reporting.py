"""Makes the `verify` and `profile` reports of a library that has just been compiled."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from onnxkiln.diagnostics import Diagnostic
from onnxkiln.driver.options import Options
from onnxkiln.driver.pipeline import run_stages
from onnxkiln.driver.precision.plans import Plan
from onnxkiln.driver.reading import read_request
from onnxkiln.driver.request import Outcome, Request
from onnxkiln.driver.stages import STAGES
from onnxkiln.frontend import NotOnnx, export_model
from onnxkiln.frontend.read.as_proto import read_proto
from onnxkiln.frontend.read.tensors import TensorReader
from onnxkiln.reports.comparison import TOLERANCE
from onnxkiln.reports.given_inputs import Sample, given_samples
from onnxkiln.reports.profile import profile_model
from onnxkiln.reports.reference import NoReference
from onnxkiln.reports.reference_model import ReferenceModel
from onnxkiln.reports.refusals import raise_if_out_of_memory
from onnxkiln.reports.seeded_inputs import candidate_inputs, first_accepted
from onnxkiln.reports.tolerance import least_tolerance
from onnxkiln.reports.verify import Verification
from onnxkiln.runtime.loader import Model, RunError, load
from onnxkiln.target import resolve_target

_GIVE_INPUTS = "give `inputs` that the model accepts"


class _CannotRun(Exception):
    def __init__(self, reason: str, help: str) -> None:
        super().__init__(reason)
        self.help = help


def verify_library(library: Path, request: Request, outcome: Outcome, folder: Path) -> None:
    """Pipelines ship whatever passes, so a comparison that could not be made is an error too."""
    help = None
    try:
        report = _verification(_load(library, request, outcome), request, outcome.plan, folder)
    except _CannotRun as reason:
        report, help = _without_comparison(request, f"nothing was compared: {reason}"), reason.help
    except NoReference as reason:
        report = _without_comparison(request, f"there is nothing to compare with: {reason}")
    except RunError as refusal:
        raise_if_out_of_memory(refusal)
        problem, help = f"the library could not be run: {refusal}", _GIVE_INPUTS
        report = _without_comparison(request, problem)
    outcome.reports["verify"] = report
    if not report["passed"]:
        error = Diagnostic("error", "verify-failed", report["problem"], help=help)
        outcome.diagnostics.append(error)


def profile_library(library: Path, request: Request, outcome: Outcome) -> None:
    """On the first sample. A profile that cannot be made is a warning."""
    help = None
    try:
        model = _load(library, request, outcome)
        samples = _samples(model, request)
        candidates = candidate_inputs(model) if samples is None else [next(samples).inputs]
        inputs = first_accepted(model, candidates)
        if report := profile_model(model, inputs):
            report["inputs"] = "seeded" if samples is None else "given"
            report["shapes"] = {n: list(x.shape) for n, x in inputs.items() if hasattr(x, "shape")}
            for kernel in report["kernels"]:  # the library itself has them only with `debug`
                sources = filter(None, map(outcome.sources.get, kernel["nodes"]))
                kernel["sources"] = list(dict.fromkeys(sources))
            outcome.reports["profile"] = report
            return
        reason = "the library has no kernels with timers"
    except _CannotRun as error:
        reason = str(error)
    except RunError as refusal:
        reason, help = str(refusal), _GIVE_INPUTS
    outcome.warn("report-skipped", f"there is no `profile` report: {reason}", help)


def _load(library: Path, request: Request, outcome: Outcome) -> Model:
    if not STAGES[outcome.source_stage].is_onnx and not request.run_unchecked_code:
        reason = f"code from `{outcome.source_stage}` text is never run here"
        raise _CannotRun(reason, "send the model, or its `imported` or `inferred` dump")
    target = resolve_target(outcome.target, request.options.platform)
    if not target.is_native or (model := load(library, weights=request.weights_output)).cpu is None:
        help = "verify on a machine that can, or verify a second compile for this machine"
        raise _CannotRun(f"this machine cannot run code for {target.label}", help)
    return model


def _samples(model: Model, request: Request) -> Iterator[Sample] | None:
    if request.inputs is None:
        return None
    return given_samples(request.inputs, model.inputs, request.limits)


def _verification(
    model: Model, request: Request, plan: Plan | None, folder: Path
) -> dict[str, Any]:
    options = request.options
    precision = "f32" if options.precision == "auto" else options.precision

    def compile_part(path: Path) -> Model | None:
        alike = Options(target=options.target, precision=precision)  # it has the sizes
        library = folder / "part.so"
        outcome = run_stages(Request(path, alike, limits=request.limits), {"so": library})
        return None if outcome.failed else load(library)

    reference = _reference_model(model, request, folder)
    least = least_tolerance(precision)
    if plan:
        least = max(least, plan.tolerance or least_tolerance(plan.coarsest))
    verification = Verification(model, reference, compile_part, least, options.tolerance)
    return verification.report(_samples(model, request))


def _reference_model(model: Model, request: Request, folder: Path) -> ReferenceModel:
    """From the user's own files, unless one is MLIR text, which only we can read."""
    proto = read_proto(request.model, request.functions, request.limits)
    if proto is None:
        try:
            proto = export_model(read_request(request)[0])
        except NotOnnx as reason:
            raise NoReference(f"no other implementation reads this MLIR text: {reason}") from None
    beside = request.model if isinstance(request.model, Path) and request.data is None else None
    tensors = TensorReader(request.data or {}, beside, request.limits)
    return ReferenceModel(proto, tensors, model.inputs, folder)


def _without_comparison(request: Request, problem: str) -> dict[str, Any]:
    return {
        "passed": False,
        "problem": problem,
        "tolerance": request.options.tolerance or TOLERANCE,
        "reference": "ONNX Runtime",
        "inputs": "seeded" if request.inputs is None else "given",
        "samples": 0,
        "outputs": [],
        "first_divergence": None,
        "note": None,
    }
