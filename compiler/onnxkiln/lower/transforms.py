"""The schedule of `kiln.transform`: a small constant matrix applied to tiles, in registers."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from functools import partial

from onnxkiln.ir import Value, element_count
from onnxkiln.loops.ops import F32
from onnxkiln.loops.sizes import Lanes
from onnxkiln.lower.kernel import Kernel, Reader
from onnxkiln.lower.nests import outer_loops, vector_nest
from onnxkiln.prims import kiln
from onnxkiln.prims.index_maps import Index, delinearize, linearize, shape_of
from onnxkiln.symbolic import Size, less


class Transform:
    def __init__(self, kernel: Kernel) -> None:
        (self.op,) = kernel.ops_named(kiln.TRANSFORM)
        self.kernel, self.b = kernel, kernel.b
        self.matrix, self.image = self.op.attrs["matrix"], self.op.attrs["image"]
        *outer, self.channels = shape_of(self.op.operands[0])
        self.rank = len(outer) // 3
        self.grid, self.tile_shape = outer[: -self.rank], (len(self.matrix),) * self.rank
        if self.image:
            self.tile = kernel.task.allocate(F32, element_count(self.tile_shape) * self.channels)

    def run(self) -> None:
        outer_loops(self.kernel.task, self.grid, self.one_tile, shared=True)

    def rows(self, first: Size, count: Size) -> None:
        def one(row: Size) -> None:
            number = self.b.in_range(first + row, element_count(self.grid))
            self.one_tile(delinearize(number, self.grid))

        self.b.each(count, one)

    def one_tile(self, place: Index) -> None:
        def transform(_: Index, channel: Size, lanes: Lanes) -> None:
            for position, value in self.multiply(place, channel, lanes).items():
                if self.image:
                    self.b.store(self.tile, self.tile_offset(position, channel), lanes, value)
                else:
                    self.kernel.write_tail(
                        self.op.result, (*place, *position, channel), lanes, value
                    )

        task = self.kernel.task
        vector_nest(task, [], self.channels, task.target.lanes, transform, shared=False)
        if self.image:
            outer_loops(task, self.tile_shape, partial(self.one_pixel, place), shared=False)

    def multiply(self, place: Index, channel: Size, lanes: Lanes) -> dict[tuple[int, ...], Value]:
        reader, source = Reader(self.kernel, lanes), self.op.operands[0]
        extents = [len(self.matrix[0])] * self.rank
        values = {
            position: reader.read(source, (*place, *position, channel))
            for position in itertools.product(*map(range, extents))
        }
        for _ in range(self.rank):  # each round consumes the first axis and appends the new one
            extents = [*extents[1:], len(self.matrix)]
            values = {
                (*others, row): self.combine(self.matrix[row], values, others)
                for *others, row in itertools.product(*map(range, extents))
            }
        return values

    def combine(
        self, factors: Sequence[float], values: dict[tuple[int, ...], Value], others: list[int]
    ) -> Value:
        b = self.b
        terms = [(factor, values[i, *others]) for i, factor in enumerate(factors) if factor]
        (factor, total), *rest = sorted(terms, key=lambda term: term[0] != 1) or [
            (0, values[0, *others])
        ]
        total = total if factor == 1 else b.mul(total, factor)
        for factor, value in rest:
            if abs(factor) == 1:
                total = b.add(total, value) if factor == 1 else b.sub(total, value)
            else:
                total = b.multiply_add(value, factor, total)
        return total

    def tile_offset(self, position: Index, channel: Size) -> Size:
        return linearize((*position, channel), (*self.tile_shape, self.channels))

    def one_pixel(self, place: Index, position: Index) -> None:
        """Takes a pixel of the finished tile, if the image has it, through the elementwise tail."""
        b, task = self.b, self.kernel.task
        axes = zip(place[1::2], position, self.grid[2::2], place[2::2], strict=True)
        pixel = [
            (block * len(self.matrix) + i) * phases + phase for block, i, phases, phase in axes
        ]
        inside = element_count(map(less, pixel, self.image))

        def finish(_: Index, channel: Size, lanes: Lanes) -> None:
            value = b.load(self.tile, self.tile_offset(position, channel), lanes, settled=False)
            index = (place[0], *map(b.in_range, pixel, self.image), channel)
            self.kernel.write_tail(self.op.result, index, lanes, value)

        width = self.kernel.tail_width(self.op.result, 4 * task.target.lanes)
        b.when(inside, lambda: vector_nest(task, [], self.channels, width, finish, shared=False))
