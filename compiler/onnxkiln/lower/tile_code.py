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
from onnxkiln.loops.ops import I16, I32, I64, INDEX, storage_type, with_lanes
from onnxkiln.loops.sizes import SCALAR, SizeBuilder
from onnxkiln.lower.decoding import Decoder, ParameterPlace
from onnxkiln.lower.tiles import Role, Tile, TileArguments
from onnxkiln.prims.encodings import Parameters
from onnxkiln.symbolic import Size, equal

SIGN_BIT, EACH_BYTE, _EACH_SHORT = 0x80, 0x01010101, 0x00010001


class Cursor(NamedTuple):
    """Where a step is."""

    number: Size  # in its pass
    offset: Size  # in a row
    panels: Sequence[Value]  # each from that step on


Range = tuple[Size, Size]
Step = Callable[[Cursor, Sequence[Value]], Sequence[Value]]


class TileCode:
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

    def build(self) -> Function:
        b, tile = self.b, self.tile
        b.each(self.given.groups if tile.repeats else 1, self.one_group)
        b.effect("func.return")
        # The loops of `sum_up` keep their own counters, and need no help from LLVM.
        is_hot = tile.role is Role.PREPARES or tile.factor is DType.i8
        return Function(tile.name, b.region, {"kiln.hot": True} if is_hot else {})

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
        self.compute()

    def compute(self) -> None:
        tile, steps = self.tile, self.given.taps * self.given.steps
        if tile.role is Role.PREPARES:
            self.b.each(steps, self.screen if tile.screens_bytes else self.decode)
        elif tile.role is Role.READS_PREPARED and tile.screens_bytes:
            self.sum_up(self.screened_step)
        elif tile.role is Role.READS_PREPARED:
            self.sum_up(self.decoded_step, fields=tile.run)
        elif tile.decodes_floats:
            self.sum_up(self.decoding_step)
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
            left = [self.b.apply("arith.xori", each, SIGN_BIT) for each in left]
            left.append(self.b.constant(SIGN_BIT, left[0].type))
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
        ones = b.constant(EACH_BYTE, with_lanes(I32, self.tile.lanes))
        right = self.right(self.panels(self.first_panel, number))
        sums = [self.pair_sums(ones, each) for each in right]
        greatest = reduce(greater, (greater(each, b.sub(0, each)) for each in sums))
        b.store(self.prepared, number, SCALAR, b.fold_lanes(greatest, greater))

    def screened_step(self, at: Cursor, totals: Sequence[Value]) -> Sequence[Value]:
        def by_pairs() -> list[Value]:
            right, left = self.right(at.panels), self.left(at.offset, self.tile.run)
            pairs = (self.pair_sums(row, vector) for row in left for vector in right)
            return list(map(self.widened_sum, totals, pairs))

        is_safe = self.b.compare("sle", self.b.load(self.prepared, at.number, SCALAR), SIGN_BIT)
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
