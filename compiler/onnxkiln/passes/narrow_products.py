"""Products and look-ups whose weights stay narrow. prims/encodings.py describes their panels."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from onnxkiln.ir import Array, DType
from onnxkiln.passes.blockwise import Blockwise, alike
from onnxkiln.passes.narrow_weights import NarrowWeights
from onnxkiln.passes.products import left_side, pack, panel_width
from onnxkiln.prims import Graph, Tensor, clip, gather, kiln, rint, where
from onnxkiln.prims.encodings import CODES, ROW_BLOCKS, code_shifts, join_codes

_BYTE_STEPS = 127


@dataclass(frozen=True)
class Panels:
    """The right side of a contraction."""

    codes: Tensor
    parameters: list[Tensor]
    encoding: DType
    block: int  # 0 where the parameters do not change with depth
    zero: float

    @property
    def run(self) -> int:
        return self.codes.dtype.bits // self.encoding.bits


def can_encode(weights: NarrowWeights) -> bool:
    return _unsigned(weights.dtype) in CODES


def factor_type(weights: NarrowWeights, least: DType) -> DType:
    """What the left side is rounded to, if that may be as narrow as `least`."""
    dtype = weights.dtype
    if least is DType.i8 and dtype.is_integer and dtype.bits <= 8 and _row_block(weights):
        return least
    is_plain = not weights.is_scaled and not weights.zeros.values.any()
    return least if least is DType.bf16 and dtype is least and is_plain else DType.f32


def depth_step(weights: NarrowWeights, factor: DType) -> int:
    """What the last axis of the depth is padded to a multiple of."""
    if factor is DType.i8:
        return _row_block(weights)
    return _element_type(weights, factor).bits // weights.dtype.bits


def _element_type(weights: NarrowWeights, factor: DType) -> DType:
    """A dot product needs its codes side by side."""
    is_joined = factor is not DType.f32 or weights.dtype.bits < 8
    return DType.u32 if is_joined else DType[f"u{weights.dtype.bits}"]


def narrow_contract(a: Tensor, weights: NarrowWeights, batch: int, factor: DType) -> Tensor:
    """[*B, *M, *K] by [*B, *K, N], with the left side rounded to `factor`."""
    depth_axes, columns = len(weights.shape) - batch - 1, weights.shape[-1]
    rows, panels = a.rank - batch - depth_axes, encode(a.graph, weights, batch, factor)
    depth = panels.codes.shape[-3] * panels.run
    a, row_parameters = left_side(a, depth, depth_axes), []
    if factor is DType.i8:
        a, *row_parameters = _rows_as_bytes(a, _row_block(weights))
    return a.graph.emit(
        kiln.CONTRACT,
        [a, panels.codes, *row_parameters, *panels.parameters],
        **{"batch": batch, "rows": rows, "columns": columns},
        **{"encoding": panels.encoding, "block": panels.block, "zero": panels.zero},
    )


def bf16_contract(a: Tensor, b: Tensor, batch: int) -> Tensor:
    """[*B, *M, K] by [*B, K, N] in f32, for an even K, with both rounded to bf16."""
    depth, columns = b.shape[-2:]
    halves = (b.slice(-2, first, depth // 2, 2).cast(DType.bf16) for first in (0, 1))
    low, high = (each.bitcast(DType.u16).cast(DType.u32) for each in halves)
    panels = pack(low | (high << 16), batch, 1, panel_width(columns, DType.f32.itemsize))
    attrs = {"batch": batch, "rows": a.rank - batch - 1, "columns": columns}
    operands = [left_side(a.cast(DType.bf16), depth, 1), panels]
    return a.graph.emit(kiln.CONTRACT, operands, **attrs, encoding=DType.bf16, block=0, zero=0.0)


def _row_block(weights: NarrowWeights) -> int:
    """0 if the weights have no blocks that a left side in i8 could follow."""
    scales, _ = alike(weights.scales, weights.zeros)
    if len(weights.shape) != 2 or (scales.blocks[1] > 1 and scales.values.shape[0] > 1):
        return 0
    is_whole = scales.values.shape[0] == 1
    return next((size for size in ROW_BLOCKS if is_whole or scales.blocks[0] % size == 0), 0)


def _rows_as_bytes(a: Tensor, block: int) -> list[Tensor]:
    """Codes, and each block's scale and sum. A block with an infinity or a NaN gives NaN."""
    blocks = a.reshape_unchecked([*a.shape[:-1], a.shape[-1] // block, block])
    peak = abs(blocks).max(-1, keepdims=True)
    scales = peak * (1 / _BYTE_STEPS)
    # The reciprocal of a lesser peak would overflow.
    steps = rint(blocks * where(peak > 1e-35, _BYTE_STEPS / peak, 0))
    sums = steps.sum(-1, keepdims=True) * scales
    return [steps.cast(DType.i8).reshape_unchecked(a.shape), scales.squeeze(-1), sums.squeeze(-1)]


def encode(
    graph: Graph, weights: NarrowWeights, batch: int, factor: DType, width: int = 0
) -> Panels:
    """[*B, *K, N], for a left side of `factor`."""
    encoding, element = _unsigned(weights.dtype), _element_type(weights, factor)
    step = depth_step(weights, factor)
    *outer, depth, columns = weights.shape
    weights = _as_unsigned(weights).padded([*outer, -(-depth // step) * step, columns])
    width = width or panel_width(columns, DType.f32.itemsize)
    joined = join_codes(weights.codes.view(f"u{encoding.itemsize}"), encoding.bits, element)
    codes = pack(graph.constant(joined), batch, 1, width)

    flat = (*weights.shape[:batch], math.prod(weights.shape[batch:-1]), columns)
    scales, zeros = weights.scales.reshaped(flat), weights.zeros.reshaped(flat)
    parameters, zero = [scales] if weights.is_scaled or factor is DType.i8 else [], 0.0
    if zeros.values.size == 1:
        zero = zeros.values.item()
    else:
        parameters = list(alike(scales, zeros))
    arrays = [
        _narrowest(_parameter_panels(each, width), narrow)
        for each, narrow in zip(parameters, (DType.f16, DType.u8), strict=False)
    ]
    block = parameters[0].blocks[-2] if arrays and arrays[0].shape[-2] > 1 else 0
    return Panels(codes, list(map(graph.constant, arrays)), encoding, block, zero)


def _unsigned(dtype: DType) -> DType:
    return DType[f"u{dtype.bits}"] if dtype.kind == "signed" else dtype


def _as_unsigned(weights: NarrowWeights) -> NarrowWeights:
    dtype = weights.dtype
    if dtype.kind != "signed":
        return weights
    half, zeros = 1 << (dtype.bits - 1), weights.zeros
    codes = (weights.codes.view(f"u{dtype.itemsize}") ^ half) & (2 * half - 1)
    return replace(weights, codes=codes, zeros=replace(zeros, values=zeros.values + half))


def _parameter_panels(parameter: Blockwise, width: int) -> Array:
    """[*B, panels, blocks, width], or with 1 for the width where a panel's columns all agree."""
    *batch, depth, columns = parameter.shape
    (*_, block, across), panels = parameter.blocks, -(-columns // width)
    is_shared = parameter.values.shape[-1] == 1 or across % width == 0
    rank, lanes = len(parameter.shape), 1 if is_shared else width
    parameter = parameter.sliced((0,) * rank, (1,) * rank, (*batch, depth, panels * width))
    values = parameter.refined([*[1] * len(batch), block, width // lanes]).values
    return values.reshape(*values.shape[:-1], panels, lanes).swapaxes(-2, -3)


def _narrowest(values: Array, narrow: DType) -> Array:
    """As the bits of `narrow`, if that holds them all."""
    with np.errstate(over="ignore", invalid="ignore"):
        narrowed = values.astype(narrow.numpy)
    return narrowed.view(f"u{narrowed.itemsize}") if np.array_equal(narrowed, values) else values


def gather_columns(panels: Panels, shape: tuple[int, ...], index: Tensor) -> Tensor:
    """[*index, K]: columns of the [K, N] weights that `panels` hold, in f32."""
    graph, encoding, (depth, columns) = index.graph, panels.encoding, shape
    _, runs, width, _ = panels.codes.shape
    column = clip(index.cast(DType.i64), 0, columns - 1).unsqueeze(-1)
    panel = column / width
    lane = column - panel * width
    elements = gather(panels.codes, [panel, graph.iota(runs), lane]).squeeze(-1)
    if panels.run > 1:
        shifts = np.array(code_shifts(elements.dtype.bits, encoding.bits), elements.dtype.numpy)
        elements = ((elements.unsqueeze(-1) >> shifts) & ((1 << encoding.bits) - 1)).merge_axes(-2)
    codes = elements.slice(-1, 0, depth)
    if encoding.is_float:
        codes = codes.cast(DType[f"u{8 * encoding.itemsize}"]).bitcast(encoding)
    line = graph.iota(depth) / (panels.block or depth)
    picked = [gather(each, [panel, line, lane]) for each in panels.parameters]
    values = codes.cast(DType.f32) - (picked[1].cast(DType.f32) if picked[1:] else panels.zero)
    if picked and picked[0].dtype is DType.u16:
        picked[0] = picked[0].bitcast(DType.f16)
    return values * picked[0] if picked else values
