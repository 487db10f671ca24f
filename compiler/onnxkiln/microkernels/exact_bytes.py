"""Exact products of u8 and i8 on CPUs that have no instruction for just that."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial, reduce

from onnxkiln.ir import DType, Value
from onnxkiln.loops.ops import I16, I32, with_lanes
from onnxkiln.loops.sizes import SCALAR
from onnxkiln.microkernels.emitter import Cursor, DotEmitter, Emitter
from onnxkiln.microkernels.tiles import Role, Tile
from onnxkiln.prims.byte_products import SIGN_BIT
from onnxkiln.symbolic import Size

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


class SaturationCheckEmitter(DotEmitter):
    """x86's quickest product of bytes sums pairs in 16 bits, which saturates where the two weights'
    sum passes 128. One pass finds the steps that have such a pair, and those widen their bytes."""

    @staticmethod
    def prepared(tile: Tile) -> tuple[DType, int]:
        return DType.i16, 1

    def compute(self) -> None:
        if self.tile.role is Role.PREPARES:
            self.b.each(self.given.taps * self.given.steps, self.note_greatest_pair)
        else:
            step = self.step if self.tile.role is Role.WHOLE else self.checked_step
            self.store(self.sum_up(step, self.earlier_sums()))

    def pair_sums(self, left: Value, right: Value) -> Value:
        zero = self.b.constant(0, with_lanes(I16, 2 * self.tile.lanes))
        return self.dot(zero, left, right, DType.u8, DType.i8)

    def note_greatest_pair(self, number: Size) -> None:
        b, greater = self.b, partial(self.b.apply, "arith.maxsi")
        ones = b.constant(EACH_BYTE, with_lanes(I32, self.tile.lanes))
        right = self.right(self.panels(self.first_panel, number))
        sums = [self.pair_sums(ones, each) for each in right]
        greatest = reduce(greater, (greater(each, b.sub(0, each)) for each in sums))
        b.store(self.scratch, number, SCALAR, b.fold_lanes(greatest, greater))

    def checked_step(self, at: Cursor, totals: Sequence[Value]) -> Sequence[Value]:
        def by_pairs() -> list[Value]:
            right, left = self.right(at.panels), self.left(at.offset, self.form.run)
            pairs = (self.pair_sums(row, vector) for row in left for vector in right)
            return list(map(partial(add_pairs, self), totals, pairs))

        is_safe = self.b.compare("sle", self.b.load(self.scratch, at.number, SCALAR), SIGN_BIT)
        return self.b.if_else(is_safe, by_pairs, lambda: self.step(at, totals))
