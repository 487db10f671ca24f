"""Words the diagnostics of a node."""

from __future__ import annotations

import traceback
from collections.abc import Sequence
from pathlib import Path

from onnxkiln.diagnostics import Diagnostic, Location, ModelError, Note
from onnxkiln.frontend.explain.places import attributes_of
from onnxkiln.frontend.infer.functions import Library, skeleton
from onnxkiln.frontend.infer.scopes import Scope
from onnxkiln.frontend.schemas.definitions import similar_operator
from onnxkiln.frontend.values import Known, describe
from onnxkiln.ir import Attrs, Op, Type
from onnxkiln.prims import Tensor


def our_fault(error: Exception, op: Op) -> ModelError:
    """Whatever is wrong with the node, an operator that raises anything else lacks a check."""
    place = traceback.extract_tb(error.__traceback__)[-1]
    detail = f"{type(error).__name__} at {Path(place.filename).name}:{place.lineno}: {error}"
    message = f"a fault in onnxkiln, while building {op.name.removeprefix('onnx.')}: {detail[:200]}"
    return ModelError("internal-error", message, help="the model may be fine; please report this")


def unknown_operator(op: Op, attrs: Attrs, opsets: dict[str, int], library: Library) -> ModelError:
    domain, name = op.attrs.get("onnx.domain", ""), op.name.removeprefix("onnx.")
    message = f"unknown operator {name}" + (f" of the domain {domain}" if domain else "")
    if domain == "com.microsoft.nchwc":
        help = (
            "ONNX Runtime writes these for one CPU when it saves a model at ORT_ENABLE_ALL; "
            "compile the original model, or save it at ORT_ENABLE_EXTENDED or below"
        )
        message = f"the model holds ONNX Runtime's private operators, of the domain {domain}"
        return ModelError("unknown-operator", message, help=help)
    similar = similar_operator(domain, name, library.names)
    help = f"did you mean {similar}? If not, define" if similar else "define"
    help += " it from other operators, in a file given as `functions`:\n"
    return ModelError("unknown-operator", message, help=help + skeleton(op, attrs, opsets))


def stale_hint(hint: Type, inferred: Type, loc: Location) -> Diagnostic:
    message = f"the model declares {hint} for a result that is {inferred}"
    help = "the declaration is ignored; infer the model's shapes again to renew it"
    return Diagnostic("warning", "stale-type", message, loc, help=help)


def misplaced_weight(vector: Tensor, column: Tensor) -> str:
    return (
        f"broadcasting lines {vector} up with the last axis; "
        f"with the shape {list(column.shape)} it fits the axis of its own size"
    )


def context(op: Op, operands: Sequence[Known], scope: Scope) -> list[Note]:
    """The operands' types, the attributes, and the calls around the node."""
    types = ", ".join(map(describe, operands[:20]))
    notes = [Note(f"operand types: {types}")] if operands else []
    if op.name.startswith("onnx.") and (attributes := attributes_of(op)):
        notes.append(Note(f"attributes: {attributes}"))
    for call in reversed(scope.calls):
        notes.append(Note(f"in the function {call.op_type}, called by '{call.node}'", call))
    return notes
