"""On Arm, keeps a vector of 32 bits in one lane of a register, where a dot product takes it.

LLVM would widen each of its elements, only to narrow them again.
"""

from __future__ import annotations

from onnxkiln.codegen.syntax import type_name
from onnxkiln.codegen.vectors import hidden
from onnxkiln.codegen.writer import FunctionText
from onnxkiln.ir import Type, Value
from onnxkiln.ir.types import VectorType
from onnxkiln.loops.ops import I32, bits_of

_REGISTER = VectorType(I32, 4)


def is_word(f: FunctionText, type: Type) -> bool:
    is_short = isinstance(type, VectorType) and type.element.bits > 1 and bits_of(type) == I32.bits
    return is_short and f.cpu.arch == "aarch64"


def load(f: FunctionText, type: Type, place: str) -> str:
    return _from_lane(f, _in_lane(f, f.define(f"load i32, {place}")), type)


def xor(f: FunctionText, a: Value, b: Value) -> str:
    left, right = (_in_lane(f, f.define(f"bitcast {f.typed(each)} to i32")) for each in (a, b))
    return _from_lane(f, f.define(f"xor {type_name(_REGISTER)} {left}, {right}"), a.type)


def _in_lane(f: FunctionText, word: str) -> str:
    return f.define(f"insertelement {type_name(_REGISTER)} poison, i32 {word}, i32 0")


def _from_lane(f: FunctionText, register: str, type: Type) -> str:
    typed = f"{type_name(_REGISTER)} {hidden(f, _REGISTER, register)}"
    word = f.define(f"extractelement {typed}, i32 0")
    return f.define(f"bitcast i32 {word} to {type_name(type)}")
