"""Runs a library beside ONNX Runtime, and finds where they part."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import onnx

from onnxkiln.driver.options import Options
from onnxkiln.driver.pipeline import run_stages
from onnxkiln.driver.request import Request
from onnxkiln.frontend.read.importing import node_name
from onnxkiln.reports.comparison import TOLERANCE, Difference, compare
from onnxkiln.reports.reference import NoReference, Reference, nested
from onnxkiln.runtime.loader import Model, RunError, load


def verify_model(
    model: Model, inputs: Mapping[str, Any], request: Request, folder: Path
) -> dict[str, Any]:
    """Raises NoReference where ONNX Runtime cannot run the model."""
    reference = Reference(request, model.inputs, folder)
    names = [port.name for port in model.outputs]
    reference.save(names)
    differences = list(map(compare, model.run(inputs), reference.run(inputs)))
    wrong = [name for name, each in zip(names, differences, strict=True) if each.problem]
    return {
        "passed": not wrong,
        "tolerance": TOLERANCE,
        "reference": reference.name,
        "inputs": "seeded" if request.inputs is None else "given",
        "outputs": [
            {"name": name, "passed": not each.problem, **asdict(each)}
            for name, each in zip(names, differences, strict=True)
        ],
        "first_divergence": _Search(reference, inputs, request, wrong).run() if wrong else None,
    }


class _Search:
    """Bisects the nodes: it compiles the first so many, and compares the values they pass on.

    Making every value an output would take one compile, but would undo the fusion that may be at
    fault.
    """

    def __init__(
        self, reference: Reference, inputs: Mapping[str, Any], request: Request, wrong: list[str]
    ) -> None:
        self.reference, self.inputs, self.request, self.wrong = reference, inputs, request, wrong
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
        options = Options(target=self.request.options.target)  # the copy has the sizes already
        part = Request(self.reference.path, options, limits=self.request.limits)
        if run_stages(part, {"so": library}).failed:
            raise NoReference("a part of the model does not compile")
        differences = map(compare, load(library).run(self.inputs), self.reference.run(self.inputs))
        pairs = zip(names, differences, strict=True)
        return next(((name, each) for name, each in pairs if each.problem), None)


def _names_read(node: onnx.NodeProto) -> set[str]:
    """Its inputs, and whatever its subgraphs mention."""
    names = set(node.input)
    for graph in nested(node, onnx.GraphProto):
        names.update(output.name for output in graph.output)
        names.update(name for inner in graph.node for name in inner.input)
    return names - {""}
