"""Reads models, infers their types and decomposes their operators into primitives."""

from onnxkiln.frontend.custom_op_model import custom_op_model, require_tensor_ports
from onnxkiln.frontend.exporting import NotOnnx, export_model
from onnxkiln.frontend.infer.elaboration import Elaboration, elaborate
from onnxkiln.frontend.learned_values import learned_constants
from onnxkiln.frontend.read.outlining import read_outline, with_weights
from onnxkiln.frontend.read.reading import (
    external_files,
    is_mlir,
    open_early,
    read_model,
    source_text,
)
from onnxkiln.frontend.schemas.catalog import operators

__all__ = [
    "Elaboration",
    "NotOnnx",
    "custom_op_model",
    "elaborate",
    "export_model",
    "external_files",
    "is_mlir",
    "learned_constants",
    "open_early",
    "operators",
    "read_model",
    "read_outline",
    "require_tensor_ports",
    "source_text",
    "with_weights",
]
