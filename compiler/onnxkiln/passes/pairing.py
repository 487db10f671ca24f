"""The panels of Winograd's inner product, which microkernels/paired.py describes."""

from __future__ import annotations

import math
from typing import NamedTuple, cast

from onnxkiln.ir import DType, element_count
from onnxkiln.microkernels.forms import EXPONENT_BITS, PAIRED, PAIRED_TURN, even_block
from onnxkiln.passes import products
from onnxkiln.prims import Tensor, concat, gather, where

# A result hardly depends on what so small a weight multiplies, and may not be disturbed by it. The
# figure is a share of the sum of the column's magnitudes, for each step of its depth.
_NEARLY_ZERO = 2.0**-22
_LEAST_SUM, _MOST_SUM = 2.0**-100, 2.0**100


class _Columns(NamedTuple):
    """[*B, P, K, width] and [*B, P, 1, width], whose product is the weights."""

    panels: Tensor
    scales: Tensor


def paired_gemm(a: Tensor, b: Tensor, batch: int) -> Tensor:
    """[*B, *M, *K] by the weights [*B, *K, N]. Other CPUs multiply the same panels plainly."""
    (*outer, columns), depth_axes = b.shape, b.rank - batch - 1
    depth, rows = cast(int, element_count(outer[batch:])), a.rank - batch - depth_axes
    with b.graph.folder.unlimited():
        panels, scales = _scaled(b.reshape_unchecked([*outer[:batch], depth, columns]))
        surplus = _surplus(panels, scales, block := even_block(depth))
        panels = panels.reshape_unchecked([*panels.shape[:-2], *outer[batch:], panels.shape[-1]])
        scales = scales.reshape_unchecked(
            [*outer[:batch], *[1] * rows, element_count(scales.shape[batch:])]
        )
        scales = scales.slice(-1, 0, columns)
    operands = [products.left_side(a, a.shape[-1], depth_axes), panels, *surplus]
    return products.contract(PAIRED, operands, batch, columns, block=block, paired=True) * scales


def gather_paired_columns(matrix: Tensor, index: Tensor) -> Tensor:
    """[*index, K]: columns of a [K, N] matrix, read from the panels that `paired_gemm` uses."""
    with matrix.graph.folder.unlimited():
        panels, scales = _scaled(matrix)
        scales = scales.squeeze(-2)
    place = products.column_places(index, matrix.shape[1], panels)
    return products.gather_codes(panels, place, DType.f32) * gather(scales, place)


def _scaled(b: Tensor) -> _Columns:
    """By powers of two, to magnitudes that add up to between 0.5 and 1. No sum then overflows."""
    packed = products.pack(b, b.rank - 2, PAIRED.panel_width(b.shape[-1]))
    sums = abs(packed).sum(-2, keepdims=True)
    powers = (sums.bitcast(DType.u32) & EXPONENT_BITS).bitcast(DType.f32) * 2
    divisors = where((sums > _LEAST_SUM) & (sums < _MOST_SUM), powers, 1)
    return _Columns(packed * (1 / divisors), where(sums <= 0, 0, divisors))


def _surplus(panels: Tensor, scales: Tensor, block: int) -> list[Tensor]:
    """For each parity, [*B, P, blocks, width]."""
    *outer, depth, width = cast(tuple[int, ...], panels.shape)
    block, parts = block or depth, []
    for start in range(0, depth, block):
        part = panels.slice(-2, start, min(block, depth - start))
        magnitudes = abs(part)
        least, most = magnitudes.min(-2, keepdims=True), magnitudes.max(-2, keepdims=True)
        may_pair = ((least > _NEARLY_ZERO / depth) & (most <= 1)) | (scales <= 0)
        turns = part.reshape_unchecked([*outer, part.shape[-2] // PAIRED_TURN, PAIRED_TURN, width])
        pairs = turns.slice(-2, 0, 4, 2) * turns.slice(-2, 1, 4, 2)
        sums = (pairs.slice(-2, 0, 2) - pairs.slice(-2, 2, 2)).sum(-3)
        parts.append(where(may_pair, sums, math.nan).unsqueeze(-3))
    joined = concat(parts, len(outer))
    return [products.stored(joined.slice(-2, parity, 1).squeeze(-2)) for parity in (0, 1)]
