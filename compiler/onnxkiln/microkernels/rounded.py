"""Products of floats that were rounded to integers. Each pass is summed exactly, then scaled."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import ClassVar

from onnxkiln.ir import DType, Value
from onnxkiln.loops.ops import F32, I16, I32, with_lanes
from onnxkiln.loops.sizes import SCALAR
from onnxkiln.microkernels.emitter import Cursor, Emitter, Step
from onnxkiln.microkernels.exact_bytes import add_pairs
from onnxkiln.microkernels.forms import SHORT_SUM_STEPS
from onnxkiln.microkernels.row_packing import (
    ROW_PARAMETERS,
    BytePacker,
    RowPacker,
    ShortPacker,
    SignedBytePacker,
)
from onnxkiln.microkernels.tiles import Tile
from onnxkiln.symbolic import Size, equal


class ShortEmitter(Emitter):
    packer: ClassVar[type[RowPacker]] = ShortPacker

    def __init__(self, tile: Tile, unroll: int) -> None:
        super().__init__(tile, unroll)
        self.row_parameters, self.first_place = self.buffer(DType.f32), self.decoder.place

    def one_group(self, group: Size) -> None:
        first = self.first_place
        start = first.start + group * self.tile.panel_count * first.panel_stride
        self.decoder = replace(self.decoder, place=first._replace(start=start))
        super().one_group(group)

    def compute(self) -> None:
        b, zero = self.b, self.b.constant(0, with_lanes(I32, self.tile.lanes))
        totals = self.sum_up(self.step, [zero] * len(self.places))
        is_first = b.condition(equal(self.given.resumes, 0))
        b.if_else(is_first, lambda: self.finish(totals, False), lambda: self.finish(totals, True))

    def step(self, at: Cursor, totals: Sequence[Value]) -> Sequence[Value]:
        # LLVM would add a turn's steps up as a tree, which takes more registers.
        return list(map(self.b.opaque, super().step(at, totals)))

    def products(
        self, left: Sequence[Value], right: Sequence[Value], totals: Sequence[Value]
    ) -> list[Value]:
        if self.tile.cpu.arch != "x86_64" or self.tile.cpu.byte_dot:
            return super().products(left, right, totals)
        zero = self.b.constant(0, totals[0].type)
        return self.add_in_twos(
            totals, (self.multiply_add(a, b, zero) for a in left for b in right)
        )

    def multiply_add(self, left: Value, right: Value, total: Value) -> Value:
        assert self.form.right is not None
        return self.b.dot(total, left, right, self.packer.codes, self.form.right)

    def row_parameter(self, row: int, position: int) -> Value:
        place = row * ROW_PARAMETERS + position
        return self.b.load(self.row_parameters, place, SCALAR, settled=False)

    def unscaled(self, total: Value, row: int, column: int) -> Value:
        return self.b.convert("arith.sitofp", total, F32)

    def finish(self, totals: Sequence[Value], resumes: bool) -> None:
        b, remaining = self.b, zip(self.places, totals, strict=True)
        for row in range(self.tile.rows):
            row_scale = self.row_parameter(row, 0)
            for column, (place, total) in zip(self.tile.columns, remaining, strict=False):
                # The lesser scale goes first, so that nothing overflows unless the result does.
                scales = b.unify(row_scale, self.decoder.scales(0, column))
                lesser = b.select(b.compare("olt", *scales), *scales)
                greater = b.select(b.compare("ogt", *scales[::-1]), *scales[::-1])
                term = b.mul(self.unscaled(total, row, column), lesser)
                if resumes:
                    earlier = b.load(self.sums, place, self.lanes, settled=False)
                    result = b.multiply_add(term, greater, earlier)
                else:
                    result = b.mul(term, greater)
                b.store(self.sums, place, self.lanes, result)


class ByteEmitter(ShortEmitter):
    """The left side has zero points, so the second parameter of a column is its codes' sum."""

    packer = BytePacker

    def unscaled(self, total: Value, row: int, column: int) -> Value:
        zero = self.b.apply("arith.negf", self.row_parameter(row, 1))
        sums = self.decoder.zeros(0, column)
        return self.b.multiply_add(zero, sums, super().unscaled(total, row, column))


class SignedByteEmitter(ByteEmitter):
    packer = SignedBytePacker


class ShortSumEmitter(ByteEmitter):
    """The codes of the panels are so small that a turn's products add up within 16 bits."""

    def __init__(self, tile: Tile, unroll: int) -> None:
        super().__init__(tile, SHORT_SUM_STEPS)

    def one_turn(
        self, step: Step, cursors: Iterable[Cursor], totals: Sequence[Value]
    ) -> Sequence[Value]:
        zero = self.b.constant(0, with_lanes(I16, 2 * self.tile.lanes))
        shorts = super().one_turn(step, cursors, [zero] * len(totals))
        return [add_pairs(self, *pair) for pair in zip(totals, shorts, strict=True)]
