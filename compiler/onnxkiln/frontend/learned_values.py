"""Tells the constants that training may change from those that are part of the graph."""

from __future__ import annotations

from collections import defaultdict

import numpy as np

from onnxkiln.ir import Array, DType, Module, Op, TensorType, Value
from onnxkiln.prims.folding import may_be_weight

# Operands that choose what an operator does, however they are stored.
_SETTINGS = {
    "Clip": (1, 2),
    "Dropout": (1,),
    "OneHot": (1,),
    "Pad": (2,),
    "Pow": (1,),
    "Range": (0, 1, 2),
    "Resize": (1, 2),
    "Upsample": (1,),
}
# The places of the codes of an operator's weights, and of their zero points.
_ZERO_POINTS = {
    "ConvInteger": (1, 3),
    "DequantizeLinear": (0, 2),
    "MatMulInteger": (1, 3),
    "MatMulIntegerToFloat": (1, 5),
    "DynamicQuantizeMatMul": (1, 3),
    "QGemm": (3, 5),
    "QLinearConv": (3, 5),
    "QLinearMatMul": (3, 5),
}
_QUANTIZED = ("QuantizeLinear", "QLinear", *_ZERO_POINTS)

Use = tuple[str, int]  # an operator, and the position of its operand


def learned_constants(module: Module) -> set[Op]:
    """Of an ONNX stage. PyTorch writes a weight that equals another as an Identity of that one, so
    such a node counts as a weight of its own."""
    ops = [op for function in module.functions for op in function.body.walk()]
    uses: dict[Op | None, list[Use]] = defaultdict(list)
    for op in ops:
        for position, value in enumerate(op.operands):
            uses[value.op].append((_operator(op), position))
    candidates = {op for op in ops if op.results and _is_learned(op.results[0], uses[op])}
    return candidates - _symmetric_zero_points(ops)


def _operator(op: Op) -> str:
    return op.name.removeprefix("onnx.")


def _source(value: Value) -> Op | None:
    op = value.op
    while op and op.name == "onnx.Identity" and op.operands:
        op = op.operands[0].op
    return op if op and op.name == "onnx.Constant" else None


def _elements(value: Value) -> Array | None:
    attrs = source.attrs if (source := _source(value)) else {}
    if isinstance(floats := attrs.get("value_floats", attrs.get("value_float")), tuple | float):
        return np.array(floats, np.float32)
    return attrs["value"] if isinstance(attrs.get("value"), np.ndarray) else None


def _is_learned(value: Value, uses: list[Use]) -> bool:
    source, array = _source(value), _elements(value)
    if source is None or array is None or not array.size or array.dtype == object:
        return False
    if uses and all(position in _SETTINGS.get(name, ()) for name, position in uses):
        return False
    dtype = DType.of(array)
    if may_be_weight(TensorType(dtype, array.shape)):
        return True
    if any(name.startswith(_QUANTIZED) for name, _ in uses):
        return True
    # Exporters write the numbers of a formula as nodes, and only a node has named outputs.
    return dtype.is_float and (not source.loc.names or array.ndim > 0)


def _symmetric_zero_points(ops: list[Op]) -> set[Op | None]:
    """Signed weights whose zero points are all 0 were quantised so by choice, and not by chance."""
    found: dict[Op | None, Array] = {}
    for op in ops:
        codes, zeros = _ZERO_POINTS.get(_operator(op), (0, len(op.operands)))
        if zeros < len(op.operands) and _source(op.operands[codes]):
            array = _elements(op.operands[zeros])
            if array is not None and DType.of(array).kind == "signed":
                found[op.operands[zeros].op] = array
    return set() if any(each.astype(np.int64).any() for each in found.values()) else set(found)
