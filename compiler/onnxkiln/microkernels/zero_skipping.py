"""Floats by finite weights, where the zeros that a Relu leaves in each row are skipped.

One row then goes by a whole span of columns, whose panels stay in the first cache for a short pass.
The other terms come in the same order as in a plain tile, which a call with few zeros still takes.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce

from onnxkiln.ir import Value
from onnxkiln.loops.ops import I64, INDEX
from onnxkiln.loops.sizes import SCALAR
from onnxkiln.microkernels.emitter import Emitter
from onnxkiln.symbolic import Size, ceil_div, size_max, size_min

LEAST_STEPS, MOST_STEPS = 32, 64  # in a pass, as one word says which of them count
_SAMPLED_ROWS = 3  # and with no more, a plain tile would wait for its adders anyway
_LEAST_PREFETCHED = 4  # lines of each panel at a time
_BREAK_EVEN_PERCENT = 78  # of the elements that are not zero


class SkippingEmitter(Emitter):
    def all_groups(self) -> None:
        b, tile, given = self.b, self.tile, self.given
        if not tile.span:  # the narrow one
            return super().all_groups()
        sampled = [self.nonzero_steps(row) for row in self.rows[:_SAMPLED_ROWS]]
        pays = b.compare("eq", b.size(given.groups), tile.span)
        if tile.rows > _SAMPLED_ROWS:
            count = reduce(b.add, (b.apply("math.ctpop", word) for word in sampled))
            limit = b.size(given.steps * _SAMPLED_ROWS * _BREAK_EVEN_PERCENT, I64)
            pays = b.apply("arith.andi", pays, b.compare("ult", b.mul(count, 100), limit))

        def next_row(number: Size, words: Sequence[Value]) -> Sequence[Value]:
            self.prefetch_share(number)
            self.one_row(number, words[0])
            return [*words[1:], words[-1]]

        def skipping() -> None:
            b.loop(tile.rows, next_row, list(map(self.nonzero_steps, self.rows)))

        b.if_else(pays, skipping, super().all_groups)

    def nonzero_steps(self, row: Value) -> Value:
        """A bit for each, from two halves that may overlap."""
        b, lanes = self.b, self.b.lanes(LEAST_STEPS)
        later = b.name(b.size(self.given.steps - LEAST_STEPS), None)
        counting = (
            b.compare("une", b.load(row, at + lanes.position, lanes), 0) for at in (0, later)
        )
        low, high = (b.pure("kiln.mask_bits", [each], I64) for each in counting)
        return b.apply("arith.ori", low, b.apply("arith.shli", high, b.size(later, I64)))

    def prefetch_share(self, row: Size) -> None:
        """Of the next pass. More at once would wait for memory, with nothing to do meanwhile."""
        b, given, line = self.b, self.given, self.tile.panels.line
        total = b.name(b.size(given.steps * given.prefetch_stride // line + 1), None)
        share = b.name(b.size(size_max(ceil_div(total, self.tile.rows), _LEAST_PREFETCHED)), None)
        panels = self.panels(b.offset(self.all_panels, given.prefetch_start), groups=self.tile.span)
        within = row * share, size_min(row * share + share, total)
        b.each(total, lambda number: self.prefetch(panels, number * line), within)

    def one_row(self, number: Size, nonzero_steps: Value) -> None:
        b, tile, lanes = self.b, self.tile, self.lanes
        row = b.offset(self.a, self.row_start(number))
        sums = b.offset(self.all_sums, number * self.given.sum_stride)
        places = [
            column + lanes.position for column in range(0, tile.span * tile.width, lanes.count)
        ]
        panels = [b.opaque(panel) for panel in self.panels(self.all_panels, groups=tile.span)]

        def next_step(state: Sequence[Value]) -> Sequence[Value]:
            _, word, *totals = state
            step = b.name(b.resize(b.apply("math.cttz", word), INDEX), MOST_STEPS)
            line = b.name(b.opaque(b.size(step * tile.panels.line)), None)
            left = b.load(row, step, SCALAR)
            right = [vector for panel in panels for vector in self.right([panel], line)]
            word = b.apply("arith.andi", word, b.sub(word, 1))
            return [b.compare("ne", word, 0), word, *self.products([left], right, totals)]

        earlier = self.sums_at(sums, places)
        initial = [b.compare("ne", nonzero_steps, 0), nonzero_steps, *earlier]
        for place, total in zip(places, b.while_loop(initial, next_step)[2:], strict=True):
            b.store(sums, place, lanes, total)
