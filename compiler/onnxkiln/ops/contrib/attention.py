"""Attention as ONNX Runtime's transformer optimiser writes it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from onnxkiln.diagnostics import ModelError
from onnxkiln.ir import DType
from onnxkiln.ops.attention import (
    attention_output,
    extend_cache,
    mask_bias,
    merge_heads,
    require_both_pasts,
    split_heads,
    used_keys,
    visible,
)
from onnxkiln.ops.contrib import contrib_op, refuse
from onnxkiln.ops.quantized.contrib_products import matmul_integer_to_float
from onnxkiln.ops.registry import Node
from onnxkiln.ops.rotary import angles_at, rotate
from onnxkiln.ops.support.arguments import (
    clamped_size,
    integer,
    require_length,
    require_rank,
    scalar,
    with_shape,
)
from onnxkiln.prims import Tensor, concat, matmul, stack
from onnxkiln.symbolic import Size, equal, less_equal, size_max

_MASK_FILTER_VALUE = -10000.0


def _unmasked(mask: Tensor, batch: Size, keys: Size) -> Tensor:
    """From flags for each key, or for each query and key; or from ends, and perhaps starts."""
    graph = mask.graph
    if mask.rank in (2, 3):
        return (mask[:, None, None] if mask.rank == 2 else mask[:, None]) > 0
    if mask.rank != 1:
        raise ModelError("unsupported", f"a mask of rank {mask.rank} is not supported")
    given = mask.shape[0]
    message = "a mask of lengths has {} elements, but only one or two for each of {} are supported"
    fits = size_max(equal(given, batch), equal(given, 2 * batch))
    graph.require(fits, message, given, batch, code="unsupported")
    limits = mask.cast(DType.i64).pad_axis(0, 0, 2 * batch - given).reshape([2, batch, 1, 1, 1])
    return (graph.iota(keys) < limits[0]) & (graph.iota(keys) >= limits[1])


def _attend_masked(
    heads: Sequence[Tensor],
    past: Sequence[Tensor | None],
    mask: Tensor | None,
    bias: Tensor | None,
    *,
    mask_filter_value: float,
    scale: float,
    unidirectional: int,
) -> tuple[Tensor, Tensor, Tensor]:
    """Gives the result, then the keys and the values with the past ones before them."""
    q = heads[0]
    require_both_pasts(*past)
    k, v = map(extend_cache, past, heads[1:])
    biases = [] if bias is None else [bias]
    if mask is not None:
        biases.append(
            mask_bias(_unmasked(mask, q.shape[0], k.shape[2]), DType.f32, mask_filter_value)
        )
    if unidirectional:
        queries, new_keys = q.shape[2], heads[1].shape[2]
        allowed = visible(q, k, k.shape[2] - new_keys, right=0)
        if queries != new_keys:  # ONNX Runtime hides nothing from the last query
            allowed |= q.graph.iota(queries, 2, 4).eq(queries - 1)
        biases.append(mask_bias(allowed, DType.f32))
    used = None if mask is None and bias is None else used_keys(k, v, biases)
    return merge_heads(attention_output(q, k, v, biases, used, scale=scale)), k, v


def _split_sizes(x: Tensor, sizes: Sequence[Size]) -> list[Tensor]:
    x = x.split_axis(-1, sum(sizes))
    return [x[..., sum(sizes[:i]) : sum(sizes[: i + 1])] for i in range(len(sizes))]


def _self_attention(
    projected: Tensor,
    mask: Tensor | None,
    past: Tensor | None,
    bias: Tensor | None,
    num_heads: int,
    sizes: Sequence[int] = (),
    **options: Any,
) -> list[Tensor]:
    require_rank("the input", projected, 3)
    widths: Sequence[Size] = sizes or [projected.shape[2] // 3] * 3
    require_length("qkv_hidden_sizes", widths, 3)
    heads = [split_heads("the input", each, num_heads) for each in _split_sizes(projected, widths)]
    pasts = (None, None) if past is None else (past[0], past[1])
    y, k, v = _attend_masked(heads, pasts, mask, bias, **options)
    # One tensor holds the present keys and values, so it exists only if they have one size.
    return [y, stack([k, v])] if widths[1] == widths[2] else [y]


@contrib_op("Attention", like=(0, 0))
def attention(
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    past: Tensor | None = None,
    attention_bias: Tensor | None = None,
    past_sequence_length: Tensor | None = None,
    *,
    num_heads: int,
    do_rotary: int = 0,
    mask_filter_value: float = _MASK_FILTER_VALUE,
    past_present_share_buffer: int = 0,
    qkv_hidden_sizes: Sequence[int] = (),
    rotary_embedding_dim: int = 0,
    scale: float = 0.0,
    unidirectional: int = 0,
    node: Node,
) -> list[Tensor]:
    refuse(do_rotary=do_rotary, past_present_share_buffer=past_present_share_buffer)
    refuse(present=len(set(qkv_hidden_sizes[1:])) > 1 and any(node.outputs[1:]))
    projected = matmul(x, weights) if bias is None else matmul(x, weights) + bias
    return _self_attention(
        projected,
        mask,
        past,
        attention_bias,
        num_heads,
        qkv_hidden_sizes,
        mask_filter_value=mask_filter_value,
        scale=scale,
        unidirectional=unidirectional,
    )


@contrib_op("QAttention", like=(2, 2))
def quantized_attention(
    x: Tensor,
    weights: Tensor,
    bias: Tensor,
    x_scale: Tensor,
    weight_scale: Tensor,
    mask: Tensor | None = None,
    x_zero: Tensor | None = None,
    weight_zero: Tensor | None = None,
    past: Tensor | None = None,
    *,
    num_heads: int,
    do_rotary: int = 0,
    mask_filter_value: float = _MASK_FILTER_VALUE,
    past_present_share_buffer: int = 0,
    scale: float = 0.0,
    unidirectional: int = 0,
) -> list[Tensor]:
    refuse(do_rotary=do_rotary, past_present_share_buffer=past_present_share_buffer)
    projected = matmul_integer_to_float(
        x, weights, x_scale, weight_scale, x_zero, weight_zero, bias
    )
    return _self_attention(
        projected,
        mask,
        past,
        None,
        num_heads,
        mask_filter_value=mask_filter_value,
        scale=scale,
        unidirectional=unidirectional,
    )


@contrib_op("MultiHeadAttention", like=(0, 0, 0, 0))
def multi_head_attention(
    query: Tensor,
    key: Tensor | None = None,
    value: Tensor | None = None,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    attention_bias: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    past_sequence_length: Tensor | None = None,
    cache_indirection: Tensor | None = None,
    *,
    num_heads: int,
    mask_filter_value: float = _MASK_FILTER_VALUE,
    scale: float = 0.0,
    unidirectional: int = 0,
    node: Node,
) -> tuple[Tensor, ...]:
    refuse(qk=any(node.outputs[3:]), cache_indirection=cache_indirection)
    parts = []
    for each in (given for given in (query, key, value) if given is not None):
        if each.rank == 5 and isinstance(each.shape[3], int):  # packed
            parts += [each[:, :, :, i].merge_axes(2) for i in range(min(each.shape[3], 4))]
        else:
            parts.append(each)
    require_length("the list of query, key and value", parts, 3)
    if bias is not None:
        require_rank("the query", parts[0], 3)
        hidden = parts[0].shape[2]
        biases = _split_sizes(bias, [hidden, hidden, bias.size - 2 * hidden])
        # Keys and values that come split into heads are a cache, and have had their bias.
        parts = [x + b if x.rank == 3 else x for x, b in zip(parts, biases, strict=True)]
    heads = [split_heads("an input", each, num_heads) for each in parts]
    pasts, spare = [past_key, past_value], []
    if past_sequence_length and past_key and past_value:
        filled = integer(past_sequence_length, "past_sequence_length")
        pasts[0], spare_keys = _split_buffer("past_key", past_key, filled, heads[1])
        pasts[1], spare_values = _split_buffer("past_value", past_value, filled, heads[2])
        spare = [(spare_keys, past_key.shape), (spare_values, past_value.shape)]
    y, *present = _attend_masked(
        heads,
        pasts,
        mask,
        attention_bias,
        mask_filter_value=mask_filter_value,
        scale=scale,
        unidirectional=unidirectional,
    )
    for position, (rest, shape) in enumerate(spare):
        present[position] = concat([present[position], rest], 2).reshape_unchecked(shape)
    return y, *present


def _split_buffer(name: str, past: Tensor, filled: Size, new: Tensor) -> tuple[Tensor, Tensor]:
    """The part of a cache of fixed capacity that is in use, and what stays spare after `new`."""
    require_rank(name, past, 4)
    past = with_shape(name, past, [*new.shape[:2], past.shape[2], new.shape[3]])
    graph, capacity, count = past.graph, past.shape[2], new.shape[2]
    message = "a cache of {} positions has no room for {} past and {} new ones"
    fits = less_equal(clamped_size(filled) + count, capacity)
    graph.require(fits, message, capacity, filled, count, code="invalid-value")
    filled = graph.as_size(filled, "past_sequence_length")
    rest = graph.as_size(capacity - filled - count, "the spare capacity")
    return past.slice(2, 0, filled), past.slice(2, filled + count, rest)


@contrib_op("RotaryEmbedding")
def rotary_embedding(
    x: Tensor,
    positions: Tensor,
    cos: Tensor,
    sin: Tensor,
    *,
    interleaved: int = 0,
    is_packed_batching: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: float = 1.0,
) -> Tensor:
    refuse(is_packed_batching=is_packed_batching, scale=scale != 1)
    require_rank("cos_cache", cos, 2)
    if x.rank == 3 and not num_heads:
        heads = x.split_axis(2, x.shape[2] // (2 * cos.shape[1]), 2 * cos.shape[1]).moveaxis(2, 1)
    else:
        heads = split_heads("the input", x, num_heads)
    if positions.rank < 2:
        positions = scalar(positions, "an offset") + x.graph.iota(heads.shape[2], 1, 2)
    pairs = (rotary_embedding_dim or heads.shape[3]) // 2
    cos, sin = (angles_at(_in_rows_of(pairs, cache), positions) for cache in (cos, sin))
    y = rotate(heads, cos, sin, interleaved)
    return merge_heads(y) if x.rank == 3 else y


def _in_rows_of(pairs: Size, cache: Tensor) -> Tensor:
    """ONNX Runtime reads a wider cache as if its rows were `pairs` long, not as their fronts."""
    require_rank("a cache of angles", cache, 2)
    rows, width = cache.shape
    message = "{} pairs cannot be rotated with {} angles"
    fits = less_equal(0, pairs) * less_equal(pairs, width)
    cache.graph.require(fits, message, pairs, width, culprits=[(cache, 1)])
    return cache.reshape([cache.size]).slice(0, 0, rows * pairs).reshape([rows, pairs])
