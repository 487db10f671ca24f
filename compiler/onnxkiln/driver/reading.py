"""Reads what a request names: the model, its libraries, and the constants that a dump lacks."""

from __future__ import annotations

from contextlib import suppress

from onnxkiln import frontend, ir
from onnxkiln.diagnostics import CompileError
from onnxkiln.driver.request import Request
from onnxkiln.ir import Module


def read_request(request: Request) -> tuple[Module, list[int]]:
    """The module, and the positions of the `originals` that gave it constants."""
    module = frontend.read_model(
        request.model,
        name=request.name,
        data=request.data,
        functions=request.functions,
        limits=request.limits,
    )
    lenders = []
    for position, path in enumerate(request.originals):
        if not ir.elided_ops(module):
            break
        with suppress(CompileError):  # an earlier edit may not have parsed
            original = frontend.read_model(path, data=request.data, limits=request.limits)
            if ir.restore_constants(module, original):
                lenders.append(position)
    return module, lenders
