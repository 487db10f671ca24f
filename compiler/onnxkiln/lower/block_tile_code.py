"""Builds a tile of narrow weights by bytes. A step is a block: summed in integers, then scaled."""

from __future__ import annotations

from collections.abc import Sequence

from onnxkiln.ir import DType, Value
from onnxkiln.loops.ops import F32, I16, I32, with_lanes
from onnxkiln.loops.sizes import SCALAR
from onnxkiln.lower.tile_code import EACH_BYTE, SIGN_BIT, TileCode
from onnxkiln.symbolic import Dim, Size, equal

_BYTE_RUN = 4


class BlockTileCode(TileCode):
    def compute(self) -> None:
        b, tile = self.b, self.tile

        def clear() -> None:
            for place in self.places:
                b.store(self.sums, place, self.lanes, b.constant(0, F32))

        b.when(equal(self.given.resumes, 0), clear)
        first_blocks = [b.name(b.size(start // tile.run), None) for start in self.row_starts]
        b.each(self.given.steps, lambda k: self.scale_block(k, first_blocks, self.block_sums(k)))

    def for_all_panels(self, offset: Size) -> Size:
        """One counter for them all, where LLVM would run out of registers with one each."""
        if self.tile.panels <= 2:
            return offset
        fixed = offset.terms.get((), 0) if isinstance(offset, Dim) else offset
        return self.b.name(self.b.opaque(self.b.size(offset - fixed)), None) + fixed

    @property
    def code_offset(self) -> int:
        """What is taken from each code, so that a signed dot product can have it."""
        is_wide = self.decoder.encoding.codes is DType.u8
        return SIGN_BIT if is_wide and self.tile.cpu.has_signed_dot else 0

    def block_sums(self, block: Size) -> Sequence[Value]:
        b, tile, bits = self.b, self.tile, self.decoder.encoding.codes.bits
        fields, codes_type = 8 // bits, DType.i8 if tile.cpu.has_signed_dot else DType.u8
        in_shorts, panels = bits < 8 and not tile.cpu.byte_dot, self.panels(self.first_panel)

        def codes(words: Value, field: int) -> Value:
            words = b.apply("arith.shrui", words, field * bits) if field else words
            if self.code_offset:
                return b.apply("arith.xori", words, self.code_offset * EACH_BYTE)
            return b.apply("arith.andi", words, ((1 << bits) - 1) * EACH_BYTE)

        def word(number: Size, totals: Sequence[Value]) -> Sequence[Value]:
            line = block * tile.elements + number
            ahead = self.given.ahead + line * (self.given.pace // tile.elements)
            self.prefetch(panels, self.for_all_panels(ahead))
            start = self.for_all_panels(line * tile.panel_width)
            for field in range(fields):
                right = [codes(each, field) for each in self.right(panels, start)]
                left = self.left((line * fields + field) * _BYTE_RUN, _BYTE_RUN)
                pairs = ((vector, row) for row in left for vector in right)
                totals = [
                    self.dot(total, *pair, codes_type, DType.i8)
                    for pair, total in zip(pairs, totals, strict=True)
                ]
            return totals

        zero = b.constant(0, with_lanes(I32, tile.lanes))
        start = b.constant(0, with_lanes(I16, 2 * tile.lanes)) if in_shorts else zero
        totals: Sequence[Value] = [start] * len(self.places)
        if tile.rows <= tile.cpu.tuning.few_rows:
            for number in range(tile.elements):
                totals = word(number, totals)
        else:  # unrolled, it would not fit the registers
            totals = b.loop(tile.elements, word, totals)
        return [self.widened_sum(zero, each) if in_shorts else each for each in totals]

    def scale_block(self, block: Size, firsts: Sequence[Size], totals: Sequence[Value]) -> None:
        """The sum of (code - zero) * scale * value, from those of code * byte and of the values."""
        b, tile, decoder = self.b, self.tile, self.decoder
        row_scales, row_sums, *_ = decoder.buffers
        assert row_scales is not None and row_sums is not None
        line, remaining = decoder.line(block * tile.run), zip(self.places, totals, strict=True)
        following = tile.panels * tile.panel_width
        decoder.prefetch(line, range(following, 2 * following, tile.panel_width))
        for first in firsts:
            row_scale, row_sum = (b.load(t, first + block, SCALAR) for t in (row_scales, row_sums))
            for column, (place, total) in zip(tile.columns, remaining, strict=False):
                term = b.mul(b.sub(self.code_offset, decoder.zeros(line, column)), row_sum)
                term = b.multiply_add(b.convert("arith.sitofp", total, F32), row_scale, term)
                so_far = b.load(self.sums, place, self.lanes, settled=False)
                so_far = b.multiply_add(term, decoder.scales(line, column), so_far)
                b.store(self.sums, place, self.lanes, so_far)
