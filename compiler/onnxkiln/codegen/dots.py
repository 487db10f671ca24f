"""`kiln.dot`: in one instruction where the CPU has it, and else in plain vector arithmetic."""

from __future__ import annotations

from onnxkiln.codegen.syntax import constant_text, type_name
from onnxkiln.codegen.vectors import shuffle, splat
from onnxkiln.codegen.writer import FunctionText
from onnxkiln.ir import DType, Op, Value
from onnxkiln.ir.types import ScalarType, VectorType
from onnxkiln.loops.ops import I16, I32, bits_of, element_of, lanes_of

_PAIRS_OF_SHORTS = {128: "sse2.pmadd.wd", 256: "avx2.pmadd.wd", 512: "avx512.pmaddw.d.512"}
_PAIRS_OF_BYTES = {
    128: "ssse3.pmadd.ub.sw.128",
    256: "avx2.pmadd.ub.sw",
    512: "avx512.pmaddubs.w.512",
}


def translate_dot(f: FunctionText, op: Op) -> str:
    (sums, *factors), kinds, cpu = op.operands, (op.attrs["left"], op.attrs["right"]), f.cpu
    type, bits, element = type_name(sums.type), bits_of(sums.type), element_of(sums.type)
    vector = VectorType(ScalarType(f"i{kinds[0].bits}"), bits // kinds[0].bits)
    left, right = (_spread(f, each, vector) for each in factors)
    if kinds[0] is DType.bf16:
        return _bf16_dot(f, sums, left, right)
    operands = [f"{type_name(vector)} {each}" for each in (left, right)]
    if 128 <= bits <= 8 * cpu.vector_bytes:
        if cpu.arch != "aarch64" and kinds == (DType.i16, DType.i16):
            return _add(f, sums, f.call(type, _pairs_of_shorts(f, bits), operands))
        if cpu.arch == "wasm32" and kinds == (DType.u8, DType.i8) and element == I32:
            return _bytes_as_shorts(f, sums, operands)
        if cpu.arch == "x86_64" and kinds == (DType.u8, DType.i8):
            if element == I16:
                return _add(f, sums, f.call(type, f"llvm.x86.{_PAIRS_OF_BYTES[bits]}", operands))
            if cpu.byte_dot:
                return f.call(type, f"llvm.x86.avx512.vpdpbusd.{bits}", [f.typed(sums), *operands])
            return _bytes_as_shorts(f, sums, operands)
        if cpu.has_signed_dot and kinds == (DType.i8, DType.i8) and element == I32:
            return f.call(type, "llvm.aarch64.neon.sdot.v4i32.v16i8", [f.typed(sums), *operands])
    return _plain_dot(f, sums, operands, kinds, vector.lanes)


def _pairs_of_shorts(f: FunctionText, bits: int) -> str:
    return "llvm.wasm.dot" if f.cpu.arch == "wasm32" else f"llvm.x86.{_PAIRS_OF_SHORTS[bits]}"


def _spread(f: FunctionText, factor: Value, vector: VectorType) -> str:
    """A factor of 32 bits is repeated."""
    typed = f.typed(factor)
    if bits_of(factor.type) < bits_of(vector):
        words = VectorType(I32, bits_of(vector) // 32)
        typed = (
            f"{type_name(words)} {splat(f, 'i32 ' + f.define(f'bitcast {typed} to i32'), words)}"
        )
    return f.define(f"bitcast {typed} to {type_name(vector)}")


def _add(f: FunctionText, sums: Value, terms: str) -> str:
    return f.define(f"add {f.typed(sums)}, {terms}")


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
    return _add(f, sums, total)


def _bytes_as_shorts(f: FunctionText, sums: Value, operands: list[str]) -> str:
    """The even bytes and then the odd ones, widened where they lie. `pmaddubsw` would saturate."""
    type, vector = type_name(sums.type), VectorType(I16, 2 * lanes_of(sums.type))
    shorts = type_name(vector)

    def apply(instruction: str, value: str, number: int) -> str:
        return f.define(f"{instruction} {shorts} {value}, {constant_text(number, vector)}")

    a, b = (f.define(f"bitcast {each} to {shorts}") for each in operands)
    even = apply("and", a, 0xFF), apply("ashr", apply("shl", b, 8), 8)
    odd = apply("lshr", a, 8), apply("ashr", b, 8)
    total, name = f.names[sums], _pairs_of_shorts(f, bits_of(vector))
    for factors in (even, odd):
        pairs = f.call(type, name, [f"{shorts} {each}" for each in factors])
        total = f.define(f"add {type} {total}, {pairs}")
    return total


def _bf16_dot(f: FunctionText, sums: Value, left: str, right: str) -> str:
    type, lanes = type_name(sums.type), lanes_of(sums.type)
    shorts, words = f"<{2 * lanes} x i16>", VectorType(I32, lanes)

    def recast(value: str, to: str) -> str:
        return f"{to} {f.define(f'bitcast {shorts} {value} to {to}')}"

    if f.cpu.bf16_dot and lanes >= 4:
        pairs = [recast(each, f"<{2 * lanes} x bfloat>") for each in (left, right)]
        return f.call(type, f"llvm.x86.avx512bf16.dpbf16ps.{32 * lanes}", [f.typed(sums), *pairs])
    total, pairs = f.typed(sums), [recast(each, type_name(words)) for each in (left, right)]
    for instruction, number in (("shl", 16), ("and", -1 << 16)):
        halves = [f.define(f"{instruction} {p}, {constant_text(number, words)}") for p in pairs]
        floats = [f"{type} {f.define(f'bitcast {type_name(words)} {h} to {type}')}" for h in halves]
        result = f.call(type, f"llvm.fmuladd.v{lanes}f32", [*floats, total])
        total = f"{type} {result}"
    return result
