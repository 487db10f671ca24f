"""`kiln.dot`: in one instruction where the CPU has it, and else in plain vector arithmetic."""

from __future__ import annotations

from onnxkiln.codegen.syntax import constant_text, type_name
from onnxkiln.codegen.vectors import shuffle, splat
from onnxkiln.codegen.writer import FunctionText
from onnxkiln.ir import DType, Op, Value
from onnxkiln.ir.types import ScalarType, VectorType
from onnxkiln.loops.ops import I16, I32, bits_of, element_of, lanes_of
from onnxkiln.microkernels.instructions import DotInstruction, find_instruction


def translate_dot(f: FunctionText, op: Op) -> str:
    (sums, *factors), kinds = op.operands, (op.attrs["left"], op.attrs["right"])
    bits, dtype = bits_of(sums.type), DType[element_of(sums.type).name]
    vector = VectorType(ScalarType(f"i{kinds[0].bits}"), bits // kinds[0].bits)
    if f.cpu.arch == "aarch64" and kinds[0] is kinds[1]:  # only its second factor may be a lane
        factors.sort(key=lambda each: -bits_of(each.type))
    spread = [_spread(f, each, vector) for each in factors]
    operands = [f"{type_name(vector)} {each}" for each in spread]
    if instruction := find_instruction(*kinds, dtype, bits, f.cpu):
        return _call(f, instruction, sums, f.names[sums], operands)
    if kinds[0] is DType.bf16:
        return _bf16_as_floats(f, sums, operands)
    of_shorts = find_instruction(DType.i16, DType.i16, dtype, bits, f.cpu)
    if of_shorts and kinds == (DType.u8, DType.i8):
        return _bytes_as_shorts(f, of_shorts, sums, operands)
    return _plain_dot(f, sums, operands, kinds, vector.lanes)


def _call(
    f: FunctionText, instruction: DotInstruction, sums: Value, total: str, operands: list[str]
) -> str:
    """`total` is a value of the type of `sums`."""
    type, name = type_name(sums.type), instruction.intrinsics[bits_of(sums.type)]
    if instruction.left is DType.bf16:
        operands = [_recast(f, each, f"<{2 * lanes_of(sums.type)} x bfloat>") for each in operands]
    if instruction.accumulates:
        return f.call(type, name, [f"{type} {total}", *operands])
    return f.define(f"add {type} {total}, {f.call(type, name, operands)}")


def _recast(f: FunctionText, typed: str, to: str) -> str:
    return f"{to} {f.define(f'bitcast {typed} to {to}')}"


def _spread(f: FunctionText, factor: Value, vector: VectorType) -> str:
    """A factor of 32 bits is repeated."""
    typed = f.typed(factor)
    if bits_of(factor.type) < bits_of(vector):
        words = VectorType(I32, bits_of(vector) // 32)
        typed = f"{type_name(words)} {splat(f, _recast(f, typed, 'i32'), words)}"
    return f.define(f"bitcast {typed} to {type_name(vector)}")


def _plain_dot(
    f: FunctionText, sums: Value, operands: list[str], kinds: tuple[DType, DType], count: int
) -> str:
    element = element_of(sums.type)
    double = type_name(VectorType(ScalarType(f"i{2 * kinds[0].bits}"), count))
    a, b = (
        f.define(f"{'sext' if kind.kind == 'signed' else 'zext'} {each} to {double}")
        for each, kind in zip(operands, kinds, strict=True)
    )
    total, wide = f.define(f"mul {double} {a}, {b}"), type_name(VectorType(element, count))
    total = total if wide == double else f.define(f"sext {double} {total} to {wide}")
    while count > lanes_of(sums.type):
        typed = f"{type_name(VectorType(element, count))} {total}"
        even, odd = (shuffle(f, typed, tuple(range(first, count, 2))) for first in (0, 1))
        count //= 2
        total = f.define(f"add {type_name(VectorType(element, count))} {even}, {odd}")
    return f.define(f"add {f.typed(sums)}, {total}")


def _bytes_as_shorts(
    f: FunctionText, of_shorts: DotInstruction, sums: Value, operands: list[str]
) -> str:
    """The even bytes and then the odd ones, widened where they lie. `pmaddubsw` would saturate."""
    vector = VectorType(I16, 2 * lanes_of(sums.type))
    shorts = type_name(vector)

    def apply(instruction: str, value: str, number: int) -> str:
        return f.define(f"{instruction} {shorts} {value}, {constant_text(number, vector)}")

    a, b = (f.define(f"bitcast {each} to {shorts}") for each in operands)
    even = apply("and", a, 0xFF), apply("ashr", apply("shl", b, 8), 8)
    odd = apply("lshr", a, 8), apply("ashr", b, 8)
    total = f.names[sums]
    for factors in (even, odd):
        total = _call(f, of_shorts, sums, total, [f"{shorts} {each}" for each in factors])
    return total


def _bf16_as_floats(f: FunctionText, sums: Value, operands: list[str]) -> str:
    type, lanes = type_name(sums.type), lanes_of(sums.type)
    words, total = VectorType(I32, lanes), f.names[sums]
    pairs = [_recast(f, each, type_name(words)) for each in operands]
    for instruction, number in (("shl", 16), ("and", -1 << 16)):
        halves = [f.define(f"{instruction} {p}, {constant_text(number, words)}") for p in pairs]
        floats = [_recast(f, f"{type_name(words)} {half}", type) for half in halves]
        total = f.call(type, f"llvm.fmuladd.v{lanes}f32", [*floats, f"{type} {total}"])
    return total
