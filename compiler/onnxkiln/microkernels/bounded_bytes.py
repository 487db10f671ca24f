"""Exact products of u8 and i8 with x86's `pmaddubsw`, which saturates where a pair passes 16 bits.

Activations seldom come near the end of their range. So one pass over the panels, which knows the
greatest byte that a block of rows has at each depth, sorts the steps into three lists:

- turns of four steps, whose products all add up within 16 bits and are widened once;
- other steps that cannot saturate;
- the rest. There the sides change places: the weight's magnitude is the unsigned factor, and the
  signed one is `a - 128`, or `127 - a` for a negative weight. That is one XOR, and always fits.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from functools import partial, reduce

from onnxkiln.ir import DType, Value
from onnxkiln.loops.ops import I8, I16, I32, I64, INDEX, with_lanes
from onnxkiln.loops.sizes import SCALAR
from onnxkiln.microkernels.emitter import Cursor, DotEmitter, Step
from onnxkiln.microkernels.exact_bytes import add_pairs
from onnxkiln.microkernels.forms import SHORT_SUM_STEPS
from onnxkiln.microkernels.tiles import Role, Tile
from onnxkiln.prims.byte_products import SIGN_BIT
from onnxkiln.symbolic import Size
from onnxkiln.target import CACHE_LINE

BOUND_UNIT = 8  # a bound counts in these, rounded up, so that its own products cannot overflow
_TURNS, _SAFE, _FLIPPED = _LISTS = range(3)


class BoundedEmitter(DotEmitter):
    is_hot = needs_bounds = True

    @staticmethod
    def prepared(tile: Tile) -> tuple[DType, int]:
        return DType.u8, 2 * 4 * tile.width + CACHE_LINE

    def __init__(self, tile: Tile, unroll: int) -> None:
        super().__init__(tile, SHORT_SUM_STEPS if tile.role is Role.PREPARES else unroll)
        if tile.role is Role.PREPARES:
            self.bounds = self.buffer(DType.u8)

    def compute(self) -> None:
        if self.tile.role is Role.WHOLE:
            return super().compute()
        width, steps = self.tile.width, self.given.taps * self.given.steps
        # For each flipped step, a line of magnitudes and one of masks. What those steps give for a
        # row of zeros. The lists' lengths. In each list, offsets in a row and in the panels.
        parts = [(I32, 2 * width * steps), (I32, width), (I64, len(_LISTS))]
        parts += [(I64, 2 * steps)] * len(_LISTS)
        starts = itertools.accumulate((type.bits // 8 * count for type, count in parts), initial=0)
        views = (
            self.b.view(self.scratch, at, *each) for at, each in zip(starts, parts, strict=False)
        )
        self.flipped, self.surplus, self.lengths, *self.lists = views
        return self.prepare() if self.tile.role is Role.PREPARES else self.multiply()

    def prefetches_at(self, step: int) -> bool:
        return self.tile.role is Role.WHOLE and super().prefetches_at(step)

    def short_zero(self) -> Value:
        return self.b.constant(0, with_lanes(I16, 2 * self.tile.lanes))

    def pair_sums(self, unsigned: Value, signed: Value) -> Value:
        return self.dot(self.short_zero(), unsigned, signed, DType.u8, DType.i8)

    def read_size(self, words: Value, position: Size) -> Size:
        word = self.b.load(words, position, SCALAR, settled=False)
        return self.b.name(self.b.resize(word, INDEX), None)

    def listed_line(self, kind: int, number: Size, step: int = 0) -> list[Value]:
        first = self.b.offset(self.first_panel, self.read_size(self.lists[kind], 2 * number + 1))
        return self.right(self.panels(first, step))

    def flipped_places(self, number: Size) -> list[tuple[Size, Size]]:
        width = self.tile.width
        starts = (2 * width * number + column + self.lanes.position for column in self.tile.columns)
        return [(start, start + width) for start in starts]

    # Sorting the steps

    def prepare(self) -> None:
        b = self.b
        lengths = self.sum_up(self.sort_step, [b.constant(0, I64)] * len(_LISTS))
        for kind, length in enumerate(lengths):
            b.store(self.lengths, kind, SCALAR, length)
        count = b.name(b.resize(lengths[_FLIPPED], INDEX), None)
        surplus = b.loop(count, self.flip, [self.zero()] * self.tile.vectors)
        for column, total in zip(self.tile.columns, surplus, strict=True):
            b.store(self.surplus, column + self.lanes.position, self.lanes, total)

    def one_turn(
        self, step: Step, cursors: Iterable[Cursor], totals: Sequence[Value]
    ) -> Sequence[Value]:
        steps = list(cursors)
        one_by_one = partial(super().one_turn, step, steps, totals)
        if self.tile.role is Role.WHOLE or len(steps) == 1:
            return one_by_one()

        def together() -> Sequence[Value]:
            self.append(_TURNS, steps[0], totals)
            return [self.b.add(totals[_TURNS], 1), *totals[1:]]

        return self.b.if_else(self.may_overflow(steps), one_by_one, together)

    def sort_step(self, at: Cursor, lengths: Sequence[Value]) -> Sequence[Value]:
        """It goes into both lists, and one of them grows: a branch would be hard to predict."""
        b, (turns, safe, flipped) = self.b, lengths
        self.append(_SAFE, at, lengths)
        self.append(_FLIPPED, at, lengths)
        flips = b.resize(self.may_overflow([at]), I64, signed=False)
        return turns, b.add(safe, b.sub(1, flips)), b.add(flipped, flips)

    def append(self, kind: int, at: Cursor, lengths: Sequence[Value]) -> None:
        b = self.b
        end = 2 * b.name(b.resize(lengths[kind], INDEX), None)
        for position, offset in enumerate((at.offset, at.number * self.tile.panels.line)):
            b.store(self.lists[kind], end + position, SCALAR, b.size(offset, I64))

    def may_overflow(self, steps: Sequence[Cursor]) -> Value:
        b, run, extremes = self.b, self.b.lanes(self.form.run), []
        bounds = [b.load(self.bounds, at.number * run.count + run.position, run) for at in steps]
        for weights in zip(*(self.right(at.panels) for at in steps), strict=True):
            for side in ("arith.maxsi", "arith.minsi"):
                signed = (b.apply(side, b.reinterpret(each, I8), 0) for each in weights)
                total = reduce(b.add, map(self.pair_sums, bounds, signed))
                extremes.append(total if side == "arith.maxsi" else b.sub(0, total))
        greatest = reduce(partial(b.apply, "arith.maxui"), extremes)
        return b.any_lane(b.compare("uge", greatest, 2**15 // BOUND_UNIT))

    def flip(self, number: Size, surplus: Sequence[Value]) -> Sequence[Value]:
        b, line, found = self.b, self.listed_line(_FLIPPED, number), []
        for words, places, total in zip(line, self.flipped_places(number), surplus, strict=True):
            is_negative = b.compare("slt", weights := b.reinterpret(words, I8), 0)
            magnitudes = b.select(is_negative, b.sub(0, weights), weights)
            masks = b.apply("arith.xori", b.resize(is_negative, I8), SIGN_BIT)
            for place, value in zip(places, (magnitudes, masks), strict=True):
                b.store(self.flipped, place, self.lanes, b.reinterpret(value, I32))
            found.append(add_pairs(self, total, self.pair_sums(magnitudes, masks)))
        return found

    # Multiplying

    def multiply(self) -> None:
        b = self.b
        places = (column + self.lanes.position for column in self.tile.columns)
        surplus = [b.load(self.surplus, place, self.lanes) for place in places]
        totals = map(b.sub, self.earlier_sums(), itertools.cycle(surplus))
        state: Sequence[Value] = [b.offset(self.first_panel, self.given.prefetch_start), *totals]
        state = self.go_through(_TURNS, SHORT_SUM_STEPS, state)
        state = self.go_through(_SAFE, 1, state)
        self.store(self.go_through(_FLIPPED, 1, state)[1:])

    def go_through(self, kind: int, count: int, state: Sequence[Value]) -> Sequence[Value]:
        """A list, whose items have `count` steps. The state starts with where to prefetch."""
        b = self.b

        def item(number: Size, state: Sequence[Value]) -> Sequence[Value]:
            self.prefetch(self.panels(ahead := b.opaque(state[0])))
            offset = self.read_size(self.lists[kind], 2 * number)
            shorts = [self.short_zero()] * len(self.places)
            for step in range(count):
                factors = self.factors(kind, number, offset + step * self.form.run, step)
                pairs = zip(shorts, factors, strict=True)
                shorts = [self.dot(so_far, *pair, DType.u8, DType.i8) for so_far, pair in pairs]
                if count > 1:  # LLVM would add the steps up as a tree, which takes more registers
                    shorts = list(map(b.opaque, shorts))
            totals = map(partial(add_pairs, self), state[1:], shorts)
            return [b.offset(ahead, count * self.given.prefetch_stride), *totals]

        return b.loop(self.read_size(self.lengths, kind), item, state)

    def factors(
        self, kind: int, number: Size, offset: Size, step: int
    ) -> Iterable[tuple[Value, Value]]:
        """For each sum, the unsigned and the signed one."""
        b = self.b
        if kind != _FLIPPED:
            right = self.listed_line(kind, number, step)
            yield from itertools.product(self.left(offset, self.form.run), right)
            return
        places = self.flipped_places(number)
        lines = [[b.load(self.flipped, at, self.lanes) for at in each] for each in places]
        for row in self.rows:
            word = b.load(b.view(row, offset, I32, 1), 0, SCALAR)
            yield from (
                (magnitudes, b.apply("arith.xori", word, masks)) for magnitudes, masks in lines
            )
