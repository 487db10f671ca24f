"""Builds the function of a tile.

sums[r, :] (+)= a[rows[r] + start of t + k] * panels[:, t, k, :], for all taps t and depths k.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import NamedTuple

from onnxkiln.diagnostics import Location
from onnxkiln.ir import DType, Function, Value
from onnxkiln.ir.types import MemRefType
from onnxkiln.loops.ops import F32, I16, I32, I64, INDEX, storage_type, with_lanes
from onnxkiln.loops.sizes import SCALAR, SizeBuilder
from onnxkiln.lower.decoding import Decoder, ParameterPlace
from onnxkiln.lower.tiles import Role, Tile, TileArguments
from onnxkiln.prims.encodings import Parameters
from onnxkiln.symbolic import Dim, Size, equal

_SIGN_BIT, _EACH_BYTE, _EACH_SHORT = 0x80, 0x01010101, 0x00010001
_BYTE_RUN = 4


class Cursor(NamedTuple):
    """Where a step is."""

    number: Size  # in its pass
    offset: Size  # in a row
    panels: Sequence[Value]  # each from that step on


Range = tuple[Size, Size]
Step = Callable[[Cursor, Sequence[Value]], Sequence[Value]]


def build_tile(tile: Tile) -> Function:
    code = _TileCode(tile)
    code.b.each(code.given.groups if tile.repeats else 1, code.one_group)
    code.b.effect("func.return")
    counts_itself = tile.role is not Role.PREPARES and tile.factor is not DType.i8  # see `sum_up`
    return Function(tile.name, code.b.region, {} if counts_itself else {"kiln.hot": True})


class _TileCode:
    def __init__(self, tile: Tile) -> None:
        self.tile, self.b = tile, SizeBuilder(Location(), has_fma=tile.cpu.has_fma)
        b, encoding = self.b, tile.encoding
        self.a, self.row_table = self.buffer(tile.factor), b.argument(MemRefType(I64))
        self.all_panels = self.buffer(encoding.element if encoding else tile.factor)
        self.all_sums = self.buffer(tile.dtype)
        self.given = given = TileArguments(*self.sizes(len(TileArguments._fields)))
        self.lanes = b.lanes(tile.lanes)
        if encoding:
            buffers = Parameters.of(tile.factor, list(map(self.buffer, encoding.parameters)))
            place = ParameterPlace(*self.sizes(len(ParameterPlace._fields)))
            width = tile.panel_width
            self.decoder = Decoder(b, tile.cpu, encoding, width, self.lanes, buffers, place)
        if tile.prepared and tile.role is not Role.WHOLE:
            self.all_prepared = self.buffer(tile.prepared[0])
        self.row_starts = list(map(self.row_start, range(tile.rows)))
        self.rows = [b.offset(self.a, start) for start in self.row_starts]
        self.places = [
            row * given.sum_stride + column + self.lanes.position
            for row in range(tile.rows)
            for column in tile.columns
        ]
        # Where the dot product is of signed bytes, each left byte is taken less 128, and one more
        # row, all of -128, sums what that leaves out.
        self.is_shifted = tile.factor is DType.u8 and tile.cpu.has_signed_dot

    def buffer(self, dtype: DType) -> Value:
        return self.b.argument(MemRefType(storage_type(dtype)))

    def sizes(self, count: int) -> list[Size]:
        return [self.b.name(self.b.argument(INDEX), None) for _ in range(count)]

    def row_start(self, row: int) -> Size:
        b = self.b
        offset = b.resize(b.load(self.row_table, row, SCALAR), INDEX)
        return b.name(b.add(offset, b.size(self.given.left_start)), None)

    def one_group(self, group: Size) -> None:
        b, tile, given = self.b, self.tile, self.given
        self.first_panel = b.offset(self.all_panels, group * tile.panels * given.panel_stride)
        self.left_start = group * given.group_stride
        self.sums, steps = b.offset(self.all_sums, group * tile.width), given.taps * given.steps
        if tile.prepared and tile.role is not Role.WHOLE:
            self.prepared = b.offset(self.all_prepared, group * steps * tile.prepared[1])
        if tile.role is Role.PREPARES:
            b.each(steps, self.screen if tile.screens_bytes else self.decode)
        elif tile.role is Role.READS_PREPARED and tile.screens_bytes:
            self.sum_up(self.screened_step)
        elif tile.role is Role.READS_PREPARED:
            self.sum_up(self.decoded_step, fields=tile.run)
        elif tile.decodes_floats:
            self.sum_up(self.decoding_step)
        elif tile.factor is DType.i8:
            self.sum_blocks()
        else:
            self.sum_up(self.plain_step)

    def left(self, offset: Size, count: int = 1) -> list[Value]:
        run = self.b.lanes(count)
        return [self.b.load(row, offset + run.position, run) for row in self.rows]

    def panels(self, first: Value, steps: Size = 0) -> list[Value]:
        """The tile's panels side by side, each so many steps on."""
        b, tile = self.b, self.tile
        starts = (b.offset(first, each * self.given.panel_stride) for each in range(tile.panels))
        return [b.offset(each, steps * tile.line) for each in starts]

    def right(self, panels: Sequence[Value], start: Size = 0) -> list[Value]:
        """Each vector of one line of the panels. Encoded ones have one word for a column."""
        b, tile = self.b, self.tile
        run = 1 if tile.encoding else tile.run
        wide = b.lanes(tile.lanes * run)
        places = (divmod(column, tile.panel_width) for column in tile.columns)
        return [b.load(panels[n], start + at * run + wide.position, wide) for n, at in places]

    def prefetch(self, panels: Sequence[Value], offset: Size = 0) -> None:
        for panel in panels:
            self.b.effect("kiln.prefetch", [panel, self.b.size(offset)])

    def dot(self, total: Value, a: Value, b: Value, left: DType, right: DType) -> Value:
        return self.b.pure("kiln.dot", [total, a, b], total.type, left=left, right=right)

    def multiply_add(self, left: Value, right: Value, total: Value) -> Value:
        if self.tile.factor is DType.u16:
            return self.dot(total, left, right, DType.bf16, DType.bf16)
        if self.tile.factor is DType.u8:
            return self.dot(total, left, right, DType.i8 if self.is_shifted else DType.u8, DType.i8)
        return self.b.multiply_add(left, right, total)

    def products(
        self, left: Sequence[Value], right: Sequence[Value], totals: Sequence[Value]
    ) -> list[Value]:
        pairs = ((row, vector) for row in left for vector in right)
        return [self.multiply_add(*pair, total) for pair, total in zip(pairs, totals, strict=True)]

    # Sums that stay in registers for a whole pass

    def sum_up(self, step: Step, fields: int = 1) -> None:
        """With several `fields`, each of a step's is a step of its own."""
        b, tile, given = self.b, self.tile, self.given
        steps, run = given.steps * fields, tile.run // fields

        def turns(
            t: Size, start: Size, count: int, within: Range, state: Sequence[Value]
        ) -> Sequence[Value]:
            def turn(counter: Value, state: Sequence[Value]) -> Sequence[Value]:
                # Left to itself, LLVM makes a counter for each panel, and runs out of registers.
                line, ahead = map(b.opaque, state[:2])
                offset, totals = b.name(counter, None), state[2:]
                number = t * steps + b.in_range(offset - start, steps * run) // run
                for k in range(count):
                    if tile.prefetches_at(k):
                        self.prefetch(self.panels(b.offset(ahead, k * given.pace)))
                    panels = self.panels(line, k)
                    totals = step(Cursor(number + k, offset + k * run, panels), totals)
                onward = b.offset(line, count * tile.line), b.offset(ahead, count * given.pace)
                return [*onward, *totals]

            first, stop = (b.size(start + each * run) for each in within)
            return b.for_range(first, stop, state, turn, step=count * run)

        def tap(t: Size, state: Sequence[Value]) -> Sequence[Value]:
            start, line_end = (b.name(each, None) for each in state[:2])
            whole = steps // tile.unrolled * tile.unrolled
            state = turns(t, start, tile.unrolled, (0, whole), state[2:])
            state = state if tile.unrolled == 1 else turns(t, start, 1, (whole, steps), state)
            wraps = b.condition(equal(t + 1, line_end))
            onward = start + given.tap_stride
            pairs = (onward + given.line_gap, onward), (line_end + given.line_taps, line_end)
            return [*(b.select(wraps, *map(b.size, pair)) for pair in pairs), *state]

        zero = b.constant(0, with_lanes(storage_type(tile.dtype), tile.lanes))
        initial = b.if_else(
            b.condition(equal(given.resumes, 0)),
            lambda: [zero] * len(self.places),
            lambda: [b.load(self.sums, at, self.lanes, settled=False) for at in self.places],
        )
        extra_row = [zero] * tile.vectors if self.is_shifted else []
        cursor = [b.size(self.left_start), b.size(given.line_taps)]
        cursor += [self.first_panel, b.offset(self.first_panel, given.ahead)]
        totals = b.loop(given.taps, tap, [*cursor, *initial, *extra_row])[len(cursor) :]
        for number, (place, total) in enumerate(zip(self.places, totals, strict=False)):
            if self.is_shifted:
                total = b.sub(total, totals[len(self.places) + number % tile.vectors])
            b.store(self.sums, place, self.lanes, total)

    def plain_step(self, at: Cursor, totals: Sequence[Value]) -> Sequence[Value]:
        right, left = self.right(at.panels), self.left(at.offset, self.tile.run)
        if self.is_shifted:
            left = [self.b.apply("arith.xori", each, _SIGN_BIT) for each in left]
            left.append(self.b.constant(_SIGN_BIT, left[0].type))
        return self.products(left, right, totals)

    # Bytes without VNNI. Two products add up within 16 bits unless their weights' sum passes 128.

    def pair_sums(self, left: Value, right: Value) -> Value:
        zero = self.b.constant(0, with_lanes(I16, 2 * self.tile.lanes))
        return self.dot(zero, left, right, DType.u8, DType.i8)

    def widened_sum(self, total: Value, pairs: Value) -> Value:
        ones = self.b.constant(_EACH_SHORT, total.type)
        return self.dot(total, pairs, ones, DType.i16, DType.i16)

    def screen(self, number: Size) -> None:
        """Notes the greatest such sum of a step."""
        b, greater = self.b, partial(self.b.apply, "arith.maxsi")
        ones = b.constant(_EACH_BYTE, with_lanes(I32, self.tile.lanes))
        right = self.right(self.panels(self.first_panel, number))
        sums = [self.pair_sums(ones, each) for each in right]
        greatest = reduce(greater, (greater(each, b.sub(0, each)) for each in sums))
        b.store(self.prepared, number, SCALAR, b.fold_lanes(greatest, greater))

    def screened_step(self, at: Cursor, totals: Sequence[Value]) -> Sequence[Value]:
        def by_pairs() -> list[Value]:
            right, left = self.right(at.panels), self.left(at.offset, self.tile.run)
            pairs = (self.pair_sums(row, vector) for row in left for vector in right)
            return list(map(self.widened_sum, totals, pairs))

        is_safe = self.b.compare("sle", self.b.load(self.prepared, at.number, SCALAR), _SIGN_BIT)
        return self.b.if_else(is_safe, by_pairs, lambda: self.plain_step(at, totals))

    # Narrow weights by floats

    def weights(self, number: Size, panels: Sequence[Value], field: int) -> list[Value]:
        vectors = zip(self.right(panels), self.tile.columns, strict=True)
        return [self.decoder.weights(*each, number * self.tile.run, field) for each in vectors]

    def decoding_step(self, at: Cursor, totals: Sequence[Value]) -> Sequence[Value]:
        for field in range(self.tile.run):
            weights = self.weights(at.number, at.panels, field)
            totals = self.products(self.left(at.offset + field), weights, totals)
        return totals

    def decode(self, number: Size) -> None:
        for field in range(self.tile.run):
            places = self.decoded_places(number * self.tile.run + field)
            weights = self.weights(number, self.panels(self.first_panel, number), field)
            for place, vector in zip(places, weights, strict=True):
                self.b.store(self.prepared, place, self.lanes, vector)

    def decoded_step(self, at: Cursor, totals: Sequence[Value]) -> Sequence[Value]:
        places = self.decoded_places(at.number)
        right = [self.b.load(self.prepared, place, self.lanes) for place in places]
        return self.products(self.left(at.offset), right, totals)

    def decoded_places(self, depth: Size) -> list[Size]:
        start = depth * self.tile.width + self.lanes.position
        return [start + column for column in self.tile.columns]

    # Narrow weights by bytes. A step is a block: it is summed in integers, and then scaled.

    def sum_blocks(self) -> None:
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
        return _SIGN_BIT if is_wide and self.tile.cpu.has_signed_dot else 0

    def block_sums(self, block: Size) -> Sequence[Value]:
        b, tile, bits = self.b, self.tile, self.decoder.encoding.codes.bits
        fields, codes_type = 8 // bits, DType.i8 if tile.cpu.has_signed_dot else DType.u8
        in_shorts, panels = bits < 8 and not tile.cpu.byte_dot, self.panels(self.first_panel)

        def codes(words: Value, field: int) -> Value:
            words = b.apply("arith.shrui", words, field * bits) if field else words
            if self.code_offset:
                return b.apply("arith.xori", words, self.code_offset * _EACH_BYTE)
            return b.apply("arith.andi", words, ((1 << bits) - 1) * _EACH_BYTE)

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
