"""Bytes by low-precision weights. A step is a block: summed in integers, and then scaled."""

from __future__ import annotations

from collections.abc import Sequence
from typing import ClassVar

from onnxkiln.ir import DType, Value
from onnxkiln.loops.ops import F32, I16, I32, with_lanes
from onnxkiln.loops.sizes import SCALAR
from onnxkiln.microkernels.emitter import Emitter
from onnxkiln.microkernels.exact_bytes import EACH_BYTE, add_pairs
from onnxkiln.microkernels.forms import BYTES
from onnxkiln.prims.byte_products import SIGN_BIT
from onnxkiln.symbolic import Dim, Size, equal

_MOST_UNROLLED_ROWS = 2  # more would not fit the registers


class BlockEmitter(Emitter):
    is_hot = True
    codes_type: ClassVar[DType] = DType.u8  # as the dot product takes them
    sums_in_shorts: ClassVar[bool] = False  # where codes are so small that a block's sum fits

    def compute(self) -> None:
        b, depth = self.b, self.tile.panels.step

        def clear() -> None:
            for place in self.places:
                b.store(self.sums, place, self.lanes, b.constant(0, F32))

        b.when(equal(self.given.resumes, 0), clear)
        first_blocks = [b.name(b.size(start // depth), None) for start in self.row_starts]
        b.each(self.given.steps, lambda k: self.scale_block(k, first_blocks, self.block_sums(k)))

    def for_all_panels(self, offset: Size) -> Size:
        """One counter for them all, where LLVM would run out of registers with one each."""
        if self.tile.panel_count <= 2:
            return offset
        fixed = offset.terms.get((), 0) if isinstance(offset, Dim) else offset
        return self.b.name(self.b.opaque(self.b.size(offset - fixed)), None) + fixed

    @property
    def code_offset(self) -> int:
        """What is taken from each code, so that a signed dot product can have it."""
        is_wide = self.decoder.encoding.codes is DType.u8
        return SIGN_BIT if is_wide and self.codes_type is DType.i8 else 0

    def block_sums(self, block: Size) -> Sequence[Value]:
        b, tile, given, bits = self.b, self.tile, self.given, self.decoder.encoding.codes.bits
        fields, words = 8 // bits, tile.panels.step // tile.panels.run
        in_shorts, panels = bits < 8 and self.sums_in_shorts, self.panels(self.first_panel)

        def codes(words: Value, field: int) -> Value:
            words = b.apply("arith.shrui", words, field * bits) if field else words
            if self.code_offset:
                return b.apply("arith.xori", words, self.code_offset * EACH_BYTE)
            return b.apply("arith.andi", words, ((1 << bits) - 1) * EACH_BYTE)

        def word(number: Size, totals: Sequence[Value]) -> Sequence[Value]:
            line = block * words + number
            ahead = given.prefetch_start + line * (given.prefetch_stride // words)
            self.prefetch(panels, self.for_all_panels(ahead))
            start = self.for_all_panels(line * tile.panels.width)
            for field in range(fields):
                right = [codes(each, field) for each in self.right(panels, start)]
                left = self.left((line * fields + field) * BYTES.run, BYTES.run)
                totals = self.products(left, right, totals)
            return totals

        zero = b.constant(0, with_lanes(I32, tile.lanes))
        start = b.constant(0, with_lanes(I16, 2 * tile.lanes)) if in_shorts else zero
        totals: Sequence[Value] = [start] * len(self.places)
        if tile.rows <= _MOST_UNROLLED_ROWS:
            for number in range(words):
                totals = word(number, totals)
        else:
            totals = b.loop(words, word, totals)
        return [add_pairs(self, zero, each) if in_shorts else each for each in totals]

    def multiply_add(self, left: Value, right: Value, total: Value) -> Value:
        return self.b.dot(total, right, left, self.codes_type, DType.i8)

    def scale_block(self, block: Size, firsts: Sequence[Size], totals: Sequence[Value]) -> None:
        """The sum of (code - zero) * scale * value, from those of code * byte and of the values."""
        b, tile, decoder = self.b, self.tile, self.decoder
        row_scales, row_sums, *_ = decoder.buffers
        assert row_scales is not None and row_sums is not None
        line = decoder.line(block * tile.panels.step)
        remaining = zip(self.places, totals, strict=True)
        following = tile.panel_count * tile.panels.width
        decoder.prefetch(line, range(following, 2 * following, tile.panels.width))
        for first in firsts:
            row_scale, row_sum = (b.load(t, first + block, SCALAR) for t in (row_scales, row_sums))
            for column, (place, total) in zip(tile.columns, remaining, strict=False):
                term = b.mul(b.sub(self.code_offset, decoder.zeros(line, column)), row_sum)
                term = b.multiply_add(b.convert("arith.sitofp", total, F32), row_scale, term)
                so_far = b.load(self.sums, place, self.lanes, settled=False)
                so_far = b.multiply_add(term, decoder.scales(line, column), so_far)
                b.store(self.sums, place, self.lanes, so_far)


class ShortSumBlockEmitter(BlockEmitter):
    sums_in_shorts = True


class SignedBlockEmitter(BlockEmitter):
    codes_type = DType.i8
