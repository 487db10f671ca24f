"""Reads models, infers their types and decomposes their operators into primitives."""

from onnxkiln.frontend.infer.elaboration import Elaboration, elaborate
from onnxkiln.frontend.read.reading import external_files, read_model, source_text
from onnxkiln.frontend.schemas.catalog import operators

__all__ = [
    "Elaboration",
    "elaborate",
    "external_files",
    "operators",
    "read_model",
    "source_text",
]
