"""The IR: types, ops, and their text form."""

from onnxkiln.ir.core import Attrs, Builder, Function, Module, Op, Region, Value
from onnxkiln.ir.elided import elided_ops, require_constants, restore_constants
from onnxkiln.ir.parser import parse_module
from onnxkiln.ir.printer import line_numbers, print_module, stream_module
from onnxkiln.ir.signature import Port, Signature
from onnxkiln.ir.types import Array, DType, Shape, TensorType, Type, element_count

__all__ = [
    "Array",
    "Attrs",
    "Builder",
    "DType",
    "Function",
    "Module",
    "Op",
    "Port",
    "Region",
    "Shape",
    "Signature",
    "TensorType",
    "Type",
    "Value",
    "element_count",
    "elided_ops",
    "line_numbers",
    "parse_module",
    "print_module",
    "require_constants",
    "restore_constants",
    "stream_module",
]
