"""The loops that all micro-kernels share, and the plain multiply-add that fills them by default.

sums[r, :] (+)= a[rows[r] + start of t + k] * panels[:, t, k, :], for all taps t and depths k.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import ClassVar, NamedTuple

from onnxkiln.diagnostics import Location
from onnxkiln.ir import DType, Function, Value
from onnxkiln.ir.types import MemRefType
from onnxkiln.loops.builder import constant_value
from onnxkiln.loops.ops import I64, INDEX, storage_type, with_lanes
from onnxkiln.loops.sizes import SCALAR, SizeBuilder
from onnxkiln.microkernels.decoding import Decoder, ParameterPlace
from onnxkiln.microkernels.forms import Form
from onnxkiln.microkernels.row_packing import RowPacker
from onnxkiln.microkernels.tiles import Role, Tile, TileArguments
from onnxkiln.symbolic import Size, equal


class Cursor(NamedTuple):
    """Where a step is."""

    number: Size  # in its pass
    offset: Size  # in a row
    panels: Sequence[Value]  # each from that step on


Range = tuple[Size, Size]
Step = Callable[[Cursor, Sequence[Value]], Sequence[Value]]


def add_product(b: SizeBuilder, form: Form, left: Value, right: Value, total: Value) -> Value:
    """A dot product, where the form packs a run of neighbours into each word."""
    if form.run == 1:
        return b.multiply_add(left, right, total)
    assert form.right is not None
    return b.dot(total, left, right, form.left, form.right)


class Emitter:
    """Builds the function of one tile, with `unroll` steps in each turn of its loop.

    A subclass overrides `multiply_add`, `step`, `one_turn`, all of `compute`, or `all_groups`.
    """

    # Whether its loops are left to LLVM's strength reduction. `sum_up` keeps its own counters.
    is_hot: ClassVar[bool] = False
    needs_bounds: ClassVar[bool] = False  # whether `Role.PREPARES` takes lower/row_bounds.py's
    panel_copies: ClassVar[int] = 1  # in cache, where what is prepared is as large as the panels
    packer: ClassVar[type[RowPacker] | None] = None  # of the left side, if its form rounds that

    @staticmethod
    def prepared(tile: Tile, steps: Size) -> tuple[DType, Size] | None:
        """The type of what `Role.PREPARES` writes for one group of columns, and how many."""
        return None

    def __init__(self, tile: Tile, unroll: int) -> None:
        self.tile, self.unroll, self.form = tile, unroll, tile.panels.form
        self.b = b = SizeBuilder(Location(), has_fma=tile.cpu.has_fma)
        self.a = self.buffer(self.packer.codes if self.packer else self.form.left)
        self.row_table = b.argument(MemRefType(I64))
        self.all_panels = self.buffer(tile.panels.element)
        self.all_sums = self.buffer(self.form.sums)
        self.given = given = TileArguments(*self.sizes(len(TileArguments._fields)))
        self.lanes = b.lanes(tile.lanes)
        if encoding := tile.panels.encoding:
            buffers = encoding.named(list(map(self.buffer, encoding.parameters)))
            place = ParameterPlace(*self.sizes(len(ParameterPlace._fields)))
            width = tile.panels.width
            self.decoder = Decoder(b, tile.cpu, encoding, width, self.lanes, buffers, place)
        steps = given.taps * given.steps
        self.prepares = None if tile.role is Role.WHOLE else self.prepared(tile, steps)
        if self.prepares:
            self.all_scratch = self.buffer(self.prepares[0])
        self.row_starts = list(map(self.row_start, range(tile.rows)))
        self.rows = [b.offset(self.a, start) for start in self.row_starts]
        self.places = [
            row * given.sum_stride + column + self.lanes.position
            for row in range(tile.rows)
            for column in tile.columns
        ]

    def build(self, name: str) -> Function:
        b, tile = self.b, self.tile
        self.all_groups()
        b.effect("func.return")
        is_hot = self.is_hot or tile.role is Role.PREPARES
        return Function(name, b.region, {"kiln.hot": True} if is_hot else {})

    # What subclasses change

    def all_groups(self) -> None:
        self.b.each(self.given.groups if self.tile.repeats else 1, self.one_group)

    def compute(self) -> None:
        """One group of columns."""
        self.store(self.sum_up(self.step, self.earlier_sums()))

    def one_turn(
        self, step: Step, cursors: Iterable[Cursor], totals: Sequence[Value]
    ) -> Sequence[Value]:
        for at in cursors:
            totals = step(at, totals)
        return totals

    def step(self, at: Cursor, totals: Sequence[Value]) -> Sequence[Value]:
        right = self.right(at.panels)
        return self.products(self.left(at.offset, self.tile.panels.step), right, totals)

    def multiply_add(self, left: Value, right: Value, total: Value) -> Value:
        return add_product(self.b, self.form, left, right, total)

    # Arguments

    def buffer(self, dtype: DType) -> Value:
        return self.b.argument(MemRefType(storage_type(dtype)))

    def sizes(self, count: int) -> list[Size]:
        return [self.b.name(self.b.argument(INDEX), None) for _ in range(count)]

    def row_start(self, row: Size) -> Size:
        b = self.b
        offset = b.resize(b.load(self.row_table, row, SCALAR), INDEX)
        return b.name(b.add(offset, b.size(self.given.left_start)), None)

    def one_group(self, group: Size) -> None:
        b, tile, given = self.b, self.tile, self.given
        self.first_panel = b.offset(self.all_panels, group * tile.panel_count * given.panel_stride)
        self.left_start = group * given.group_stride
        self.sums = b.offset(self.all_sums, group * tile.width)
        if self.prepares:
            self.scratch = b.offset(self.all_scratch, group * self.prepares[1])
        self.compute()

    # The parts of a step

    def left(self, offset: Size, count: int = 1) -> list[Value]:
        run = self.b.lanes(count)
        return [self.b.load(row, offset + run.position, run) for row in self.rows]

    def panels(self, first: Value, steps: Size = 0, groups: int = 1) -> list[Value]:
        """The tile's panels side by side, each so many steps on."""
        b, tile, stride = self.b, self.tile, self.given.panel_stride
        starts = (b.offset(first, n * stride) for n in range(groups * tile.panel_count))
        return [b.offset(each, steps * tile.panels.line) for each in starts]

    def right(self, panels: Sequence[Value], start: Size = 0) -> list[Value]:
        """Each vector of one line of the panels."""
        b, lanes = self.b, self.lanes
        places = (divmod(column, self.tile.panels.width) for column in self.tile.columns)
        return [b.load(panels[n], start + at + lanes.position, lanes) for n, at in places]

    def prefetch(self, panels: Sequence[Value], offset: Size = 0) -> None:
        for panel in panels:
            self.b.effect("kiln.prefetch", [panel, self.b.size(offset)])

    def products(
        self, left: Sequence[Value], right: Sequence[Value], totals: Sequence[Value]
    ) -> list[Value]:
        pairs = ((row, vector) for row in left for vector in right)
        return [self.multiply_add(*pair, total) for pair, total in zip(pairs, totals, strict=True)]

    def add_in_twos(self, totals: Sequence[Value], terms: Iterable[Value]) -> list[Value]:
        """Two products, and then their two additions: in that order, x86 fills its ports better.

        Each sum also keeps its register, or LLVM would run out of them.
        """
        b, remaining, sums = self.b, zip(totals, terms, strict=True), []
        for _, first in itertools.product(range(self.tile.rows), range(0, self.tile.vectors, 2)):
            pair = list(itertools.islice(remaining, min(self.tile.vectors - first, 2)))
            for position, (total, term) in enumerate(pair):
                if position < len(pair) - 1 and constant_value(total) is None:
                    total = b.opaque(total, pair[-1][1])
                sums.append(b.opaque(b.add(total, term), term))
        return sums

    # Sums that stay in registers for a whole pass

    def zero(self) -> Value:
        return self.b.constant(0, with_lanes(storage_type(self.form.sums), self.tile.lanes))

    def earlier_sums(self) -> Sequence[Value]:
        return self.sums_at(self.sums, self.places)

    def sums_at(self, sums: Value, places: Sequence[Size]) -> Sequence[Value]:
        """Those of the earlier passes."""
        b, zero = self.b, self.zero()
        return b.if_else(
            b.condition(equal(self.given.resumes, 0)),
            lambda: [zero] * len(places),
            lambda: [b.load(sums, at, self.lanes, settled=False) for at in places],
        )

    def store(self, totals: Sequence[Value]) -> None:
        for place, total in zip(self.places, totals, strict=True):
            self.b.store(self.sums, place, self.lanes, total)

    def sum_up(self, step: Step, initial: Sequence[Value], fields: int = 1) -> Sequence[Value]:
        """With several `fields`, each of a step's is a step of its own."""
        b, tile, given = self.b, self.tile, self.given
        steps, depth = given.steps * fields, tile.panels.step // fields

        def turns(
            t: Size, start: Size, count: int, within: Range, state: Sequence[Value]
        ) -> Sequence[Value]:
            def turn(counter: Value, state: Sequence[Value]) -> Sequence[Value]:
                # Left to itself, LLVM makes a counter for each panel, and runs out of registers.
                line, ahead = map(b.opaque, state[:2])
                offset, totals = b.name(counter, None), state[2:]
                number = t * steps + b.in_range(offset - start, steps * depth) // depth

                def cursor(k: int) -> Cursor:
                    if self.prefetches_at(k):
                        self.prefetch(self.panels(b.offset(ahead, k * given.prefetch_stride)))
                    return Cursor(number + k, offset + k * depth, self.panels(line, k))

                totals = self.one_turn(step, map(cursor, range(count)), totals)
                line = b.offset(line, count * tile.panels.line)
                return [line, b.offset(ahead, count * given.prefetch_stride), *totals]

            first, stop = (b.size(start + each * depth) for each in within)
            return b.for_range(first, stop, state, turn, step=count * depth)

        def tap(t: Size, state: Sequence[Value]) -> Sequence[Value]:
            start, line_end = (b.name(each, None) for each in state[:2])
            whole = steps // self.unroll * self.unroll
            state = turns(t, start, self.unroll, (0, whole), state[2:])
            state = state if self.unroll == 1 else turns(t, start, 1, (whole, steps), state)
            wraps = b.condition(equal(t + 1, line_end))
            onward = start + given.tap_stride
            pairs = (onward + given.line_gap, onward), (line_end + given.line_taps, line_end)
            return [*(b.select(wraps, *map(b.size, pair)) for pair in pairs), *state]

        cursor = [b.size(self.left_start), b.size(given.line_taps)]
        cursor += [self.first_panel, b.offset(self.first_panel, given.prefetch_start)]
        return b.loop(given.taps, tap, [*cursor, *initial])[len(cursor) :]

    def prefetches_at(self, step: int) -> bool:
        """Tall tiles share that work. For one row and few panels, the CPU does it better."""
        return step % 2 == 0 if self.tile.rows > 1 else self.tile.panel_count > 2
