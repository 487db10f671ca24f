"""LLVM's instructions for moving lanes."""

from __future__ import annotations

from onnxkiln.codegen.syntax import constant_text, type_name
from onnxkiln.codegen.writer import FunctionText
from onnxkiln.ir import Type
from onnxkiln.ir.types import VectorType
from onnxkiln.loops.ops import I32, lanes_of


def splat(f: FunctionText, scalar: str, type: Type) -> str:
    first = f.define(f"insertelement {type_name(type)} poison, {scalar}, i32 0")
    return shuffle(f, f"{type_name(type)} {first}", (0,) * lanes_of(type))


def shuffle(f: FunctionText, vector: str, mask: tuple[int, ...], other: str | None = None) -> str:
    numbers = VectorType(I32, len(mask))
    lanes = f"{type_name(numbers)} {constant_text(mask, numbers)}"
    return f.define(f"shufflevector {vector}, {other or vector}, {lanes}")
