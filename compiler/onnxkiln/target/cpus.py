"""One set of instructions. runtime/c/cpu.c recognises the same names when a library loads."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property

from onnxkiln.basics.records import record
from onnxkiln.target.tuning import KIB, Tuning

CACHE_LINE = 64


@record
class Cpu:
    level: str
    arch: str
    vector_bytes: int
    registers: int
    has_fma: bool
    tuning: Tuning
    flags: frozenset[str]  # that Linux lists for a machine which can run it
    byte_dot: str | None = None  # its extension for dot products of bytes, as LLVM spells it
    bf16_dot: str | None = None  # likewise

    @property
    def name(self) -> str:
        return "+".join((self.level, *self.extensions))

    @property
    def extensions(self) -> list[str]:
        return [each for each in (self.byte_dot, self.bf16_dot) if each]

    @cached_property
    def features(self) -> frozenset[str]:
        """What a micro-kernel or an instruction may need. Both encodings of VNNI are `vnni`."""
        named = ("vnni" if each.endswith("vnni") else each for each in self.extensions)
        return frozenset((self.arch, *named, *["fma"] * self.has_fma))

    @property
    def converts_halves(self) -> bool:
        return "f16c" in self.flags or self.arch == "aarch64"

    @property
    def lanes(self) -> int:
        """How many 32-bit elements one vector holds."""
        return self.vector_bytes // 4

    @property
    def has_mask_registers(self) -> bool:
        return "avx512f" in self.flags

    def includes(self, other: Cpu) -> bool:
        """Whether it can run the code of `other`."""
        return self.arch == other.arch and self.flags >= other.flags


def _with_byte_dot(cpu: Cpu, extension: str, flag: str) -> Cpu:
    return replace(cpu, byte_dot=extension, flags=cpu.flags | {flag})


_V3_FLAGS = frozenset(("avx", "avx2", "bmi1", "bmi2", "f16c", "fma", "abm", "movbe"))
_V4_FLAGS = _V3_FLAGS | {"avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl"}

_SSE4_TUNING = Tuning(256 * KIB, inlined_panel_bytes=0)
SSE4 = Cpu("x86-64-v2", "x86_64", 16, 16, False, _SSE4_TUNING, frozenset())
_AVX2_TUNING = Tuning(512 * KIB, skipping_spans=(6, 4, 5))
AVX2 = Cpu("x86-64-v3", "x86_64", 32, 16, True, _AVX2_TUNING, _V3_FLAGS)
AVX2_VNNI = _with_byte_dot(AVX2, "avxvnni", "avx_vnni")
AVX512 = Cpu("x86-64-v4", "x86_64", 64, 32, True, Tuning(1024 * KIB), _V4_FLAGS)
AVX512_VNNI = _with_byte_dot(AVX512, "avx512vnni", "avx512_vnni")
AVX512_BF16 = replace(AVX512_VNNI, bf16_dot="avx512bf16", flags=AVX512_VNNI.flags | {"avx512_bf16"})
NEON = Cpu("aarch64", "aarch64", 16, 32, True, Tuning(512 * KIB), frozenset())
NEON_DOT = _with_byte_dot(NEON, "dotprod", "asimddp")
# An engine allots the machine's registers, on x86 15 of them. V8 loads all of a step's factors
# before it uses any, so a tile of more than eight vectors spills, and runs at 0.6 of the speed.
_WASM_TUNING = Tuning(512 * KIB, most_tile_rows=4, narrow_tile_vectors=4, inlined_panel_bytes=0)
WASM = Cpu("wasm32", "wasm32", 16, 14, False, _WASM_TUNING, frozenset())

# Of each architecture, the least first.
MODERN_X86 = (AVX2, AVX2_VNNI, AVX512, AVX512_VNNI, AVX512_BF16)
CPUS = {cpu.name: cpu for cpu in (SSE4, *MODERN_X86, NEON, NEON_DOT, WASM)}
