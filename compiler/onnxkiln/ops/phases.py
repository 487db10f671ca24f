"""A transposed convolution, phase by phase.

Of every `stride` neighbouring results, each meets its own share of the taps. Tap j lands on the
phase j * dilation % stride. Made-up taps of 0 would spread infinities, so there are none.
"""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from typing import cast

from onnxkiln.basics.records import record
from onnxkiln.diagnostics import ModelError
from onnxkiln.ir import DType, element_count
from onnxkiln.ops.slicing import pad_or_crop
from onnxkiln.ops.support.windows import Window
from onnxkiln.prims import Tensor, concat, conv, if_else
from onnxkiln.symbolic import Size, ceil_div, less, size_max

_LONGEST_STRIDE = 1 << 16
_FEW_FILTERS = {count for count in range(1, 32) if count % 8}  # which leave lanes of a vector idle
_LEAST_SHIFTED_CHANNELS, _MOST_SHIFTED_TAPS = 16, 25


@record
class _Run:
    """Neighbouring phases that meet equally many taps, equally placed."""

    count: int
    first_tap: int  # of the first of them; each further one starts a tap later
    taps: Size


@record
class _Axis:
    """A `window` that slides over the result, in steps of whole strides."""

    window: Window

    @property
    def skipped(self) -> Size:
        return self.window.before // self.window.stride

    @property
    def steps(self) -> Size:
        return ceil_div(self.window.before + self.window.length, self.window.stride) - self.skipped

    @property
    def period(self) -> int:
        """Of the taps that land on one phase."""
        return self.window.stride // math.gcd(self.window.stride, self.window.dilation)

    def delay(self, tap: Size) -> Size:
        return tap * self.window.dilation // self.window.stride

    @property
    def longest_delay(self) -> Size:
        return self.delay(size_max(self.window.size - 1, 0))

    def runs(self) -> list[_Run]:
        stride, dilation, period = self.window.stride, self.window.dilation, self.period
        if stride > _LONGEST_STRIDE:
            raise ModelError("unsupported", f"a stride of {stride} is above {_LONGEST_STRIDE}")
        first_taps = {tap * dilation % stride: tap for tap in range(period)}
        runs: list[_Run] = []
        for phase in range(stride):
            first = first_taps.get(phase, 0)
            taps = size_max(ceil_div(self.window.size - first, period), 0)
            taps = taps if phase in first_taps else 0
            if runs and runs[-1].taps == taps and (dilation == 1 or taps == 0):
                runs[-1] = replace(runs[-1], count=runs[-1].count + 1)
            else:
                runs.append(_Run(1, first, taps))
        return runs


def convolve_by_phases(x: Tensor, w: Tensor, windows: Sequence[Window], group: int) -> Tensor:
    rank, axes = len(windows), list(map(_Axis, windows))

    def joined(chosen: tuple[_Run, ...], padded: Tensor) -> Tensor:
        if len(chosen) == rank:
            return _convolve_run(padded, w, axes, chosen, group)
        runs = axes[len(chosen)].runs()
        return concat([joined((*chosen, run), padded) for run in runs], 2 + len(chosen))

    if group == 1 and _has_few_filters(w, windows):
        y = _add_shifted_products(x, w, axes)
    else:
        y = joined((), _padded(x, axes))
    pairs = [axis for i in range(rank) for axis in (3 + rank + i, 2 + i)]
    y = y.transpose([0, 1, 2 + rank, *pairs]).merge_axes(1)
    for axis, window in enumerate(windows, 2):
        y = y.merge_axes(axis).slice(axis, window.before % window.stride, window.length)
    return y


def _padded(x: Tensor, axes: Sequence[_Axis]) -> Tensor:
    """Once for all taps. That with the longest delay reads it from its start."""
    before = [axis.longest_delay - axis.skipped for axis in axes]
    after = [axis.steps + axis.skipped - n for axis, n in zip(axes, x.shape[2:], strict=True)]
    return pad_or_crop(x, [0, 0, *before], [0, 0, *after])


def _convolve_run(
    padded: Tensor, w: Tensor, axes: Sequence[_Axis], runs: Sequence[_Run], group: int
) -> Tensor:
    """[N, group, *phases, filters, *steps]: the taps of those phases are plain filters."""
    graph, rank = w.graph, len(axes)
    phases, steps = (run.count for run in runs), (axis.steps for axis in axes)
    shape = (padded.shape[0], group, *phases, w.shape[1], *steps)

    def convolved() -> list[Tensor]:
        image, kernel, dilations = padded, w, []
        for i, (axis, run) in enumerate(zip(axes, runs, strict=True)):
            at, reach = 2 + 2 * i, (run.taps - 1) * axis.period
            kernel = kernel.slice(at, run.first_tap, reach + run.count)
            kernel = kernel.window(at, run.count, axis.period).moveaxis(-1, at + 1).flip(at)
            dilations.append(cast(int, axis.delay(axis.period)))
            overlap = (run.taps - 1) * dilations[i]
            start = axis.longest_delay - axis.delay(run.first_tap) - overlap
            image = image.slice(2 + i, start, axis.steps + overlap)
        # From [G, C, M, taps, phases, taps, phases, ...]
        kernel = kernel.split_axis(0, group, w.shape[0] // group)
        order = [0, *range(4, kernel.rank, 2), 2, 1, *range(3, kernel.rank, 2)]
        kernel = kernel.transpose(order).merge_axes(0, rank + 2)
        return [conv(image, kernel, [1] * rank, dilations, group).reshape_unchecked(shape)]

    has_taps = graph.from_dim(less(0, element_count(run.taps for run in runs)), DType.bool)
    return if_else(has_taps, convolved, lambda: [graph.full(shape, 0, w.widened().dtype)])[0]


def _has_few_filters(w: Tensor, windows: Sequence[Window]) -> bool:
    """In each of several runs, as the stride does not divide the taps."""
    is_deep = less(w.shape[0], _LEAST_SHIFTED_CHANNELS) == 0
    overlaps = all(less(each.stride, each.size) == each.dilation == 1 for each in windows)
    is_uneven = any(each.size % each.stride != 0 for each in windows)
    is_short = element_count(w.shape[2:]) in range(_MOST_SHIFTED_TAPS + 1)
    return w.shape[1] in _FEW_FILTERS and is_deep and overlaps and is_uneven and is_short


def _add_shifted_products(x: Tensor, w: Tensor, axes: Sequence[_Axis]) -> Tensor:
    """As `_convolve_run` gives for all phases. One product serves all the taps."""
    (channels, filters, *sizes), ones = w.shape, [1] * len(axes)
    kernel = w.transpose([*range(2, w.rank), 1, 0]).merge_axes(0, w.rank - 1)
    kernel = kernel.reshape_unchecked([kernel.shape[0], channels, *ones])
    products = _padded(conv(x, kernel, ones, ones, 1), axes)
    strides = [axis.window.stride for axis in axes]
    terms: dict[tuple[int, ...], list[Tensor]] = {}
    for number, taps in enumerate(itertools.product(*map(range, cast(list[int], sizes)))):
        term = products.slice(1, number * filters, filters)
        for i, (axis, tap) in enumerate(zip(axes, taps, strict=True)):
            term = term.slice(2 + i, axis.longest_delay - axis.delay(tap), axis.steps)
        terms.setdefault(tuple(map(operator.mod, taps, strides)), []).append(term)
    sums = concat([reduce(operator.add, terms[phase]) for phase in sorted(terms)], 1)
    return sums.reshape_unchecked([x.shape[0], 1, *strides, filters, *sums.shape[2:]])
