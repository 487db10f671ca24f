"""What the operators next to a model's inputs and outputs say about them, for its signature."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from onnxkiln.ir import DType, Function, Op, Port, Signature, TensorType, Value

_LABELS = ("classlabels_strings", "classlabels_int64s", "classlabels_ints")
_KEEP_CLASSES = ("onnx.Identity", "onnx.Cast", "onnx.Normalizer", "onnx.Softmax")
_KEEP_COLUMNS = ("Identity", "Cast", "Reshape", "Flatten", "Squeeze", "Unsqueeze")
_MOST_COLUMNS = 4096

_Column = tuple[int, int]  # an input's position, and an index on its last axis


def with_port_facts(signature: Signature, entry: Function) -> Signature:
    """Adds `labels` and `is_map` to outputs, and `example` to inputs that refuse most values."""
    inputs = zip(signature.inputs, _examples(entry), strict=True)
    return Signature(
        tuple(replace(port, example=each) for port, each in inputs),
        tuple(map(_with_classes, signature.outputs, entry.body.yielded)),
    )


def _with_classes(port: Port, value: Value) -> Port:
    """The labels of the columns of a classifier's scores, or of a ZipMap's."""
    while (op := value.op) and op.name in _KEEP_CLASSES and op.operands:
        value = op.operands[0]
    if op is None or not (labels := _first_list(op, _LABELS)):
        return port
    if not all(type(label) in (int, str) for label in labels):  # the node is faulty
        return port
    if op.name == "onnx.ZipMap":
        return replace(port, labels=labels, is_map=True)
    return replace(port, labels=labels) if value is op.results[-1] else port


def _examples(entry: Function) -> list[tuple[int | str, ...]]:
    """For each input, a value that the model accepts in each column; () if any will do."""
    arguments = entry.body.args
    columns: dict[Value, Sequence[_Column]] = {
        value: [(position, i) for i in range(_width(value))]
        for position, value in enumerate(arguments)
    }
    accepted: dict[_Column, int | str] = {}
    for op in entry.body.ops:
        if not (op.operands and op.results and (read := columns.get(op.operands[0]))):
            continue
        kind = op.name.removeprefix("onnx.")
        categories = _first_list(op, ("cats_strings", "cats_int64s"))
        if kind == "OneHotEncoder" and categories and op.attrs.get("zeros") == 0:
            accepted.update(dict.fromkeys(read, categories[0]))
        elif kind == "Cast" and _is_text(op.operands[0]) and not _is_text(op.results[0]):
            accepted.update(dict.fromkeys(read, "1"))
        if kind in _KEEP_COLUMNS:
            columns[op.results[0]] = read
        elif kind == "Concat" and all(each in columns for each in op.operands):
            joined = [column for each in op.operands for column in columns[each]]
            columns[op.results[0]] = joined[:_MOST_COLUMNS]
        elif kind in ("Gather", "ArrayFeatureExtractor"):
            columns[op.results[0]] = [read[i % len(read)] for i in _indices(op.operands[-1])]
    constrained = {position for position, _ in accepted}
    return [
        tuple(_typed(accepted.get(column, 0), value) for column in columns[value])
        if position in constrained
        else ()
        for position, value in enumerate(arguments)
    ]


def _typed(example: int | str, input: Value) -> int | str:
    """A Cast may stand between an input and its categories."""
    if _is_text(input):
        return str(example)
    return example if isinstance(example, int) else int(example) if example.isdecimal() else 0


def _width(value: Value) -> int:
    shape = value.type.shape if isinstance(value.type, TensorType) else ()
    return shape[-1] if shape and isinstance(shape[-1], int) and shape[-1] <= _MOST_COLUMNS else 1


def _is_text(value: Value) -> bool:
    return isinstance(value.type, TensorType) and value.type.dtype is DType.string


def _indices(value: Value) -> list[int]:
    attrs = value.op.attrs if value.op and value.op.name == "onnx.Constant" else {}
    indices = np.asarray(attrs.get("value", attrs.get("value_ints", attrs.get("value_int"))))
    return list(indices.flat[:_MOST_COLUMNS].tolist()) if indices.dtype.kind == "i" else []


def _first_list(op: Op, names: Sequence[str]) -> tuple[Any, ...]:
    return next((each for each in map(op.attrs.get, names) if isinstance(each, tuple) and each), ())
