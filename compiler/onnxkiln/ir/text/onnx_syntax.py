"""The unquoted forms of the ONNX dialect, as onnx-mlir prints them. We print the quoted form."""

from __future__ import annotations

import numpy as np

from onnxkiln.ir.onnx_types import NONE, Elided
from onnxkiln.ir.text.op_reader import OpReader, Parts, Syntax
from onnxkiln.ir.types import DType, TensorType


def _operator(reader: OpReader, name: str) -> Parts:
    """`onnx.Name(%a) {...} : (type) -> type`, or without operands `onnx.Name {...} : type`."""
    scanner = reader.scanner
    parts = Parts(name, scanner.items("(", reader.use, ")") if scanner.sees("(") else ())
    parts.attrs = reader.properties() | reader.attributes.parse_optional_dict()
    scanner.expect(":")
    parts.types = reader.signature(parts.operands) if scanner.sees("(") else [reader.types.parse()]
    return parts


def _constant(reader: OpReader, name: str) -> Parts:
    scanner = reader.scanner
    if scanner.keyword("unit"):
        return Parts("onnx.NoValue", (), [NONE])
    attrs = reader.properties() | reader.attributes.parse_optional_dict()
    if scanner.accept(":"):
        return Parts("onnx.Constant", (), [reader.types.parse()], attrs)
    start, value = scanner.position, reader.attributes.parse()
    if not isinstance(value, np.ndarray | Elided):
        raise scanner.error("expected the constant's elements, as dense<...>", start)
    type = value.type if isinstance(value, Elided) else TensorType(DType.of(value), value.shape)
    return Parts("onnx.Constant", (), [type], {"value": value, **attrs})


def _terminator(reader: OpReader, name: str) -> Parts:
    attrs = reader.attributes.parse_optional_dict()
    operands = reader.typed_uses()
    return Parts(name, operands, (), attrs | reader.attributes.parse_optional_dict())


ONNX_SYNTAX: Syntax = {
    "onnx.": _operator,
    "onnx.Constant": _constant,
    "constant": _constant,
    "onnx.Return": _terminator,
    "onnx.Yield": _terminator,
}
