"""Reads models, infers their types and decomposes their operators into primitives."""

from onnxkiln.frontend.elaboration import Elaboration, elaborate
from onnxkiln.frontend.limits import Limits
from onnxkiln.frontend.reading import read_model

__all__ = ["Elaboration", "Limits", "elaborate", "read_model"]
