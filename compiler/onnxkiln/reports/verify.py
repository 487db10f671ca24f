"""Runs a library beside ONNX Runtime, and finds where they part."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import asdict
from itertools import tee
from pathlib import Path
from typing import Any

import onnx

from onnxkiln.driver.options import Options
from onnxkiln.driver.pipeline import run_stages
from onnxkiln.driver.request import Request
from onnxkiln.frontend.read.importing import node_name
from onnxkiln.reports.amplification import allow_for_rounding
from onnxkiln.reports.comparison import TOLERANCE, Difference, compare
from onnxkiln.reports.reference import NoReference, Reference, ReferenceRefused, nested
from onnxkiln.reports.seeded_inputs import first_accepted
from onnxkiln.reports.tolerance import default_tolerance, rounds_activations
from onnxkiln.runtime.loader import Model, RunError, load

Inputs = Mapping[str, Any]


def verify_model(
    model: Model, candidates: Iterable[Inputs], request: Request, folder: Path
) -> dict[str, Any]:
    """Compares on the first of `candidates` that ONNX Runtime runs.

    Where it runs none, raises NoReference, or RunError if the library refuses them all too.
    """
    names, (candidates, spare) = [port.name for port in model.outputs], tee(candidates)
    try:
        reference = Reference(request, model.inputs, folder)
        options = request.options
        tolerance = options.tolerance or default_tolerance(reference.model, options.precision)
        reference.save(names)
        inputs, expected = _first_run(reference, candidates)
    except NoReference:
        first_accepted(model, spare)
        raise
    try:
        actual = model.run(inputs)
    except RunError as refusal:
        problem = f"the library refuses inputs that {reference.name} runs: {refusal}"
        return failed_report(request, problem)
    note = None
    if rounds_activations(reference.model):
        allowed, note = allow_for_rounding(reference, inputs, expected, tolerance)
        tolerance = options.tolerance or allowed
    results = zip(names, actual, expected, strict=True)
    differences = [(name, compare(ours, theirs, tolerance)) for name, ours, theirs in results]
    return _report(differences, reference, inputs, request, tolerance) | {"note": note}


def _first_run(reference: Reference, candidates: Iterable[Inputs]) -> tuple[Inputs, list[Any]]:
    refusals = []
    for inputs in candidates:
        try:
            return inputs, reference.run(inputs)
        except ReferenceRefused as refusal:
            refusals.append(refusal)
    raise refusals[0]


def failed_report(request: Request, problem: str) -> dict[str, Any]:
    """For a library that gave no outputs to compare. Running out of memory is no verdict on it."""
    if "out of memory: cannot allocate" in problem:
        raise MemoryError(problem)
    return {
        "passed": False,
        "problem": problem,
        "tolerance": request.options.tolerance or TOLERANCE,
        "reference": "ONNX Runtime",
        "inputs": "seeded" if request.inputs is None else "given",
        "outputs": [],
        "first_divergence": None,
        "note": None,
    }


def _report(
    differences: list[tuple[str, Difference]],
    reference: Reference,
    inputs: Inputs,
    request: Request,
    tolerance: float,
) -> dict[str, Any]:
    wrong = [name for name, each in differences if each.problem]
    first = _Search(reference, inputs, request, wrong, tolerance).run() if wrong else None
    listed = ", ".join(f"'{name}'" for name in wrong)
    where = f", first at {first['op_type']} '{first['node']}'" if first else ""
    return {
        "passed": not wrong,
        "problem": f"{reference.name} disagrees on {listed}{where}" if wrong else None,
        "tolerance": tolerance,
        "reference": reference.name,
        "inputs": "seeded" if request.inputs is None else "given",
        "outputs": [
            {"name": name, "passed": not each.problem, **asdict(each)} for name, each in differences
        ],
        "first_divergence": first,
    }


class _Search:
    """Bisects the nodes: it compiles the first so many, and compares the values they pass on.

    Making every value an output would take one compile, but would undo the fusion that may be at
    fault.
    """

    def __init__(
        self,
        reference: Reference,
        inputs: Inputs,
        request: Request,
        wrong: list[str],
        tolerance: float,
    ) -> None:
        self.reference, self.inputs, self.request, self.wrong = reference, inputs, request, wrong
        self.tolerance = tolerance
        # The nodes that the wrong outputs depend on, each with its position and what it reads.
        self.nodes: list[tuple[int, onnx.NodeProto, set[str]]] = []
        needed = set(wrong)
        for position, node in reversed(list(enumerate(reference.model.graph.node))):
            if needed.intersection(node.output):
                needed |= (read := _names_read(node))
                self.nodes.append((position, node, read))
        self.nodes.reverse()

    def run(self) -> dict[str, Any] | None:
        found = None
        agreeing, diverging = -1, len(self.nodes)
        try:
            while diverging - agreeing > 1:
                middle = (agreeing + diverging) // 2
                if divergence := self.divergence_after(middle):
                    diverging, found = middle, divergence
                else:
                    agreeing = middle
        except (NoReference, RunError):  # some value along the way cannot be an output
            return None
        if found is None:
            return None
        position, node, _ = self.nodes[diverging]
        return {
            "node": node_name(node, position),
            "op_type": node.op_type,
            "output": found[0],
            "relative_error": found[1].relative_error,
        }

    def divergence_after(self, last: int) -> tuple[str, Difference] | None:
        used_later = set(self.wrong).union(*(read for _, _, read in self.nodes[last + 1 :]))
        made = [name for _, node, _ in self.nodes[: last + 1] for name in node.output]
        names = [name for name in reversed(made) if name in used_later]
        self.reference.save(names)
        library = self.reference.path.with_name("part.so")
        given = self.request.options  # the copy has the sizes already
        options = Options(target=given.target, precision=given.precision)
        part = Request(self.reference.path, options, limits=self.request.limits)
        if run_stages(part, {"so": library}).failed:
            raise NoReference("a part of the model does not compile")
        results = zip(load(library).run(self.inputs), self.reference.run(self.inputs), strict=True)
        differences = (compare(*pair, self.tolerance) for pair in results)
        pairs = zip(names, differences, strict=True)
        return next(((name, each) for name, each in pairs if each.problem), None)


def _names_read(node: onnx.NodeProto) -> set[str]:
    """Its inputs, and whatever its subgraphs mention."""
    names = set(node.input)
    for graph in nested(node, onnx.GraphProto):
        names.update(output.name for output in graph.output)
        names.update(name for inner in graph.node for name in inner.input)
    return names - {""}
