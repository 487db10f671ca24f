"""The table of micro-kernels, which layout, scheduling and lowering all read."""

from __future__ import annotations

from functools import cache
from typing import NamedTuple

from onnxkiln.basics.records import record
from onnxkiln.ir import DType, Function
from onnxkiln.microkernels import blockwise_bytes as blocks
from onnxkiln.microkernels import rounded
from onnxkiln.microkernels.bounded_bytes import BoundedEmitter
from onnxkiln.microkernels.emitter import Emitter
from onnxkiln.microkernels.exact_bytes import SignedDotEmitter
from onnxkiln.microkernels.forms import (
    BF16,
    BYTES,
    BYTES_BY_CODES,
    F32_BY_CODES,
    I8,
    I16,
    PLAIN,
    Form,
)
from onnxkiln.microkernels.tiles import Tile
from onnxkiln.microkernels.weight_only import DecodingEmitter
from onnxkiln.microkernels.zero_skipping import SkippingEmitter
from onnxkiln.target import Cpu

_MOST_SUMS_UNROLLED_FULLY = 12  # a larger tile's loop would outgrow the cache of decoded code


class Registers(NamedTuple):
    """Those that a tile needs beside its sums, and the steps that they allow in one turn."""

    per_vector: int
    more: int
    unroll: int = 1
    per_sum: int = 1


@record
class MicroKernel:
    name: str
    form: Form
    needs: str | None  # one of `Cpu.features`
    cost: float  # the time for a multiply-add, where f32 with FMA takes 1 on the same CPU
    registers: Registers
    emitter: type[Emitter]

    def runs_on(self, cpu: Cpu) -> bool:
        return self.needs is None or self.needs in cpu.features

    def most_rows(self, vectors: int, cpu: Cpu, spare: int = 0) -> int:
        """Of a tile so many vectors wide, if nothing is to spill."""
        free = cpu.registers - spare - self.registers.per_vector * vectors - self.registers.more
        return max(1, min(cpu.tuning.most_tile_rows, free // (vectors * self.registers.per_sum)))

    def build(self, tile: Tile) -> Function:
        panels = tile.panels
        name = f"{tile.role.value}_{self.name}_{tile.rows}x{tile.width}"
        name += f"x{tile.span}" if tile.span else ""
        name += f"_{panels.width}" if panels.width != 16 else ""
        name += f"_{panels.encoding.name}" if panels.encoding else ""
        return self.emitter(tile, self._unroll(tile)).build(name)

    def _unroll(self, tile: Tile) -> int:
        """Several steps in a turn save instructions, in the tiles that do most of the work."""
        is_common = tile.rows in (1, self.most_rows(tile.vectors, tile.cpu))
        return self.most_unrolled(tile) if is_common else 1

    def most_unrolled(self, tile: Tile) -> int:
        is_small = tile.rows * tile.vectors <= _MOST_SUMS_UNROLLED_FULLY
        return self.registers.unroll if is_small else min(self.registers.unroll, 2)


_FUSED = Registers(1, 1, unroll=4)  # a line of the panels, and one factor
_DOT = Registers(1, 1, unroll=2)
_SEPARATE = Registers(1, 2)  # and a product, before it is added
_WIDENING = Registers(2, 4)  # both sides widened, or the sums of the columns
_SHORT_SUMS = Registers(1, 2, per_sum=2)  # each sum has one of 16 bits before it
_BOUNDED = Registers(1, 1, per_sum=2)  # likewise; its constant can stay in memory
_UNPACKING = Registers(2, 3)  # codes both packed and unpacked, and their mask

# Its cost is that of rows without zeros, so only a product that may skip them takes it.
SKIPPING = MicroKernel("f32_skipping", PLAIN[DType.f32], "fma", 1.1, _FUSED, SkippingEmitter)
_ROWS = (
    *(
        MicroKernel(f"{form.name}_fma", form, "fma", dtype.itemsize / 4, _FUSED, Emitter)
        for dtype, form in PLAIN.items()
        if dtype.is_float
    ),
    *(
        MicroKernel(form.name, form, None, dtype.itemsize / 2, _SEPARATE, Emitter)
        for dtype, form in PLAIN.items()
    ),
    SKIPPING,
    MicroKernel("u8_i8_vnni", BYTES, "vnni", 0.25, _DOT, Emitter),
    MicroKernel("u8_i8_sdot", BYTES, "dotprod", 0.3, Registers(1, 8, unroll=2), SignedDotEmitter),
    MicroKernel("u8_i8_pmaddubsw", BYTES, "x86_64", 0.45, _BOUNDED, BoundedEmitter),
    MicroKernel("u8_i8", BYTES, None, 1.0, _WIDENING, Emitter),
    MicroKernel("bf16_dpbf16ps", BF16, "avx512bf16", 0.5, _DOT, Emitter),
    MicroKernel("bf16_neon", BF16, "aarch64", 1.4, Registers(3, 8), Emitter),
    MicroKernel("bf16", BF16, None, 1.4, _WIDENING, Emitter),
    MicroKernel("f32_codes_fma", F32_BY_CODES, "fma", 1.0, _FUSED, DecodingEmitter),
    MicroKernel("f32_codes", F32_BY_CODES, None, 2.0, _SEPARATE, DecodingEmitter),
    MicroKernel("i8_codes_vnni", BYTES_BY_CODES, "vnni", 0.4, _UNPACKING, blocks.BlockEmitter),
    MicroKernel(
        "i8_codes_sdot", BYTES_BY_CODES, "dotprod", 0.4, _UNPACKING, blocks.SignedBlockEmitter
    ),
    MicroKernel("i8_codes", BYTES_BY_CODES, None, 0.6, _UNPACKING, blocks.ShortSumBlockEmitter),
    MicroKernel("i16_vnni", I16, "vnni", 0.5, _DOT, rounded.ShortEmitter),
    MicroKernel(
        "i16_pmaddwd", I16, "x86_64", 0.66, Registers(1, 2, unroll=2), rounded.ShortEmitter
    ),
    MicroKernel("i16_dot", I16, "wasm32", 1.0, _SEPARATE, rounded.ShortEmitter),
    MicroKernel("i16", I16, None, 2.0, Registers(3, 8), rounded.ShortEmitter),
    MicroKernel("i8_vnni", I8, "vnni", 0.25, _DOT, rounded.ByteEmitter),
    MicroKernel("i8_sdot", I8, "dotprod", 0.25, _DOT, rounded.SignedByteEmitter),
    MicroKernel("i8_pmaddubsw", I8, "x86_64", 0.4, _SHORT_SUMS, rounded.ShortSumEmitter),
    MicroKernel("i8", I8, None, 1.5, _WIDENING, rounded.ByteEmitter),
)
MICROKERNELS = {each.name: each for each in _ROWS}


@cache
def cheapest(form: Form, cpu: Cpu) -> MicroKernel:
    usable = (each for each in _ROWS if each.form == form and each.runs_on(cpu))
    return min(usable, key=lambda each: each.cost)
