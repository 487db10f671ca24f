"""Finds the constants that a dump was written without."""

from __future__ import annotations

from typing import Any

from onnxkiln.diagnostics import CompileError, Diagnostic, Note
from onnxkiln.ir.core import Module
from onnxkiln.ir.onnx_types import Elided


def require_constants(module: Module) -> None:
    """Refuses a module that lacks some of its constants. Only inference can do without them."""
    ops = (op for function in module.functions for op in function.body.walk())
    elided = [op for op in ops if _holds_elided(op.attrs)]
    if elided:
        message = "this constant was elided from the dump, so no code can be generated"
        notes = (Note(f"elided constants in all: {len(elided)}"),) if elided[1:] else ()
        help = "write the dump again without `elide`, or send the original model"
        raise CompileError(
            [Diagnostic("error", "elided-constant", message, elided[0].loc, notes, help)]
        )


def _holds_elided(attr: Any) -> bool:
    if isinstance(attr, tuple | dict):
        return any(map(_holds_elided, attr.values() if isinstance(attr, dict) else attr))
    return isinstance(attr, Elided)
