"""Reads a model in any of its forms."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from onnx import ModelProto

from onnxkiln.frontend.importing import Importer
from onnxkiln.frontend.limits import Limits
from onnxkiln.frontend.tensors import TensorReader
from onnxkiln.ir import Module


def read_model(source, *, name=None, data=None, functions=(), limits=None):
    limits = limits or Limits()
    folder = source.parent if isinstance(source, Path) and data is None else None
    if not isinstance(source, ModelProto):
        source = ModelProto.FromString(source if isinstance(source, bytes) else source.read_bytes())
    return Importer(limits, TensorReader(data or {}, folder, limits)).model(source)
