"""Products and look-ups whose weights are quantised."""

from __future__ import annotations

from collections.abc import Sequence

from onnxkiln.diagnostics import ModelError
from onnxkiln.ir import DType
from onnxkiln.ops.contrib import contrib_op, refuse
from onnxkiln.ops.quantized.integer_products import matmul_integer
from onnxkiln.ops.quantized.linear import (
    dynamic_quantize,
    from_codes,
    to_codes,
    with_parameters,
)
from onnxkiln.ops.recurrent import lstm
from onnxkiln.ops.support.arguments import require_positive, require_rank, scalar, with_shape
from onnxkiln.prims import Graph, Tensor, gather, if_else, kiln, matmul, where
from onnxkiln.prims.tensor import replaced
from onnxkiln.symbolic import Size, ceil_div, equal, size_max

_BYTES_WILL_DO = 4  # an `accuracy_level`


@contrib_op("MatMulIntegerToFloat", like=(2,))
def matmul_integer_to_float(
    a: Tensor,
    b: Tensor,
    a_scale: Tensor,
    b_scale: Tensor,
    a_zero: Tensor | None = None,
    b_zero: Tensor | None = None,
    bias: Tensor | None = None,
) -> Tensor:
    # The optimiser takes the scales from a Mul, in whichever order that had them.
    y = matmul_integer(a, b, a_zero, b_zero).cast(DType.f32) * (a_scale * b_scale)
    return y if bias is None else y + bias


@contrib_op("DynamicQuantizeMatMul")
def dynamic_quantize_matmul(
    a: Tensor, b: Tensor, b_scale: Tensor, b_zero: Tensor | None = None, bias: Tensor | None = None
) -> Tensor:
    codes, scale, zero = dynamic_quantize(a)
    return matmul_integer_to_float(codes, b, scale, b_scale, zero, b_zero, bias)


@contrib_op("QGemm", like=(None,))
def quantized_gemm(
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor,
    c: Tensor | None = None,
    y_scale: Tensor | None = None,
    y_zero: Tensor | None = None,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    require_rank("A", a, 2)
    require_rank("B", b, 2)
    total = matmul_integer(a.moveaxis(0, transA and 1), b.moveaxis(0, transB and 1), a_zero, b_zero)
    total = (total if c is None else total + c).cast(DType.f32)
    factor = scalar(a_scale, "a_scale") * alpha * b_scale
    if y_scale is None or y_zero is None:
        refuse(y_scale=y_scale, y_zero_point=y_zero)
        return total * factor
    steps = total * (factor / scalar(y_scale, "y_scale"))
    return to_codes(steps, scalar(y_zero, "y_zero_point"), y_zero.dtype)


def _unpacked(packed: Tensor, bits: int) -> Tensor:
    if bits not in (2, 4, 8):
        raise ModelError("unsupported", f"codes of {bits} bits are not supported, only 2, 4 or 8")
    return packed if bits == 8 else packed.graph.emit(kiln.UNPACK, [packed], bits=bits)


def _block_zero_points(
    given: Tensor | None, graph: Graph, columns: int, blocks: Size, bits: int
) -> Tensor:
    if given is None:
        return graph.constant(1 << (bits - 1), DType.u8)
    if given.dtype is DType.u8:
        return _unpacked(given.reshape([columns, given.size // columns]), bits)[:, :blocks, None]
    return given.reshape([columns, blocks, 1])


@contrib_op("MatMulNBits")
def matmul_n_bits(
    a: Tensor,
    b: Tensor,
    scales: Tensor,
    zeros: Tensor | None = None,
    g_idx: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    accuracy_level: int = 0,
    bits: int = 4,
    weight_prepacked: int = 0,
) -> Tensor:
    refuse(g_idx=g_idx, weight_prepacked=weight_prepacked)
    require_positive("each of K, N and block_size", K, N, block_size)
    blocks = ceil_div(K, block_size)

    def product() -> list[Tensor]:
        codes = _unpacked(b, bits).reshape([N, blocks, block_size])
        zero = _block_zero_points(zeros, b.graph, N, blocks, bits)
        weights = from_codes(codes, scales.reshape([N, blocks, 1]), zero).merge_axes(1)[:, :K]
        least_type = DType.i8 if accuracy_level == _BYTES_WILL_DO else None
        return [matmul(a, weights.transpose([1, 0]), least_type)]

    def omitted_product() -> list[Tensor]:
        """An empty B stands for weights that a model may do without, such as an adapter's."""
        require_rank("A", a, 1, or_more=True)
        with_shape("A", a, [*a.shape[:-1], K])
        for have, want in zip(b.shape, (N, blocks, block_size * bits // 8), strict=True):
            fits = size_max(equal(have, 0), equal(have, want))
            a.graph.require(fits, "a size of an empty B is {}, but must be 0 or {}", have, want)
        return [a.graph.full([*a.shape[:-1], N], 0, a.widened().dtype)]

    is_empty = equal(b.size, 0) if b.rank == 3 else 0
    (y,) = if_else(a.graph.from_dim(is_empty, DType.bool), omitted_product, product)
    return y if bias is None else y + bias


@contrib_op("GatherBlockQuantized", like=(2,))
def gather_block_quantized(
    data: Tensor,
    indices: Tensor,
    scales: Tensor,
    zeros: Tensor | None = None,
    *,
    bits: int = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
) -> Tensor:
    """Only the chosen rows are dequantised. An index out of range gives zeros."""
    along, across = data.axis(gather_axis), data.axis(quantize_axis)
    refuse(quantize_axis=along == across and data.dtype is DType.u8)
    if data.dtype.is_float:
        if zeros is not None:
            raise ModelError("invalid-operands", f"data of {data.dtype} takes no zero_points")
        require_rank("scales", scales, data.rank)
        scales = scales.broadcast_to(replaced(data.shape, across, scales.shape[across]))
    else:
        require_positive("block_size", block_size)
    count, flat = data.shape[along], indices.reshape([indices.size]).cast(DType.i64)
    rows = where(flat < 0, flat + count, flat)
    # Weights are picked from once they are dequantised, as a product may share them.
    is_weight = all(each is None or each.is_constant for each in (data, scales, zeros))
    picks_last = is_weight or along == across
    if not picks_last:
        data, scales = gather(data, [rows], along), gather(scales, [rows], along)
        zeros = zeros and gather(zeros, [rows], along)
    if data.dtype is DType.u8:
        data, middle = _unpacked(data, bits), data.graph.constant(1 << (bits - 1), DType.u8)
        zeros = middle if zeros is None else _unpacked(zeros, bits)[..., : scales.shape[-1]]
    if block_size:
        values = with_parameters(from_codes, data, scales, zeros, across, block_size)
    else:  # the whole axis is one block
        values = from_codes(
            data, with_shape("scales", scales, replaced(data.shape, across, 1)), None
        )
    values = gather(values, [rows], along) if picks_last else values
    exists = ((rows >= 0) & (rows < count)).reshape([flat.size, *[1] * (data.rank - along - 1)])
    return where(exists, values, 0).split_axis(along, *indices.shape)


@contrib_op("DynamicQuantizeLSTM", like=(0, 0, 0))
def dynamic_quantize_lstm(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    bias: Tensor | None,
    lengths: Tensor | None,
    initial_h: Tensor | None,
    initial_c: Tensor | None,
    peepholes: Tensor | None,
    w_scale: Tensor,
    w_zero: Tensor,
    r_scale: Tensor,
    r_zero: Tensor,
    *,
    activation_alpha: Sequence[float] | None = None,
    activation_beta: Sequence[float] | None = None,
    activations: Sequence[str] | None = None,
    clip: float | None = None,
    direction: str = "forward",
    hidden_size: int | None = None,
    input_forget: int = 0,
) -> list[Tensor]:
    def real(codes: Tensor, scale: Tensor, zero: Tensor) -> Tensor:
        require_rank("the weights", codes, 3)
        scale, zero = (each.flatten(1).unsqueeze(2) for each in (scale, zero))
        return from_codes(codes.moveaxis(1, 2), scale, zero)

    return lstm(
        x,
        real(w, w_scale, w_zero),
        real(r, r_scale, r_zero),
        bias,
        lengths,
        initial_h,
        initial_c,
        peepholes,
        activation_alpha=activation_alpha,
        activation_beta=activation_beta,
        activations=activations,
        clip=clip,
        direction=direction,
        hidden_size=hidden_size,
        input_forget=input_forget,
        coarsen=lambda values: from_codes(*dynamic_quantize(values)),
    )
