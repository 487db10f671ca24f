"""Exact products of u8 and i8 with x86's `pmaddubsw`, which saturates where a pair passes 16 bits.

Activations seldom come near the end of their range. So one pass over the panels, which knows the
greatest byte that a block of rows has at each depth, sorts the turns of four steps into lists, by
how many of those can add up within 16 bits before they are widened. Rows with a zero point lie
in the middle of their range, so they may come lowered by a floor, which that pass also multiplies.

Where not even one can, the sides are flipped: the weight's magnitude is the unsigned factor, and
the signed one is `a - 128`, or `127 - a` for a negative weight. That is one XOR, and always fits.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence
from functools import partial, reduce
from typing import NamedTuple

from onnxkiln.ir import DType, Value
from onnxkiln.loops.ops import I8, I16, I32, I64, INDEX, with_lanes
from onnxkiln.loops.sizes import SCALAR
from onnxkiln.microkernels.emitter import Cursor, Emitter, Step
from onnxkiln.microkernels.exact_bytes import add_pairs
from onnxkiln.microkernels.tiles import Role, Tile
from onnxkiln.prims.byte_products import SIGN_BIT
from onnxkiln.symbolic import Size, ceil_div
from onnxkiln.target import CACHE_LINE

BOUND_UNIT = 8  # bounds and floors count in these, so that their own products cannot overflow
TURN = 4  # steps, which are sorted together


class _Kind(NamedTuple):
    """Of the items in a list."""

    steps: int
    together: int  # the steps that add up in 16 bits
    is_flipped: bool = False


_KINDS = _Kind(TURN, 4), _Kind(TURN, 2), _Kind(TURN, 1), _Kind(TURN, 1, True), _Kind(1, 1, True)


class BoundedEmitter(Emitter):
    is_hot = needs_bounds = True
    panel_copies = 2

    @staticmethod
    def prepared(tile: Tile, steps: Size) -> tuple[DType, Size]:
        each_step = 2 * 4 * tile.panel_count * tile.panels.width + 2 * CACHE_LINE
        return DType.u8, (steps + 1) * each_step

    def __init__(self, tile: Tile, unroll: int) -> None:
        super().__init__(tile, TURN if tile.role is Role.PREPARES else unroll)
        if tile.role is Role.PREPARES:
            self.bounds, self.floors = self.buffer(DType.u8), self.buffer(DType.u8)
            (self.lowered_steps,) = self.sizes(1)

    def compute(self) -> None:
        if self.tile.role is Role.WHOLE:
            return super().compute()
        tile, steps = self.tile, self.given.taps * self.given.steps
        parts = (
            (I32, tile.width),  # what a row of zeros would give
            (I64, len(_KINDS)),
            (I64, len(_KINDS) * 2 * steps),
            (I32, 2 * tile.panel_count * tile.panels.line * steps),  # magnitudes, and masks
        )
        lines = (ceil_div(type.bits // 8 * count, CACHE_LINE) for type, count in parts)
        starts = (each * CACHE_LINE for each in itertools.accumulate(lines, initial=0))
        scratch = self.b.opaque(self.scratch)  # or LLVM makes a counter for each part
        self.surplus, self.lengths, self.items, self.flipped = (
            self.b.view(scratch, start, *part) for part, start in zip(parts, starts, strict=False)
        )
        return self.prepare() if self.tile.role is Role.PREPARES else self.multiply()

    def prefetches_at(self, step: int) -> bool:
        return self.tile.role is Role.WHOLE and super().prefetches_at(step)

    def short_zero(self) -> Value:
        return self.b.constant(0, with_lanes(I16, 2 * self.tile.lanes))

    def pair_sums(self, unsigned: Value, signed: Value) -> Value:
        return self.b.dot(self.short_zero(), unsigned, signed, DType.u8, DType.i8)

    def read_size(self, words: Value, position: Size) -> Size:
        word = self.b.load(words, position, SCALAR, settled=False)
        return self.b.name(self.b.resize(word, INDEX), None)

    def item_place(self, position: Size, number: Size) -> Size:
        """In the list at that position of `_KINDS`."""
        return 2 * (number * len(_KINDS) + position)

    def item(self, kind: _Kind, number: Size) -> tuple[Size, Size]:
        """Its offsets in a row and in a panel."""
        place = self.item_place(_KINDS.index(kind), number)
        return self.read_size(self.items, place), self.read_size(self.items, place + 1)

    def line(self, start: Size, step: int) -> list[Value]:
        return self.right(self.panels(self.b.offset(self.first_panel, start), step))

    def flipped_places(self, start: Size, step: int) -> list[tuple[Size, Size]]:
        tile = self.tile
        first = 2 * (start + step * tile.panels.line) * tile.panel_count
        places = (first + column + self.lanes.position for column in tile.columns)
        return [(place, place + tile.width) for place in places]

    # Sorting the steps

    def prepare(self) -> None:
        b = self.b
        for position in range(len(_KINDS)):
            b.store(self.lengths, position, SCALAR, b.constant(0, I64))
        self.sum_up(self.step, [])
        taken = b.loop(self.lowered_steps, self.add_floor, [self.zero()] * self.tile.vectors)
        surplus: Sequence[Value] = [b.mul(each, -BOUND_UNIT) for each in taken]
        for position, kind in enumerate(_KINDS):
            if kind.is_flipped:
                count = self.read_size(self.lengths, position)
                surplus = b.loop(count, partial(self.flip, kind), surplus)
        for column, total in zip(self.tile.columns, surplus, strict=True):
            b.store(self.surplus, column + self.lanes.position, self.lanes, total)

    def one_turn(
        self, step: Step, cursors: Iterable[Cursor], totals: Sequence[Value]
    ) -> Sequence[Value]:
        if self.tile.role is Role.WHOLE:
            return super().one_turn(step, cursors, totals)
        b, steps = self.b, list(cursors)
        position = self.kind_of(steps) if len(steps) == TURN else len(_KINDS) - 1
        count = self.read_size(self.lengths, position)
        b.store(self.lengths, position, SCALAR, b.size(count + 1, I64))
        for part, offset in enumerate((steps[0].offset, steps[0].number * self.tile.panels.line)):
            b.store(
                self.items, self.item_place(position, count) + part, SCALAR, b.size(offset, I64)
            )
        return totals

    def kind_of(self, steps: Sequence[Cursor]) -> Size:
        """The position of the first that cannot overflow."""
        b, run = self.b, self.b.lanes(self.form.run)
        bounds = [b.load(self.bounds, at.number * run.count + run.position, run) for at in steps]

        def overflows(together: int) -> Value:
            extremes = []
            for weights in zip(*(self.right(at.panels) for at in steps), strict=True):
                for side in ("arith.maxsi", "arith.minsi"):
                    signed = (b.apply(side, b.reinterpret(each, I8), 0) for each in weights)
                    terms = list(map(self.pair_sums, bounds, signed))
                    sums = (
                        reduce(b.add, terms[n : n + together]) for n in range(0, TURN, together)
                    )
                    extreme = reduce(partial(b.apply, side), sums)
                    extremes.append(extreme if side == "arith.maxsi" else b.sub(0, extreme))
            greatest = reduce(partial(b.apply, "arith.maxui"), extremes)
            return b.any_lane(b.compare("uge", greatest, 2**15 // BOUND_UNIT))

        def later() -> list[Value]:
            misses = (b.resize(overflows(kind.together), I64, signed=False) for kind in _KINDS[1:3])
            return [b.add(reduce(b.add, misses), 1)]

        (position,) = b.if_else(overflows(TURN), later, lambda: [b.constant(0, I64)])
        return b.name(b.resize(position, INDEX), len(_KINDS))

    def add_floor(self, step: Size, totals: Sequence[Value]) -> Sequence[Value]:
        run = self.b.lanes(self.form.run)
        floors = self.b.load(self.floors, step * run.count + run.position, run)
        line = self.line(step * self.tile.panels.line, 0)
        terms = (self.pair_sums(floors, weights) for weights in line)
        return [add_pairs(self, *each) for each in zip(totals, terms, strict=True)]

    def flip(self, kind: _Kind, number: Size, surplus: Sequence[Value]) -> Sequence[Value]:
        b, (_, start), surplus = self.b, self.item(kind, number), list(surplus)
        for step in range(kind.steps):
            vectors = zip(self.line(start, step), self.flipped_places(start, step), strict=True)
            for vector, (words, places) in enumerate(vectors):
                is_negative = b.compare("slt", weights := b.reinterpret(words, I8), 0)
                magnitudes = b.select(is_negative, b.sub(0, weights), weights)
                masks = b.apply("arith.xori", b.resize(is_negative, I8), SIGN_BIT)
                for place, value in zip(places, (magnitudes, masks), strict=True):
                    b.store(self.flipped, place, self.lanes, b.reinterpret(value, I32))
                surplus[vector] = add_pairs(
                    self, surplus[vector], self.pair_sums(magnitudes, masks)
                )
        return surplus

    # Multiplying

    def multiply(self) -> None:
        b = self.b
        places = (column + self.lanes.position for column in self.tile.columns)
        surplus = [b.load(self.surplus, place, self.lanes) for place in places]
        totals = map(b.sub, self.earlier_sums(), itertools.cycle(surplus))
        state: Sequence[Value] = [b.offset(self.first_panel, self.given.prefetch_start), *totals]
        for position, kind in enumerate(_KINDS):
            state = b.loop(
                self.read_size(self.lengths, position), partial(self.add_item, kind), state
            )
        self.store(state[1:])

    def add_item(self, kind: _Kind, number: Size, state: Sequence[Value]) -> Sequence[Value]:
        """The state starts with where to prefetch."""
        b, (ahead, *totals), place = self.b, state, self.item(kind, number)
        self.prefetch(self.panels(ahead := b.opaque(ahead)))
        for first in range(0, kind.steps, kind.together):
            shorts = self.short_sums(kind, *place, first)
            totals = [b.opaque(add_pairs(self, *each)) for each in zip(totals, shorts, strict=True)]
        return [b.offset(ahead, kind.steps * self.given.prefetch_stride), *totals]

    def short_sums(self, kind: _Kind, offset: Size, start: Size, first: int) -> Iterator[Value]:
        """Of the steps that go together. A lone step's come in twos, which fills the ports best."""
        if kind.together == 1:
            factors = self.factors(kind, offset, start, first)
            while two := list(itertools.islice(factors, 2)):
                yield from list(itertools.starmap(self.pair_sums, two))
            return
        shorts = [self.short_zero()] * len(self.places)
        for step in range(first, first + kind.together):
            terms = itertools.starmap(self.pair_sums, self.factors(kind, offset, start, step))
            # LLVM would add the steps up as a tree, which takes more registers.
            shorts = list(map(self.b.opaque, self.add_in_twos(shorts, terms)))
        yield from shorts

    def factors(
        self, kind: _Kind, offset: Size, start: Size, step: int
    ) -> Iterator[tuple[Value, Value]]:
        """For each sum, the unsigned and the signed one."""
        b, offset = self.b, offset + step * self.form.run
        if not kind.is_flipped:
            yield from itertools.product(self.left(offset, self.form.run), self.line(start, step))
            return
        places = self.flipped_places(start, step)
        vectors = [[b.load(self.flipped, at, self.lanes) for at in each] for each in places]
        for row in self.rows:
            word = b.load(b.view(row, offset, I32, 1), 0, SCALAR)
            for magnitudes, masks in vectors:
                yield magnitudes, b.apply("arith.xori", word, masks)
