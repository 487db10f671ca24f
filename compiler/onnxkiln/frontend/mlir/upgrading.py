"""Brings the dumps that earlier releases wrote to today's conventions."""

from __future__ import annotations

from onnxkiln.diagnostics import CompileError, ModelError
from onnxkiln.ir import Module, Signature
from onnxkiln.ir.onnx_types import ONNX_STAGES
from onnxkiln.ir.signature import SIGNATURE


def upgrade_dump(module: Module) -> None:
    """Up to 0.2.0 the module held the signature of its first function. Inference makes it anew."""
    fields = module.attrs.pop(SIGNATURE, None)
    module.attrs.pop("kiln.conditions", None)
    if fields is not None and module.attrs["kiln.stage"] not in ONNX_STAGES:
        entry = module.functions[0]
        try:
            entry.signature = Signature.from_dict(fields)
        except ModelError as error:
            raise CompileError([error.at(entry.loc)]) from None
