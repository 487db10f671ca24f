"""The layer normalisations of transformers, with the sums that precede them."""

from __future__ import annotations

from onnxkiln.ir import DType
from onnxkiln.ops.contrib import contrib_op
from onnxkiln.ops.elementwise import stretchable_to
from onnxkiln.ops.indexing import take
from onnxkiln.ops.normalization import layer_normalization, stash_dtype, stashed
from onnxkiln.ops.quantized.linear import dequantize_linear
from onnxkiln.ops.registry import op
from onnxkiln.ops.support.arguments import require_rank
from onnxkiln.prims import Tensor, sqrt

_EPSILON = 1e-12


@op("SimplifiedLayerNormalization", like=(1, None))  # ONNX Runtime puts it in the default domain
def simplified_layer_normalization(
    x: Tensor, scale: Tensor, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> tuple[Tensor, Tensor]:
    """Gives the result and the reciprocal of the root mean square."""
    x = stashed(x, stash_type)
    factor = 1 / sqrt((x * x).mean(range(x.axis(axis), x.rank), keepdims=True) + epsilon)
    y = x * factor * stretchable_to(scale, x).cast(factor.dtype)
    return y, factor.cast(stash_dtype(stash_type))


def _with_skip(x: Tensor, skip: Tensor, bias: Tensor | None) -> Tensor:
    return (x if bias is None else x + bias) + stretchable_to(skip, x)


@contrib_op("SkipLayerNormalization", like=(0, None, None, 0))
def skip_layer_normalization(
    x: Tensor,
    skip: Tensor,
    gamma: Tensor,
    beta: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    epsilon: float = _EPSILON,
) -> tuple[Tensor, ...]:
    total = _with_skip(x, skip, bias)
    return *layer_normalization(total, gamma, beta, epsilon=epsilon), total


@contrib_op("SkipSimplifiedLayerNormalization", like=(0, None, None, 0))
def skip_simplified_layer_normalization(
    x: Tensor, skip: Tensor, gamma: Tensor, bias: Tensor | None = None, *, epsilon: float = _EPSILON
) -> tuple[Tensor, ...]:
    total = _with_skip(x, skip, bias)
    y, factor = simplified_layer_normalization(total, gamma, epsilon=epsilon)
    return y, x.graph.full(factor.shape, 0, DType.f32), factor, total


@contrib_op("EmbedLayerNormalization", like=(2, None, 2))
def embed_layer_normalization(
    ids: Tensor,
    segment_ids: Tensor | None,
    words: Tensor,
    positions: Tensor,
    segments: Tensor | None,
    gamma: Tensor,
    beta: Tensor,
    mask: Tensor | None = None,
    position_ids: Tensor | None = None,
    *,
    epsilon: float = _EPSILON,
    mask_index_type: int = 1,
) -> tuple[Tensor, Tensor, Tensor]:
    """Also gives the count of each row's unmasked tokens, and the sum of the embeddings."""
    require_rank("input_ids", ids, 2)
    places = (
        positions[: ids.shape[1]] if position_ids is None else take(positions, position_ids, axis=0)
    )
    total = take(words, ids, axis=0) + places
    if segment_ids is not None and segments is not None:
        total += take(segments, segment_ids, axis=0)
    mask = mask or ids.graph.full(ids.shape, 0, DType.i32)
    counts = mask.eq(1).cast(DType.i32).sum(1)
    return layer_normalization(total, gamma, beta, epsilon=epsilon)[0], counts, total


@contrib_op("QEmbedLayerNormalization", like=(8, None))
def quantized_embed_layer_normalization(
    ids: Tensor,
    segment_ids: Tensor | None,
    words: Tensor,
    positions: Tensor,
    segments: Tensor | None,
    gamma: Tensor,
    beta: Tensor,
    mask: Tensor | None,
    word_scale: Tensor,
    position_scale: Tensor,
    segment_scale: Tensor | None,
    gamma_scale: Tensor,
    beta_scale: Tensor,
    word_zero: Tensor,
    position_zero: Tensor,
    segment_zero: Tensor | None,
    gamma_zero: Tensor,
    beta_zero: Tensor,
    *,
    epsilon: float = _EPSILON,
) -> tuple[Tensor, ...]:
    return embed_layer_normalization(
        ids,
        segment_ids,
        dequantize_linear(words, word_scale, word_zero),
        dequantize_linear(positions, position_scale, position_zero),
        segments and segment_scale and dequantize_linear(segments, segment_scale, segment_zero),
        dequantize_linear(gamma, gamma_scale, gamma_zero),
        dequantize_linear(beta, beta_scale, beta_zero),
        mask,
        epsilon=epsilon,
    )
