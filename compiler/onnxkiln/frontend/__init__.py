"""Reads models, infers their types and decomposes their operators into primitives."""

from onnxkiln.frontend.limits import Limits

__all__ = ["Limits"]
