"""Products and look-ups whose weights stay in low precision, as prims/encodings.py describes."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from onnxkiln.basics.records import record
from onnxkiln.ir import DType
from onnxkiln.microkernels.forms import BF16, BYTES_BY_CODES, F32_BY_CODES, Form
from onnxkiln.passes import products
from onnxkiln.passes.quantization.blockwise import Blockwise, alike
from onnxkiln.passes.quantization.weights import QuantizedWeights
from onnxkiln.prims import Tensor, gather, rint, where
from onnxkiln.prims.constants import learned_weights
from onnxkiln.prims.encodings import CODES, ROW_BLOCKS
from onnxkiln.prims.queries import tensor_type

_BYTE_STEPS = 127


@record
class EncodedPanels:
    """The right side of a GEMM."""

    words: Tensor
    parameters: list[Tensor]
    codes: DType
    block: int  # 0 where the parameters do not change with depth
    zero: float

    @property
    def run(self) -> int:
        return self.words.dtype.bits // self.codes.bits


def can_encode(weights: QuantizedWeights) -> bool:
    return _unsigned(weights.dtype) in CODES


def form_for(weights: QuantizedWeights, least: DType) -> Form:
    """The quickest, if the left side may be rounded to `least`."""
    dtype = weights.dtype
    if least is DType.i8 and dtype.is_integer and dtype.bits <= 8 and _row_block(weights):
        return BYTES_BY_CODES
    is_plain = not weights.is_scaled and weights.zeros.uniform == 0
    return BF16 if least is dtype is DType.bf16 and is_plain else F32_BY_CODES


def depth_step(weights: QuantizedWeights, form: Form) -> int:
    """What the last axis of the depth is padded to a multiple of."""
    if form is BYTES_BY_CODES:
        return _row_block(weights)
    return _element_type(weights, form).bits // weights.dtype.bits


def _element_type(weights: QuantizedWeights, form: Form) -> DType:
    """A dot product needs its codes side by side."""
    is_joined = form is not F32_BY_CODES or weights.dtype.bits < 8
    return DType.u32 if is_joined else DType[f"u{weights.dtype.bits}"]


def low_precision_gemm(a: Tensor, weights: QuantizedWeights, batch: int, form: Form) -> Tensor:
    """[*B, *M, *K] by [*B, *K, N]."""
    panels, depth_axes = encode(weights, batch, form), len(weights.shape) - batch - 1
    a = products.left_side(a, panels.words.shape[-2] * panels.run, depth_axes)
    row_parameters: list[Tensor] = []
    attrs = {"block": panels.block, "zero": panels.zero} if form.has_codes else {}
    if form is BYTES_BY_CODES:
        attrs["row_block"] = _row_block(weights)
        a, *row_parameters = _rows_as_bytes(a, _row_block(weights))
    operands = [a, panels.words, *row_parameters, *panels.parameters]
    return products.contract(form, operands, batch, weights.shape[-1], codes=panels.codes, **attrs)


def _row_block(weights: QuantizedWeights) -> int:
    """0 if the weights have no blocks that a left side in i8 could follow."""
    scales, _ = alike(weights.scales, weights.zeros)
    if len(weights.shape) != 2 or (scales.blocks[1] > 1 and scales.counts[0] > 1):
        return 0
    is_whole = scales.counts[0] == 1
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


def encode(weights: QuantizedWeights, batch: int, form: Form, width: int = 0) -> EncodedPanels:
    """Of [*B, *K, N]."""
    codes, element = _unsigned(weights.dtype), _element_type(weights, form)
    step, (*outer, depth, columns) = depth_step(weights, form), weights.shape
    weights = _as_unsigned(weights).padded([*outer, -(-depth // step) * step, columns])
    width = width or form.panel_width(columns)
    words = products.pack(products.joined(weights.codes, codes.bits, element), batch, width)

    flat = (*weights.shape[:batch], math.prod(weights.shape[batch:-1]), columns)
    scales, zeros = weights.scales.reshaped(flat), weights.zeros.reshaped(flat)
    parameters, zero = [scales] if weights.is_scaled or form is BYTES_BY_CODES else [], 0.0
    if zeros.uniform is None:
        parameters = list(alike(scales, zeros))
    else:
        zero = float(zeros.uniform)
    packed = [
        _narrowest(_parameter_panels(each, width), narrow)
        for each, narrow in zip(parameters, (DType.f16, DType.u8), strict=False)
    ]
    block = parameters[0].blocks[-2] if packed and packed[0].shape[-2] != 1 else 0
    return EncodedPanels(words, packed, codes, block, zero)


def _unsigned(dtype: DType) -> DType:
    return DType[f"u{dtype.bits}"] if dtype.kind == "signed" else dtype


def _as_unsigned(weights: QuantizedWeights) -> QuantizedWeights:
    dtype = weights.dtype
    if dtype.kind != "signed":
        return weights
    half, zeros = 1 << (dtype.bits - 1), weights.zeros
    codes = weights.codes.bitcast(products.unsigned_storage(dtype)) ^ half
    codes = codes & (2 * half - 1) if dtype.is_narrow else codes
    return replace(weights, codes=codes, zeros=replace(zeros, values=zeros.values + half))


def _parameter_panels(parameter: Blockwise, width: int) -> Tensor:
    """[*B, panels, blocks, width], or with 1 for the width where a panel's columns all agree."""
    *batch, depth, columns = parameter.shape
    (*_, block, across), panels = parameter.blocks, -(-columns // width)
    is_shared = parameter.counts[-1] == 1 or across % width == 0
    rank, lanes = len(parameter.shape), 1 if is_shared else width
    parameter = parameter.sliced((0,) * rank, (1,) * rank, (*batch, depth, panels * width))
    values = parameter.refined([*[1] * len(batch), block, width // lanes]).values
    return values.reshape_unchecked([*values.shape[:-1], panels, lanes]).moveaxis(-2, -3)


def _narrowest(values: Tensor, narrow: DType) -> Tensor:
    """As the bits of `narrow`, if that holds them all, and will after any retraining."""
    sources = [tensor_type(each.result).dtype for each in learned_weights(values.value)]
    if DType.f32 in sources or DType.f64 in sources:
        return values
    wide, narrowed = values.array, values.cast(narrow)
    is_exact = np.array_equal(narrowed.array, wide)
    return narrowed.bitcast(products.unsigned_storage(narrow)) if is_exact else values


def gather_encoded_columns(panels: EncodedPanels, shape: tuple[int, ...], index: Tensor) -> Tensor:
    """[*index, K]: columns of the [K, N] weights that `panels` hold, in f32."""
    (depth, columns), graph = shape, index.graph
    panel, lane = products.column_places(index, columns, panels.words)
    codes = products.gather_codes(panels.words, (panel, lane), panels.codes).slice(-1, 0, depth)
    line = graph.iota(depth) / (panels.block or depth)
    picked = [gather(each, [panel, line, lane]) for each in panels.parameters]
    values = codes.cast(DType.f32) - (picked[1].cast(DType.f32) if picked[1:] else panels.zero)
    if picked and picked[0].dtype is DType.u16:
        picked[0] = picked[0].bitcast(DType.f16)
    return values * picked[0] if picked else values
