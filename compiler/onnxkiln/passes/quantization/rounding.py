"""GEMMs of floats in integers: the right side is rounded here, and the left as it is packed."""

from __future__ import annotations

from contextlib import nullcontext
from typing import cast

from onnxkiln.ir import DType, element_count
from onnxkiln.microkernels.forms import (
    I16,
    LEAST_FLOAT,
    LEFT_NORM,
    MOST_CODE_SUM,
    MOST_ROUNDED_DEPTH,
    RIGHT_NORM,
    ROUNDING_OFFSET,
    SHORT_SUM_STEPS,
    Form,
)
from onnxkiln.passes import products
from onnxkiln.passes.quantization.balance import Statistics, balance
from onnxkiln.passes.quantization.panels import EncodedPanels
from onnxkiln.prims import Tensor, kiln, maximum, sqrt, where
from onnxkiln.prims.encodings import code_shifts
from onnxkiln.symbolic import Size, ceil_div

_BLOCK_STEP = 32  # a packer writes so many codes at once


def rounded_gemm(
    a: Tensor, b: Tensor, batch: int, form: Form, statistics: Statistics | None = None
) -> Tensor:
    """[*B, *M, *K] by [*B, *K, N], both of f32. `statistics` are of `a`, if `b` is a weight."""
    depth_axes, columns = b.rank - batch - 1, b.shape[-1]
    flat = b.reshape_unchecked([*b.shape[:batch], element_count(b.shape[batch:-1]), columns])
    if not statistics:
        return by_rounded(a, round_columns(flat, form), form, depth_axes, columns)
    balanced = balance(flat, cast(int, b.shape[-2]), statistics)
    panels = round_columns(balanced.weights, form)
    sums = by_rounded(a, panels, form, depth_axes, columns, balanced.gains_and_offsets)
    return sums + balanced.bias.reshape_unchecked(
        [*b.shape[:batch], *[1] * (sums.rank - batch - 1), columns]
    )


def by_rounded(
    a: Tensor, panels: EncodedPanels, form: Form, depth_axes: int, columns: Size, *affine: Tensor
) -> Tensor:
    batch = panels.words.rank - 3
    left = products.left_side(a, a.shape[-1], depth_axes)
    attrs = {
        "form": form.name,
        "batch": batch,
        "rows": a.rank - batch - depth_axes,
        "columns": columns,
    }
    attrs |= {"codes": panels.codes, "block": panels.block, "rounds": True}
    attrs |= {"balanced": True} if affine else {}
    return a.graph.emit(kiln.CONTRACT, [left, panels.words, *panels.parameters, *affine], **attrs)


def round_columns(b: Tensor, form: Form) -> EncodedPanels:
    """Of [*B, K, N]. Weights get a scale for each block of a column, and others one for all."""
    assert form.right is not None
    depth, batch = b.shape[-2], b.rank - 2
    block = _block(depth) if b.is_constant else 0
    whole = ceil_div(depth, form.run) * form.run
    blocks, length = (ceil_div(depth, block), block) if block else (1, whole)
    with b.graph.folder.unlimited() if b.is_constant else nullcontext():
        b = products.pack(
            products.padded(b, -2, blocks * length), batch, form.panel_width(b.shape[-1])
        )
        b = b.reshape_unchecked([*b.shape[:-2], blocks, length, b.shape[-1]])
        scales = _scales(b, form)
        shifted = [
            b.slice(-2, step, length // form.run, form.run) / scales + ROUNDING_OFFSET
            for step in range(form.run)
        ]
        parameters = [scales]
        if form is not I16:  # the left side has zero points, which are multiplied by these
            first, *others = (each - ROUNDING_OFFSET for each in shifted)
            parameters.append(sum(others, first).sum(-2, keepdims=True))
        words = (
            joined_codes(shifted, form.right.bits).merge_axes(-3).slice(-2, 0, whole // form.run)
        )
        parameters = [each.squeeze(-2) for each in parameters]
        return EncodedPanels(products.stored(words), parameters, form.right, block, 0.0)


def _block(depth: Size) -> int:
    """As even as can be; 0 for a single one."""
    assert isinstance(depth, int)
    if depth <= MOST_ROUNDED_DEPTH:
        return 0
    count = -(-depth // MOST_ROUNDED_DEPTH)
    return -(-depth // (count * _BLOCK_STEP)) * _BLOCK_STEP


def _scales(b: Tensor, form: Form) -> Tensor:
    """NaN where the column is not finite. None is rounded down, even if it is subnormal."""
    peak = abs(b).max(-2, keepdims=True)
    unit = where(peak <= 0, 1, peak)
    if form is I16:
        scaled = b / unit
        norm = sqrt((scaled * scaled).sum(-2, keepdims=True))
        return unit * maximum(norm / RIGHT_NORM, 1 / LEFT_NORM) + LEAST_FLOAT
    *outer, depth, width = b.shape
    groups = ceil_div(depth, SHORT_SUM_STEPS * form.run)
    scaled = products.padded(b / unit, -2, groups * SHORT_SUM_STEPS * form.run)
    scaled = scaled.reshape_unchecked([*outer, groups, SHORT_SUM_STEPS, 2, 2, width])
    # The greater of the positive sum and the negative one.
    sums = (abs(scaled).sum([-4, -2]) + abs(scaled.sum([-4, -2]))).max([-3, -2]) / 2
    most = MOST_CODE_SUM - SHORT_SUM_STEPS - 0.25  # rounding adds up to a half to each code
    return unit * (maximum(sums.unsqueeze(-2), 1) / most) + LEAST_FLOAT


def joined_codes(shifted: list[Tensor], bits: int) -> Tensor:
    """The last bits of each float, side by side in a word."""
    codes = (each.bitcast(DType.u32) & ((1 << bits) - 1) for each in shifted)
    words, *others = (
        each << shift if shift else each
        for each, shift in zip(codes, code_shifts(32, bits), strict=True)
    )
    for each in others:
        words |= each
    return words
