"""A branch that fits the model's own sizes, but not those of `shape` or `dim`, need never run.

Its If is marked, also in the `inferred` dump, and then refuses that branch at run time.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from onnxkiln.diagnostics import Diagnostic
from onnxkiln.diagnostics.report import describe_node
from onnxkiln.frontend.explain.error_log import ErrorLog
from onnxkiln.frontend.values import Known
from onnxkiln.ir import Op, Region
from onnxkiln.prims import Tensor

MAY_MISFIT = "kiln.may_misfit"
_HELP = "the library refuses inputs that take this branch; to keep it, give sizes that fit it too"


def without_misfit_branch(
    op: Op,
    operands: list[Known],
    errors_in: Callable[[Region], Sequence[Diagnostic]],
    log: ErrorLog,
) -> list[Known]:
    """The operands of a marked If: if just one branch has errors, a condition that avoids it."""
    condition = operands[0] if len(operands) == 1 else None
    if not isinstance(condition, Tensor) or condition.const is not None or condition.size != 1:
        return operands
    names = op.attrs.get("onnx.regions") or ("then_branch", "else_branch")
    errors = {name: errors_in(region) for name, region in zip(names, op.regions, strict=False)}
    misfits = [name for name in errors if errors[name]]
    if len(misfits) != 1 or "bool" not in condition.dtype.name:
        return operands
    first, holds = errors[misfits[0]][0], misfits[0] == "else_branch"
    message = f"this branch does not fit the sizes given: {first.message}"
    log.add(replace(first, severity="warning", code="branch-misfit", message=message, help=_HELP))
    refusal = (
        f"its {misfits[0]} does not fit the sizes that the model was compiled for; "
        f"at {describe_node(first.location)}: {first.message}"
    )
    condition.graph.require(condition if holds else ~condition, refusal.replace("{}", "{ }"))
    return [condition.graph.constant(holds)]
