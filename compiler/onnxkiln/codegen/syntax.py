"""How types, constants and text are spelt in LLVM IR."""

from __future__ import annotations

import ctypes
import struct
from functools import cache, lru_cache

from onnxkiln.diagnostics import Location
from onnxkiln.ir import Type
from onnxkiln.ir.text.scanner import quote
from onnxkiln.ir.types import MemRefType, ScalarType, VectorType
from onnxkiln.loops.ops import F32, element_of

_FLOATS = {"f32": "float", "f64": "double"}


@cache
def type_name(type: Type) -> str:
    if isinstance(type, MemRefType):
        return "ptr"
    if isinstance(type, VectorType):
        return f"<{type.lanes} x {type_name(type.element)}>"
    assert isinstance(type, ScalarType)
    return _FLOATS.get(type.name, f"i{type.bits}")


@cache
def overload(type: Type) -> str:
    """The suffix that picks an intrinsic's version for `type`."""
    element = element_of(type)
    name = f"{'f' if element.is_float else 'i'}{element.bits}"
    return f"v{type.lanes}{name}" if isinstance(type, VectorType) else name


def constant_text(value: float | tuple[float, ...], type: Type) -> str:
    element = element_of(type)
    if isinstance(value, tuple):
        return (_lanes_text if element.is_float else _integer_lanes_text)(value, element)
    if isinstance(type, VectorType):
        return f"splat ({type_name(element)} {constant_text(value, element)})"
    if not element.is_float:
        return str(int(value))
    exact = ctypes.c_float(value).value if element == F32 else float(value)
    return "0x" + struct.pack(">d", exact).hex().upper()


def _lanes_text(values: tuple[float, ...], element: ScalarType) -> str:
    lanes = (f"{type_name(element)} {constant_text(each, element)}" for each in values)
    return f"<{', '.join(lanes)}>"


_integer_lanes_text = lru_cache(maxsize=1024)(_lanes_text)  # not for floats, as 0.0 equals -0.0


def string_text(text: str) -> str:
    """The type and value of a C string."""
    data = text.encode(errors="replace").replace(b"\0", b" ") + b"\0"
    spelt = "".join(chr(c) if 32 <= c < 127 and c not in b'"\\' else f"\\{c:02X}" for c in data)
    return f'[{len(data)} x i8] c"{spelt}"'


def node_names(location: Location) -> list[str]:
    return list(dict.fromkeys(each.node for each in location.leaves() if each.node))


def nodes_comment(location: Location) -> str:
    """For `llvm` and `asm`. The names are quoted, so that none can end the comment."""
    return f"nodes: {', '.join(map(quote, node_names(location)))}".rstrip()
