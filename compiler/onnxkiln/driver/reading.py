"""Reads what a request names: the model, its libraries, and the constants that a dump lacks."""

from __future__ import annotations

from contextlib import suppress
from functools import partial
from pathlib import Path

from onnxkiln import frontend, ir
from onnxkiln.diagnostics import CompileError
from onnxkiln.driver.request import Request
from onnxkiln.ir import Module, Region


def read_request(request: Request) -> tuple[Module, set[Path] | None]:
    """The module, and the `data` and `originals` that it needs: unknown if it lacks a constant."""
    read = partial(
        frontend.read_model, data=request.data, functions=request.functions, limits=request.limits
    )
    used: set[Path] = set()
    module = read(request.model, name=request.name, used_data=used)
    for path in request.originals:
        if not ir.elided_ops(module):
            break
        its_files = {path}
        with suppress(CompileError):  # an earlier edit may not have parsed
            if ir.restore_constants(module, read(path, used_data=its_files)):
                used |= its_files
    if ir.elided_ops(module):
        return module, None
    if used.intersection(request.originals):
        for function in module.functions:
            _forget_missing_data(function.body)
    return module, used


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
