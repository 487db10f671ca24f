"""LLVM's instructions for moving lanes."""

from __future__ import annotations

from onnxkiln.codegen.syntax import constant_text, type_name
from onnxkiln.codegen.writer import FunctionText
from onnxkiln.ir import Type
from onnxkiln.ir.types import VectorType
from onnxkiln.loops.ops import I32, lanes_of

_VECTOR_REGISTERS = {"x86_64": "v", "aarch64": "w"}  # as inline assembly names them


def splat(f: FunctionText, scalar: str, type: Type) -> str:
    first = f.define(f"insertelement {type_name(type)} poison, {scalar}, i32 0")
    return shuffle(f, f"{type_name(type)} {first}", (0,) * lanes_of(type))


def shuffle(f: FunctionText, vector: str, mask: tuple[int, ...], other: str | None = None) -> str:
    numbers = VectorType(I32, len(mask))
    lanes = f"{type_name(numbers)} {constant_text(mask, numbers)}"
    return f.define(f"shufflevector {vector}, {other or vector}, {lanes}")


def hidden(f: FunctionText, type: Type, name: str, *kept: str) -> str:
    """The same value, which LLVM must hold in a register, and then knows nothing of.

    The `kept` values stay in their registers until then.
    """
    register = _VECTOR_REGISTERS.get(f.cpu.arch) if isinstance(type, VectorType) else "r"
    if register is None:
        return name
    spelt, constraints = type_name(type), f"={register},0" + f",{register}" * len(kept)
    operands = ", ".join([f"{spelt} {name}", *kept])
    return f.define(f'call {spelt} asm "", "{constraints}"({operands}) nounwind memory(none)')
