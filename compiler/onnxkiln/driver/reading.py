"""Reads what a request names: the model, its libraries, and the constants that a dump lacks."""

from __future__ import annotations

from contextlib import suppress
from functools import partial

from onnxkiln import frontend, ir
from onnxkiln.diagnostics import CompileError
from onnxkiln.driver.request import Request
from onnxkiln.ir import Module, Region


def read_request(request: Request) -> tuple[Module, list[int]]:
    """The module, and the positions of the `originals` that gave it constants."""
    read = partial(
        frontend.read_model, data=request.data, functions=request.functions, limits=request.limits
    )
    module, used_originals = read(request.model, name=request.name), []
    for position, path in enumerate(request.originals):
        if not ir.elided_ops(module):
            break
        with suppress(CompileError):  # an earlier edit may not have parsed
            if ir.restore_constants(module, read(path)):
                used_originals.append(position)
    if used_originals and not ir.elided_ops(module):
        for function in module.functions:
            _forget_missing_data(function.body)
    return module, used_originals


def _forget_missing_data(region: Region) -> None:
    """A dump keeps the faults of its model, but these files have been given since."""
    used = {value for op in region.walk() for value in op.operands}
    region.ops = [
        op
        for op in region.ops
        if op.name != "kiln.invalid" or op.attrs["code"] != "external-data" or op.result in used
    ]
    for inner in (each for op in region.ops for each in op.regions):
        _forget_missing_data(inner)
