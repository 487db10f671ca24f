"""Reads models, infers their types and decomposes their operators into primitives."""

from onnxkiln.frontend.catalog import operators
from onnxkiln.frontend.elaboration import Elaboration, elaborate
from onnxkiln.frontend.limits import Limits
from onnxkiln.frontend.reading import external_files, read_model, source_text

__all__ = [
    "Elaboration",
    "Limits",
    "elaborate",
    "external_files",
    "operators",
    "read_model",
    "source_text",
]
