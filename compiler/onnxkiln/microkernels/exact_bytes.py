"""Exact products of u8 and i8 on CPUs that have no instruction for just that."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence

from onnxkiln.ir import DType, Value
from onnxkiln.loops.ops import I8, I32, with_lanes
from onnxkiln.microkernels.emitter import Cursor, Emitter, Step
from onnxkiln.microkernels.tiles import Role, Tile
from onnxkiln.prims.byte_products import SIGN_BIT
from onnxkiln.symbolic import Size

EACH_BYTE, _EACH_SHORT = 0x01010101, 0x00010001


def add_pairs(emitter: Emitter, total: Value, shorts: Value) -> Value:
    """Adds neighbouring sums of 16 bits to those of 32."""
    ones = emitter.b.constant(_EACH_SHORT, total.type)
    return emitter.b.dot(total, shorts, ones, DType.i16, DType.i16)


class SignedDotEmitter(Emitter):
    """Each left byte is taken less 128, and one more row, all of -128, sums what that omits.

    Where many rows share the panels, that row is what is prepared.
    """

    @staticmethod
    def prepared(tile: Tile, steps: Size) -> tuple[DType, Size]:
        return DType.i32, tile.width

    def __init__(self, tile: Tile, unroll: int) -> None:
        super().__init__(tile, tile.cpu.lanes if unroll > 1 else 1)

    def compute(self) -> None:
        b, tile, zeros = self.b, self.tile, [self.zero()] * self.tile.vectors
        places = [column + self.lanes.position for column in tile.columns]
        if tile.role is Role.PREPARES:
            for place, total in zip(places, self.sum_up(self.step, zeros), strict=True):
                b.store(self.scratch, place, self.lanes, total)
            return
        if tile.role is Role.WHOLE:
            totals = self.sum_up(self.step, [*self.earlier_sums(), *zeros])
            sums, omitted = totals[: -tile.vectors], totals[-tile.vectors :]
        else:
            sums = self.sum_up(self.step, self.earlier_sums())
            omitted = [b.load(self.scratch, place, self.lanes) for place in places]
        self.store(list(map(b.sub, sums, itertools.cycle(omitted))))

    def one_turn(
        self, step: Step, cursors: Iterable[Cursor], totals: Sequence[Value]
    ) -> Sequence[Value]:
        """One vector of a row holds all its steps, so one instruction flips their signs."""
        b, steps = self.b, list(cursors)
        if len(steps) == 1:
            return step(steps[0], totals)
        rows = self.left(steps[0].offset, len(steps) * self.form.run)
        rows = [b.opaque(b.reinterpret(each, I32)) for each in rows]
        for lane, at in enumerate(steps):
            left = [b.shuffle(row, row, [lane] * self.tile.lanes) for row in rows]
            totals = self.products(left, self.right(at.panels), totals)
        return totals

    def left(self, offset: Size, count: int = 1) -> list[Value]:
        b, role = self.b, self.tile.role
        rows = [] if role is Role.PREPARES else super().left(offset, count)
        added = [] if role is Role.READS_PREPARED else [b.constant(SIGN_BIT, with_lanes(I8, count))]
        return [*(b.apply("arith.xori", each, SIGN_BIT) for each in rows), *added]

    def multiply_add(self, left: Value, right: Value, total: Value) -> Value:
        return self.b.dot(total, right, left, DType.i8, DType.i8)  # the second may be a lane
