"""Exact products of u8 and i8 on CPUs that have no instruction for just that."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import NamedTuple

from onnxkiln.ir import DType, Value
from onnxkiln.loops.ops import I16, I32, I64, INDEX, with_lanes
from onnxkiln.loops.sizes import SCALAR
from onnxkiln.microkernels.emitter import Cursor, DotEmitter, Emitter
from onnxkiln.microkernels.tiles import Role, Tile
from onnxkiln.prims.byte_products import SIGN_BIT
from onnxkiln.symbolic import Size
from onnxkiln.target import CACHE_LINE

LoopStep = Callable[[Size, Sequence[Value]], Sequence[Value]]

EACH_BYTE, _EACH_SHORT = 0x01010101, 0x00010001


def add_pairs(emitter: Emitter, total: Value, shorts: Value) -> Value:
    """Adds neighbouring sums of 16 bits to those of 32."""
    ones = emitter.b.constant(_EACH_SHORT, total.type)
    return emitter.dot(total, shorts, ones, DType.i16, DType.i16)


class SignedDotEmitter(Emitter):
    """Each left byte is taken less 128, and one more row, all of -128, sums what that omits."""

    def compute(self) -> None:
        vectors = self.tile.vectors
        totals = self.sum_up(self.step, [*self.earlier_sums(), *[self.zero()] * vectors])
        sums, omitted = totals[:-vectors], totals[-vectors:]
        self.store([self.b.sub(each, omitted[i % vectors]) for i, each in enumerate(sums)])

    def left(self, offset: Size, count: int = 1) -> list[Value]:
        rows = [self.b.apply("arith.xori", each, SIGN_BIT) for each in super().left(offset, count)]
        return [*rows, self.b.constant(SIGN_BIT, rows[0].type)]

    def multiply_add(self, left: Value, right: Value, total: Value) -> Value:
        return self.dot(total, left, right, DType.i8, DType.i8)


class _Prepared(NamedTuple):
    """A pass's steps in two lists, the safe ones and the others."""

    flipped: Value  # for each other step, a line of magnitudes and one of masks
    surplus: Value  # what those steps give for a row of zeros
    safe_count: Value
    safe: Value  # for each step, its offsets in a row and in the panels
    others: Value


class SaturationFreeEmitter(DotEmitter):
    """x86's quickest product of bytes sums pairs in 16 bits, which saturates where the two weights'
    sum passes 128. One pass sorts out the steps that have such a pair.

    In those, the sides change places: the weight's magnitude is the unsigned factor, and the signed
    one is `a - 128`, or `127 - a` for a negative weight. Either is one XOR, and cannot saturate.
    """

    is_hot = True

    @staticmethod
    def prepared(tile: Tile) -> tuple[DType, int]:
        return DType.u8, 2 * 4 * tile.width + CACHE_LINE

    def compute(self) -> None:
        if self.tile.role is Role.WHOLE:
            return super().compute()
        b, width = self.b, self.tile.width
        self.steps = steps = self.given.taps * self.given.steps
        parts = (I32, 2 * width * steps), (I32, width), (I64, 1), (I64, 2 * steps), (I64, 2 * steps)
        starts = itertools.accumulate(
            (element.bits // 8 * length for element, length in parts), initial=0
        )
        self.lists = _Prepared(
            *(b.view(self.scratch, at, *part) for at, part in zip(starts, parts, strict=False))
        )
        return self.prepare() if self.tile.role is Role.PREPARES else self.multiply()

    def pair_sums(self, left: Value, right: Value) -> Value:
        zero = self.b.constant(0, with_lanes(I16, 2 * self.tile.lanes))
        return self.dot(zero, left, right, DType.u8, DType.i8)

    def added(self, total: Value, unsigned: Value, signed: Value) -> Value:
        return add_pairs(self, total, self.pair_sums(unsigned, signed))

    def offset_in(self, steps: Value, position: Size) -> Size:
        offset = self.b.load(steps, position, SCALAR, settled=False)
        return self.b.name(self.b.resize(offset, INDEX), None)

    def listed_line(self, steps: Value, number: Size) -> list[Value]:
        start = self.offset_in(steps, 2 * number + 1)
        return self.right(self.panels(self.b.offset(self.first_panel, start)))

    def flipped_places(self, number: Size) -> list[tuple[Size, Size]]:
        width = self.tile.width
        starts = (2 * width * number + column + self.lanes.position for column in self.tile.columns)
        return [(start, start + width) for start in starts]

    def prepare(self) -> None:
        b, lists = self.b, self.lists
        ones = b.constant(EACH_BYTE, with_lanes(I32, self.tile.lanes))

        def sort(at: Cursor, counts: Sequence[Value]) -> Sequence[Value]:
            sums = (b.add(self.pair_sums(ones, each), SIGN_BIT) for each in self.right(at.panels))
            greatest = reduce(partial(b.apply, "arith.maxui"), sums)
            is_other = b.resize(
                b.any_lane(b.compare("ugt", greatest, 2 * SIGN_BIT)), I64, signed=False
            )
            for steps, count in zip((lists.safe, lists.others), counts, strict=True):
                end = 2 * b.name(b.resize(count, INDEX), None)
                b.store(steps, end, SCALAR, b.size(at.offset, I64))
                b.store(steps, end + 1, SCALAR, b.size(at.number * self.tile.panels.line, I64))
            return b.add(counts[0], b.sub(1, is_other)), b.add(counts[1], is_other)

        def flip(number: Size, surplus: Sequence[Value]) -> Sequence[Value]:
            found = []
            line = self.listed_line(lists.others, number)
            for w, places, total in zip(line, self.flipped_places(number), surplus, strict=True):
                signs = b.apply("arith.andi", b.apply("arith.shrui", w, 7), ones)
                negative = b.sub(b.apply("arith.shli", signs, 8), signs)
                magnitudes = b.add(b.apply("arith.xori", w, negative), signs)
                masks = b.apply("arith.xori", negative, SIGN_BIT * EACH_BYTE)
                for place, value in zip(places, (magnitudes, masks), strict=True):
                    b.store(lists.flipped, place, self.lanes, value)
                found.append(self.added(total, magnitudes, masks))
            return found

        safe_count, other_count = self.sum_up(sort, [b.constant(0, I64)] * 2)
        b.store(lists.safe_count, 0, SCALAR, safe_count)
        others = b.name(b.resize(other_count, INDEX), None)
        surplus = b.loop(others, flip, [self.zero()] * self.tile.vectors)
        for column, total in zip(self.tile.columns, surplus, strict=True):
            b.store(lists.surplus, column + self.lanes.position, self.lanes, total)

    def prefetches_at(self, step: int) -> bool:
        return self.tile.role is Role.WHOLE and super().prefetches_at(step)

    def multiply(self) -> None:
        b, lists, given = self.b, self.lists, self.given

        def safe_step(number: Size, totals: Sequence[Value]) -> Sequence[Value]:
            left = self.left(self.offset_in(lists.safe, 2 * number), self.form.run)
            pairs = itertools.product(left, self.listed_line(lists.safe, number))
            return [self.added(total, *pair) for total, pair in zip(totals, pairs, strict=True)]

        def other_step(number: Size, totals: Sequence[Value]) -> Sequence[Value]:
            offset = self.offset_in(lists.others, 2 * number)
            left = [b.load(b.view(row, offset, I32, 1), 0, SCALAR) for row in self.rows]
            right = [
                [b.load(lists.flipped, at, self.lanes) for at in places]
                for places in self.flipped_places(number)
            ]
            return [
                self.added(total, magnitudes, b.apply("arith.xori", word, masks))
                for total, (word, (magnitudes, masks)) in zip(
                    totals, itertools.product(left, right), strict=True
                )
            ]

        def run(count: Size, step: LoopStep, state: Sequence[Value]) -> Sequence[Value]:
            def turn(number: Size, state: Sequence[Value]) -> Sequence[Value]:
                self.prefetch(self.panels(ahead := b.opaque(state[0])))
                return [b.offset(ahead, given.prefetch_stride), *step(number, state[1:])]

            return b.loop(count, turn, state)

        surplus = [
            b.load(lists.surplus, at + self.lanes.position, self.lanes) for at in self.tile.columns
        ]
        totals = map(b.sub, self.earlier_sums(), itertools.cycle(surplus))
        state = [b.offset(self.first_panel, given.prefetch_start), *totals]
        safe_count = self.offset_in(lists.safe_count, 0)
        other_count = b.name(b.size(self.steps - safe_count), None)
        self.store(run(other_count, other_step, run(safe_count, safe_step, state))[1:])
