"""The user's model as ONNX's own message, for another implementation to run."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from onnx import FunctionProto, ModelProto

from onnxkiln.basics.limits import Limits
from onnxkiln.frontend.read import formats, parsing


def read_proto(source: Any, functions: Sequence[Any], limits: Limits) -> ModelProto | None:
    """With the functions of its libraries. None if it, or one of them, is MLIR text."""
    if (model := _read(source, limits, is_library=False)) is None:
        return None
    defined = set(map(_identity, model.functions))
    for each in functions:
        library = _read(each[1] if isinstance(each, tuple) else each, limits, is_library=True)
        if library is None:
            return None
        for function in library.functions:
            if _identity(function) not in defined:
                defined.add(_identity(function))
                model.functions.append(function)
    return model


def _identity(function: FunctionProto) -> tuple[str, str, str]:
    return function.domain, function.name, function.overload


def _read(source: Any, limits: Limits, *, is_library: bool) -> ModelProto | None:
    if isinstance(source, ModelProto):
        model = ModelProto()
        model.CopyFrom(source)
        return model
    if isinstance(source, FunctionProto):
        return ModelProto(functions=[source])
    content = formats.load(source, limits)
    if (text := formats.decode(content)) is None:
        if is_library:
            return parsing.parse_binary(content, is_library=True)
        return ModelProto.FromString(bytes(content))
    if (syntax := formats.syntax_of(text)) == "mlir":
        return None
    text = formats.without_stray_bytes(text, syntax, "model")
    return parsing.parse_text(text, syntax, "model", limits, is_library=is_library)[0]
