"""The error that `verify` allows by default, which follows the narrowest type in the model."""

from __future__ import annotations

import re
from collections.abc import Iterator

from onnx import ModelProto, NodeProto, TensorProto, TypeProto

from onnxkiln.ir import DType
from onnxkiln.reports.comparison import TOLERANCE
from onnxkiln.reports.reference import nested

# Two right implementations round at different steps, so they part by some units of the type.
_FOR_FLOATS = {"f16": 1e-2, "bf16": 5e-2}
_FOR_BYTES = 1e-1  # floats of 8 bits or fewer
_FOR_QUANTISED = 5e-2
_ROUNDS_ACTIVATIONS = re.compile(r"(Dynamic)?Quantize\w+|QLinear\w+|QGemm|QAttention")


def default_tolerance(model: ModelProto, precision: str) -> float:
    tolerances = [TOLERANCE, _FOR_FLOATS.get(precision, TOLERANCE)]
    for dtype in filter(None, map(DType.from_code, set(_element_types(model)))):
        if dtype.is_float and dtype.bits < 32:
            tolerances.append(_FOR_FLOATS.get(dtype.name, _FOR_BYTES))
    if rounds_activations(model):
        tolerances.append(_FOR_QUANTISED)
    return max(tolerances)


def rounds_activations(model: ModelProto) -> bool:
    return any(map(_is_rounding, nested(model, NodeProto)))


def _element_types(model: ModelProto) -> Iterator[int]:
    yield from (tensor.data_type for tensor in nested(model, TensorProto))
    yield from (type.tensor_type.elem_type for type in nested(model, TypeProto))
    for node in nested(model, NodeProto):
        yield from (each.i for each in node.attribute if each.name in ("to", "dtype"))


def _is_rounding(node: NodeProto) -> bool:
    if node.op_type == "MatMulNBits":
        return any(each.name == "accuracy_level" and each.i > 1 for each in node.attribute)
    return _ROUNDS_ACTIVATIONS.fullmatch(str(node.op_type)) is not None
