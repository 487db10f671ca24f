"""Finds the first node at which a library parts from the reference."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeAlias

from onnxkiln.reports.comparison import Difference, compare
from onnxkiln.reports.reference import Inputs, NoReference, Reference
from onnxkiln.runtime.loader import Model, RunError

# Compiles and loads the model in a file, as the whole was compiled. None if it has errors.
CompilePart: TypeAlias = Callable[[Path], Model | None]

_MOST_FAILED_PROBES = 8


def first_divergence(
    reference: Reference,
    inputs: Inputs,
    wrong_outputs: Sequence[str],
    tolerance_of: Callable[[str], float],
    compile_part: CompilePart,
) -> dict[str, Any] | None:
    """Bisects the nodes: it compiles the first so many, and compares the values they pass on.

    Making every value an output would take one compile, but would undo the fusion that may be at
    fault.
    """
    nodes = reference.model.nodes_behind(wrong_outputs)

    def divergence_after(last: int) -> tuple[str, Difference] | None:
        used_later = set(wrong_outputs).union(*(node.reads for node in nodes[last + 1 :]))
        made = [name for node in nodes[: last + 1] for name in node.proto.output]
        names = [name for name in made if name in used_later]
        if (part := compile_part(reference.model.save(names))) is None:
            raise NoReference("a part of the model does not compile")
        results = zip(names, part.run(inputs), reference.run(names, inputs), strict=True)
        differences = ((name, compare(a, b, tolerance_of(name))) for name, a, b in results)
        return next(((name, each) for name, each in differences if each.problem), None)

    found, untried, failures = None, list(range(len(nodes))), 0
    while untried and failures < _MOST_FAILED_PROBES:
        middle = len(untried) // 2
        try:
            divergence = divergence_after(untried[middle])
        except (NoReference, RunError):  # some value at this cut cannot be an output
            failures += 1
            del untried[middle]
            continue
        found = divergence or found
        untried = untried[:middle] if divergence else untried[middle + 1 :]
    if found is None or untried:
        return None
    name, difference = found
    node = next(node for node in nodes if name in node.proto.output)
    return {
        "node": node.name,
        "op_type": node.proto.op_type,
        "output": name,
        "problem": difference.problem,
        "relative_error": difference.relative_error,
        "element": difference.element and difference.element._asdict(),
    }
