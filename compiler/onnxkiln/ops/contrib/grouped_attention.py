"""GroupQueryAttention: attention over a cache that each row fills to its own length."""

from __future__ import annotations

import math

from onnxkiln.diagnostics import ModelError
from onnxkiln.ir import DType
from onnxkiln.ops.attention import (
    attend,
    mask_bias,
    merge_heads,
    require_both_pasts,
    split_heads,
    visible,
)
from onnxkiln.ops.contrib import contrib_op, refuse
from onnxkiln.ops.contrib.normalization import simplified_layer_normalization
from onnxkiln.ops.rotary import angles_at, rotate
from onnxkiln.ops.support.arguments import integer, require_positive, require_rank, with_shape
from onnxkiln.prims import Tensor, gather, minimum, scatter, where
from onnxkiln.symbolic import Size, equal, less, less_equal, size_max, size_min


def _appended(past: Tensor | None, new: Tensor, start: Tensor, ends: Tensor, total: Size) -> Tensor:
    """A cache of at least `total` positions, with `new` from `start` on and zeros after that."""
    graph, (batch, heads, count, size) = new.graph, new.shape
    if past is None:
        past = graph.full([batch, heads, total, size], 0, new.dtype)
    past = with_shape("the past", past, [batch, heads, past.shape[2], size])
    kept, capacity = size_min(past.shape[2], total), size_max(past.shape[2], total)
    cache = past.slice(2, 0, kept).pad_axis(2, 0, capacity - kept)
    # A row that is shorter than the longest has more to clear.
    earliest = graph.to_dim(minimum(start.min(), total))
    steps = graph.iota(graph.as_size(total - earliest, "the number of new positions"))
    fresh = gather(new, [steps], 2)
    # A prompt's padding is stored too, but a NaN there would survive its weight of 0.
    is_harmless = (start + steps[:, None] < ends) | (abs(fresh) < math.inf)
    fresh = where((steps[:, None] < count) & is_harmless, fresh, 0)
    places = start.squeeze(3) + steps
    rows = [graph.iota(batch, 0, 3), graph.iota(heads, 1, 3), where(places < total, places, -1)]
    return scatter(cache, rows, fresh)


def _positions(given: Tensor | None, start: Tensor, count: Size, total: Size) -> Tensor:
    """On a first prompt only the first of those `given` counts, and every row goes on from it."""
    graph, steps = start.graph, start.graph.iota(count)
    if given is None:
        return start + steps
    given = given.cast(DType.i64)
    is_later = graph.from_dim(less(count, total), DType.bool)
    return where(is_later, given[:, :count], given[:1, :1] + steps)


@contrib_op("GroupQueryAttention", like=(0, 0, 0))
def group_query_attention(
    query: Tensor,
    key: Tensor | None,
    value: Tensor | None,
    past_key: Tensor | None,
    past_value: Tensor | None,
    last_positions: Tensor,
    total_length: Tensor,
    cos: Tensor | None = None,
    sin: Tensor | None = None,
    positions: Tensor | None = None,
    attention_bias: Tensor | None = None,
    head_sink: Tensor | None = None,
    k_scale: Tensor | None = None,
    v_scale: Tensor | None = None,
    q_norm_weight: Tensor | None = None,
    k_norm_weight: Tensor | None = None,
    query_seqlens: Tensor | None = None,
    *,
    kv_num_heads: int,
    num_heads: int,
    causal: int = 1,
    do_rotary: int = 0,
    k_norm_epsilon: float | None = None,
    k_quant_type: str = "NONE",
    kv_cache_bit_width: int = 0,
    local_window_size: int = -1,
    q_norm_epsilon: float | None = None,
    qk_norm_epsilon: float = 1e-6,
    qk_output: int = 0,
    rotary_interleaved: int = 0,
    scale: float = 0.0,
    sliding_window_cache: int = 0,
    smooth_softmax: int = 0,
    softcap: float = 0.0,
    v_quant_type: str = "NONE",
) -> tuple[Tensor, ...]:
    refuse(k_scale=k_scale, v_scale=v_scale, query_seqlens=query_seqlens, qk_output=qk_output)
    refuse(k_quant_type=k_quant_type != "NONE", v_quant_type=v_quant_type != "NONE")
    refuse(sliding_window_cache=sliding_window_cache, causal=not causal)
    refuse(local_window_size=local_window_size == 0)
    require_positive("the number of heads", num_heads, kv_num_heads)
    if key is None or value is None:
        packed = split_heads("the packed query", query, num_heads + 2 * kv_num_heads)
        q, k, v = (
            packed[:, :num_heads],
            packed[:, num_heads:-kv_num_heads],
            packed[:, -kv_num_heads:],
        )
    else:
        q = split_heads("the query", query, num_heads)
        k, v = (
            split_heads("the key", key, kv_num_heads),
            split_heads("the value", value, kv_num_heads),
        )
    graph, (batch, _, count, _) = q.graph, q.shape
    # A layer that shares the cache of an earlier one brings no keys of its own.
    added = k.shape[2]
    message = "there are {} keys for {} queries, but must be as many or none"
    graph.require(
        size_max(equal(added, count), equal(added, 0)),
        message,
        added,
        count,
        culprits=[(k, 2), (q, 2)],
    )
    k, v = (
        with_shape("a key or value", x, [batch, kv_num_heads, added, q.shape[3]]) for x in (k, v)
    )
    if added != count:
        k, v = (x.pad_axis(2, 0, size_max(count - added, 0)).slice(2, 0, count) for x in (k, v))
    if (q_norm_weight is None) != (k_norm_weight is None):
        message = "q_norm_weight and k_norm_weight must be given together"
        raise ModelError("invalid-operands", message)
    if q_norm_weight and k_norm_weight:
        with_shape("q_norm_weight", q_norm_weight, q.shape[3:])
        with_shape("k_norm_weight", k_norm_weight, q.shape[3:])
        q, _ = simplified_layer_normalization(
            q, q_norm_weight, epsilon=q_norm_epsilon or qk_norm_epsilon
        )
        k, _ = simplified_layer_normalization(
            k, k_norm_weight, epsilon=k_norm_epsilon or qk_norm_epsilon
        )

    total = graph.as_size(integer(total_length, "total_sequence_length"), "total_sequence_length")
    require_both_pasts(past_key, past_value)
    if past_key and past_value:
        require_rank("past_key", past_key, 4)
        past_value = with_shape("past_value", past_value, past_key.shape)
    cached = 0 if past_key is None else past_key.shape[2]
    ends = last_positions.reshape([batch, 1, 1, 1]).cast(DType.i64) + 1
    # A first prompt starts at 0, however much of it is padding.
    start = (ends - count) * less(count, total)
    kept = start if added == count else start + (ends - start) * less(added, count)
    fits = (start >= 0) & (kept <= cached) & (start + count <= total) & (ends > 0)
    message = "seqlens_k does not fit {} cached and {} new positions, of {} in all"
    graph.require(fits, message, cached, count, total, code="invalid-value")
    if positions is not None:
        require_rank("position_ids", positions, 2)
        positions = with_shape("position_ids", positions, [batch, positions.shape[1]], (q, 0))
        message, given = "there are {} position_ids for {} queries", positions.shape[1]
        graph.require(less_equal(count, given), message, given, count, culprits=[(positions, 1)])
    if do_rotary:
        if cos is None or sin is None:
            raise ModelError("invalid-operands", "do_rotary needs cos_cache and sin_cache")
        positions = _positions(positions, start.reshape([batch, 1]), count, total)
        angles = angles_at(cos, positions), angles_at(sin, positions)
        q, k = rotate(q, *angles, rotary_interleaved), rotate(k, *angles, rotary_interleaved)
    k = _appended(past_key, k.cast(query.dtype), kept, ends, total)
    v = _appended(past_value, v, kept, ends, total)

    keys, values = k.slice(2, 0, total), v.slice(2, 0, total)
    reach = local_window_size - 1 if local_window_size > 0 else -1
    # The padding of a prompt sees what the row's last token does.
    offset = minimum(start, ends - 1 - graph.iota(count, 2, 4))
    biases = [mask_bias(visible(q, keys, offset, reach, 0), DType.f32)]
    biases += [] if attention_bias is None else [attention_bias[..., :total]]
    sinks = head_sink or (graph.constant(0, DType.f32) if smooth_softmax == 1 else None)
    attended = attend(q, keys, values, biases, scale=scale, softcap=softcap, sinks=sinks)
    return merge_heads(attended.output), k, v
