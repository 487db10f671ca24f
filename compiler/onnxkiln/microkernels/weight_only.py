"""Floats by low-precision weights, decoded in registers for a row or two, and else into scratch."""

from __future__ import annotations

from collections.abc import Sequence

from onnxkiln.ir import DType, Value
from onnxkiln.microkernels.emitter import Cursor, Emitter
from onnxkiln.microkernels.tiles import Role, Tile
from onnxkiln.symbolic import Size


class DecodingEmitter(Emitter):
    panel_copies = 2

    def __init__(self, tile: Tile, unroll: int) -> None:
        # Decoding in registers leaves none for further steps.
        super().__init__(tile, 1 if tile.role is Role.WHOLE else unroll)
        self.fields = tile.panels.step

    @staticmethod
    def prepared(tile: Tile, steps: Size) -> tuple[DType, Size]:
        return DType.f32, steps * tile.panels.step * tile.width

    def compute(self) -> None:
        if self.tile.role is Role.PREPARES:
            self.b.each(self.given.taps * self.given.steps, self.decode)
        elif self.tile.role is Role.READS_PREPARED:
            self.store(self.sum_up(self.decoded_step, self.earlier_sums(), self.fields))
        else:
            super().compute()

    def weights(self, number: Size, panels: Sequence[Value], field: int) -> list[Value]:
        vectors = zip(self.right(panels), self.tile.columns, strict=True)
        return [self.decoder.weights(*each, number * self.fields, field) for each in vectors]

    def step(self, at: Cursor, totals: Sequence[Value]) -> Sequence[Value]:
        for field in range(self.fields):
            weights = self.weights(at.number, at.panels, field)
            totals = self.products(self.left(at.offset + field), weights, totals)
        return totals

    def decode(self, number: Size) -> None:
        for field in range(self.fields):
            places = self.decoded_places(number * self.fields + field)
            weights = self.weights(number, self.panels(self.first_panel, number), field)
            for place, vector in zip(places, weights, strict=True):
                self.b.store(self.scratch, place, self.lanes, vector)

    def decoded_step(self, at: Cursor, totals: Sequence[Value]) -> Sequence[Value]:
        places = self.decoded_places(at.number)
        right = [self.b.load(self.scratch, place, self.lanes) for place in places]
        return self.products(self.left(at.offset), right, totals)

    def decoded_places(self, depth: Size) -> list[Size]:
        start = depth * self.tile.width + self.lanes.position
        return [start + column for column in self.tile.columns]
