"""The dot-product instructions that `kiln.dot` becomes, on the CPUs that have them."""

from __future__ import annotations

from collections.abc import Mapping

from onnxkiln.basics.records import record
from onnxkiln.ir import DType
from onnxkiln.target import Cpu


@record
class DotInstruction:
    left: DType
    right: DType
    sums: DType
    feature: str
    intrinsics: Mapping[int, str]  # by the bits of a vector
    accumulates: bool  # whether it takes the sums as its first operand


def _avx512_family(pattern: str) -> dict[int, str]:
    return {bits: "llvm.x86." + pattern.format(bits) for bits in (128, 256, 512)}


def _x86(sse: str, avx2: str, avx512: str) -> dict[int, str]:
    return {128: f"llvm.x86.{sse}", 256: f"llvm.x86.{avx2}", 512: f"llvm.x86.{avx512}"}


_U8, _I8, _I16, _I32 = DType.u8, DType.i8, DType.i16, DType.i32
_PMADDWD = _x86("sse2.pmadd.wd", "avx2.pmadd.wd", "avx512.pmaddw.d.512")
_PMADDUBSW = _x86("ssse3.pmadd.ub.sw.128", "avx2.pmadd.ub.sw", "avx512.pmaddubs.w.512")
_DPBF16PS = _avx512_family("avx512bf16.dpbf16ps.{}")

# Of several for the same types, the first is preferred.
INSTRUCTIONS = (
    DotInstruction(_U8, _I8, _I32, "vnni", _avx512_family("avx512.vpdpbusd.{}"), True),
    DotInstruction(_U8, _I8, _I16, "x86_64", _PMADDUBSW, False),  # saturates
    DotInstruction(_I8, _I8, _I32, "dotprod", {128: "llvm.aarch64.neon.sdot.v4i32.v16i8"}, True),
    DotInstruction(_I16, _I16, _I32, "vnni", _avx512_family("avx512.vpdpwssd.{}"), True),
    DotInstruction(_I16, _I16, _I32, "x86_64", _PMADDWD, False),
    DotInstruction(_I16, _I16, _I32, "wasm32", {128: "llvm.wasm.dot"}, False),
    DotInstruction(DType.bf16, DType.bf16, DType.f32, "avx512bf16", _DPBF16PS, True),
)


def find_instruction(
    left: DType, right: DType, sums: DType, bits: int, cpu: Cpu
) -> DotInstruction | None:
    for each in INSTRUCTIONS:
        fits = bits in each.intrinsics and bits <= 8 * cpu.vector_bytes
        has_types = (each.left, each.right, each.sums) == (left, right, sums)
        if fits and has_types and each.feature in cpu.features:
            return each
    return None
