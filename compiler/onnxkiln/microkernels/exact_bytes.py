"""Exact products of u8 and i8 on CPUs that have no instruction for just that."""

from __future__ import annotations

from onnxkiln.ir import DType, Value
from onnxkiln.microkernels.emitter import Emitter
from onnxkiln.prims.byte_products import SIGN_BIT
from onnxkiln.symbolic import Size

EACH_BYTE, _EACH_SHORT = 0x01010101, 0x00010001


def add_pairs(emitter: Emitter, total: Value, shorts: Value) -> Value:
    """Adds neighbouring sums of 16 bits to those of 32."""
    ones = emitter.b.constant(_EACH_SHORT, total.type)
    return emitter.b.dot(total, shorts, ones, DType.i16, DType.i16)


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
        return self.b.dot(total, left, right, DType.i8, DType.i8)
