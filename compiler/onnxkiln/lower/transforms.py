"""The loops of `kiln.transform`: a small constant matrix applied to tiles, in registers."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from functools import partial, reduce

from onnxkiln.ir import Value, element_count
from onnxkiln.loops.ops import F32, with_lanes
from onnxkiln.loops.sizes import Lanes
from onnxkiln.lower.kernel import Kernel, Reader
from onnxkiln.lower.nests import outer_loops, vector_loop, vector_nest
from onnxkiln.prims import kiln
from onnxkiln.prims.index_maps import Index, delinearize, linearize, shape_of
from onnxkiln.schedules.attributes import TransformSchedule
from onnxkiln.symbolic import Size, less

# A tile's rounding error is about 1e-6 of the sum of its pixels. A pixel that is this many times
# smaller than that sum is computed directly, and so is one beside an infinity or a NaN.
_MOST_CONTRAST = 512


class Transform:
    def __init__(self, kernel: Kernel) -> None:
        (self.op,) = kernel.ops_named(kiln.TRANSFORM)
        self.kernel, self.b = kernel, kernel.b
        self.width = kernel.schedule(TransformSchedule).epilogue_lanes
        self.matrix, self.image = self.op.attrs["matrix"], self.op.attrs["image"]
        *outer, self.channels = shape_of(self.op.operands[0])
        self.rank = len(outer) // 3
        self.grid, self.tile_shape = outer[: -self.rank], (len(self.matrix),) * self.rank
        if self.image:
            pixels = element_count(self.tile_shape)
            self.tile = kernel.task.allocate(F32, pixels * self.channels)
            self.magnitudes = kernel.task.allocate(F32, pixels * kernel.task.cpu.lanes)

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
                    self.kernel.write_epilogue(
                        self.op.result, (*place, *position, channel), lanes, value
                    )

        task = self.kernel.task
        vector_nest(task, [], self.channels, task.cpu.lanes, transform, shared=False)
        if self.image:
            self.recompute_swamped(place)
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

    def pixel(self, place: Index, position: Index) -> tuple[Index, Size]:
        """Where a position of a tile lies in the image, and whether the image has it."""
        axes = zip(place[1::2], position, self.grid[2::2], place[2::2], strict=True)
        step = len(self.matrix)
        pixel = tuple((block * step + i) * phases + phase for block, i, phases, phase in axes)
        return pixel, element_count(map(less, pixel, self.image))

    def recompute_swamped(self, place: Index) -> None:
        """Computes again those pixels of the finished tile that its rounding error would swamp."""
        b, task, whole = self.b, self.kernel.task, self.b.lanes(self.kernel.task.cpu.lanes)
        positions = list(itertools.product(*map(range, self.tile_shape)))

        def add(channel: Size, lanes: Lanes, sums: Sequence[Value]) -> Sequence[Value]:
            offsets = (self.tile_offset(position, channel) for position in positions)
            values = (b.load(self.tile, offset, lanes, settled=False) for offset in offsets)
            return [b.add(s, b.apply("math.absf", v)) for s, v in zip(sums, values, strict=True)]

        # Each lane sums the magnitudes of its own share of the channels.
        zero = b.constant(0, with_lanes(F32, whole.count))
        magnitudes = vector_loop(b, self.channels, whole.count, add, [zero] * len(positions))
        for position, magnitude in zip(positions, magnitudes, strict=True):
            offset = linearize(position, self.tile_shape) * whole.count + whole.position
            b.store(self.magnitudes, offset, whole, magnitude)
        floor = b.mul(reduce(b.add, magnitudes), 1 / _MOST_CONTRAST)

        def is_swamped(magnitude: Value) -> Value:
            is_clear = b.any_lane(b.compare("ogt", magnitude, floor))
            is_faint = b.select(is_clear, False, b.any_lane(b.compare("une", floor, 0)))
            return b.apply("arith.ori", is_faint, b.any_lane(b.compare("uge", floor, math.inf)))

        def check(position: Index) -> None:
            offset = linearize(position, self.tile_shape) * whole.count + whole.position
            swamped = is_swamped(b.load(self.magnitudes, offset, whole, settled=False))
            b.if_else(swamped, partial(self.compute_directly, place, position))

        # One test clears nearly every tile: the least magnitude of each lane.
        least = reduce(lambda x, y: b.select(b.compare("olt", x, y), x, y), magnitudes)
        suspect = is_swamped(least)
        b.if_else(suspect, lambda: outer_loops(task, self.tile_shape, check, shared=False))

    def compute_directly(self, place: Index, position: Index) -> None:
        b, (_, patches, filter) = self.b, self.op.operands
        pixel, inside = self.pixel(place, position)

        def one_vector(_: Index, channel: Size, lanes: Lanes) -> None:
            corner = (place[0], *map(b.in_range, pixel, self.image))
            inputs = shape_of(filter)[-2]
            first_input = channel // (self.channels * inputs // shape_of(patches)[-1]) * inputs

            def add(depth: Index, total: Sequence[Value]) -> Sequence[Value]:
                if rest := shape_of(filter)[len(depth) : -1]:
                    return b.loop(rest[0], lambda i, sums: add((*depth, i), sums), total)
                reader = Reader(self.kernel, lanes)
                factors = (
                    reader.read(patches, (*corner, *depth[:-1], first_input + depth[-1])),
                    reader.read(filter, (*depth, channel)),
                )
                return [b.multiply_add(*factors, total[0])]

            (total,) = add((), [b.constant(0, with_lanes(F32, lanes.count))])
            b.store(self.tile, self.tile_offset(position, channel), lanes, total)

        task = self.kernel.task
        b.when(
            inside,
            lambda: vector_nest(task, [], self.channels, self.width, one_vector, shared=False),
        )

    def one_pixel(self, place: Index, position: Index) -> None:
        """Takes a pixel of the finished tile, if the image has it, through the epilogue."""
        b, task = self.b, self.kernel.task
        pixel, inside = self.pixel(place, position)

        def finish(_: Index, channel: Size, lanes: Lanes) -> None:
            value = b.load(self.tile, self.tile_offset(position, channel), lanes, settled=False)
            index = (place[0], *map(b.in_range, pixel, self.image), channel)
            self.kernel.write_epilogue(self.op.result, index, lanes, value)

        b.when(
            inside, lambda: vector_nest(task, [], self.channels, self.width, finish, shared=False)
        )
