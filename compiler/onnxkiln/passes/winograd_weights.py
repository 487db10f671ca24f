"""The transformed filters of Winograd's convolution. They are up to four times as large as the
plain ones, so a library stores those, and its first run derives the panels.

Each function takes a filter [*taps, C, G, M]. It gives that as a run can read it, and the panels
[points * G, P, C, width].
"""

from __future__ import annotations

import math
from dataclasses import replace
from functools import reduce
from typing import cast

import numpy as np

from onnxkiln.ir import DType
from onnxkiln.microkernels.forms import I16, LEAST_FLOAT, LEFT_NORM, PLAIN, ROUNDING_OFFSET
from onnxkiln.passes.products import padded, stored
from onnxkiln.passes.quantization.panels import EncodedPanels
from onnxkiln.passes.quantization.rounding import joined_codes, round_columns
from onnxkiln.prims import Tensor, kiln, rint
from onnxkiln.prims.type_rules import Ints
from onnxkiln.symbolic import ceil_div

Matrix = tuple[tuple[float, ...], ...]


def float_panels(filter: Tensor, matrix: Matrix) -> tuple[Tensor, Tensor]:
    graph, (*taps, depth, groups, filters) = filter.graph, filter.shape
    count, rank = ceil_div(filters, width := PLAIN[DType.f32].panel_width(filters)), len(taps)
    with graph.folder.unlimited():
        whole = graph.emit(kiln.DEFER, [stored(padded(filter, -1, count * width))])
    # To a transform, the panels are images, and their lines are blocks.
    tiles = whole.reshape_unchecked([*taps, depth, groups * count, width])
    tiles = tiles.transpose([rank + 1, rank, *range(rank), rank + 2])
    tiles = tiles.reshape_unchecked([groups * count, depth, *[1] * (2 * rank - 1), *taps, width])
    panels = graph.emit(kiln.TRANSFORM, [tiles], matrix=matrix, image=())
    panels = panels.reshape_unchecked([groups * count, depth, len(matrix) ** rank, width])
    panels = stored(panels.transpose([2, 0, 1, 3]))
    shape = [len(matrix) ** rank * groups, count, depth, width]
    return whole.slice(-1, 0, filters), panels.reshape_unchecked(shape)


def rounded_panels(filter: Tensor, matrix: Matrix) -> tuple[Tensor, EncodedPanels]:
    """The plain filter is stored in 16 bits too, which are finer than those of the panels."""
    graph, (*taps, depth, groups, filters) = filter.graph, cast(Ints, filter.shape)
    with graph.folder.unlimited():
        unit = abs(filter).max(range(filter.rank - 2), keepdims=True) / LEFT_NORM + LEAST_FLOAT
        codes = rint(filter / unit).cast(DType.i16)
        # Of these, only the scales are stored.
        folded = round_columns(_transformed(codes.cast(DType.f32) * unit, matrix), I16)
        (scales,), (batches, count, pairs, width) = folded.parameters, folded.words.shape
        blocks, block = scales.shape[-2], folded.block or 2 * pairs
        codes, unit = (padded(each, -1, count * width) for each in (codes, unit))
        codes = graph.emit(kiln.DEFER, [stored(padded(codes, -3, blocks * block))])
        scales = scales.reshape_unchecked([batches // groups, groups * count, blocks, 1, width])
    whole = codes.cast(DType.f32) * unit
    lines = whole.reshape_unchecked([math.prod(taps), blocks, block // 2, 2, groups * count, width])
    lines = lines.transpose([3, 0, 4, 1, 2, 5])
    factors = reduce(np.kron, [np.array(matrix)] * len(taps)).astype(np.float32)

    def shifted(parity: int) -> Tensor:
        """Spelt out, as the two halves of a word must come from one kernel."""
        first, *others = (
            graph.constant(column.reshape(-1, 1, 1, 1, 1).copy()) * lines[parity][tap]
            for tap, column in enumerate(factors.T)
        )
        return sum(others, first) / scales + ROUNDING_OFFSET

    words = joined_codes([shifted(0), shifted(1)], DType.i16.bits)
    words = words.reshape_unchecked([batches, count, blocks * block // 2, width])
    plain = whole.slice(-1, 0, filters).slice(-3, 0, depth)
    return plain, replace(folded, words=stored(words.slice(-2, 0, pairs)))


def _transformed(filter: Tensor, matrix: Matrix) -> Tensor:
    """As [points * G, C, M]."""
    *taps, depth, groups, filters = filter.shape
    tile = filter.reshape_unchecked([*[1] * (1 + 2 * len(taps)), *taps, depth * groups * filters])
    weights = filter.graph.emit(kiln.TRANSFORM, [tile], matrix=matrix, image=())
    weights = weights.reshape_unchecked([len(matrix) ** len(taps), depth, groups, filters])
    return weights.transpose([0, 2, 1, 3]).merge_axes(0)
