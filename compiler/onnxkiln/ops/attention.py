"""Scaled dot-product attention. Heads are [batch, heads, positions, size]."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from onnxkiln.diagnostics import ModelError
from onnxkiln.ir import DType
from onnxkiln.ops.activations import softmax
from onnxkiln.ops.registry import Node, op
from onnxkiln.ops.support.arguments import (
    element_type,
    require_choice,
    require_rank,
    with_shape,
)
from onnxkiln.prims import (
    Operand,
    Tensor,
    concat,
    exp,
    if_else,
    kiln,
    matmul,
    maximum,
    sqrt,
    tanh,
    where,
)
from onnxkiln.prims.tensor import replaced
from onnxkiln.symbolic import MAX_SIZE, equal, size_max

Modifier = Callable[[Tensor], Tensor]

_HIDING_BIAS = -9_000  # some exporters write -10,000 for minus infinity, and add other biases
_MOST_STEPS_TO_A_CACHE = 16


class Attended(NamedTuple):
    """The result, and the score matrix after each step on the way to it."""

    output: Tensor
    scaled: Tensor
    capped: Tensor
    biased: Tensor
    weights: Tensor


def split_heads(name: str, x: Tensor, heads: int | None) -> Tensor:
    """From [batch, positions, heads * size]; a tensor of rank 4 is split already."""
    if x.rank == 4:
        return x
    require_rank(name, x, 3)
    if not heads:
        raise ModelError(
            "invalid-attribute", f"{name} is {x}, so its number of heads must be given"
        )
    if not 0 < heads <= MAX_SIZE:
        raise ModelError("invalid-attribute", f"{name} cannot have {heads} heads")
    return x.split_axis(2, heads, x.shape[2] // heads).moveaxis(2, 1)


def merge_heads(x: Tensor) -> Tensor:
    return x.moveaxis(1, 2).merge_axes(2)


def require_both_pasts(past_key: Tensor | None, past_value: Tensor | None) -> None:
    if (past_key is None) != (past_value is None):
        raise ModelError("invalid-operands", "past_key and past_value must be given together")


def extend_cache(past: Tensor | None, new: Tensor) -> Tensor:
    return new if past is None else concat([past, new], 2)


def mask_bias(allowed: Tensor, dtype: DType, penalty: float = -math.inf) -> Tensor:
    return where(allowed, 0, penalty, dtype).widened()


def visible(q: Tensor, k: Tensor, offset: Operand, left: int = -1, right: int = -1) -> Tensor:
    """Which keys lie within reach of each query; the first query is at `offset`, and -1 is any."""
    ahead = q.graph.iota(k.shape[2], 3, 4) - (q.graph.iota(q.shape[2], 2, 4) + offset)
    if left < 0:
        return ahead <= right
    return ahead >= -left if right < 0 else (ahead >= -left) & (ahead <= right)


def used_keys(k: Tensor, v: Tensor, biases: Sequence[Tensor]) -> Tensor | None:
    """Which keys the biases show to any query; None if the others can do no harm.

    The unused rows of a cache are the caller's memory, and may hold anything. Adding a bias or
    multiplying by a weight of 0 would not get rid of a NaN there.
    """
    if not (biases and (_comes_from_outside(k) or _comes_from_outside(v))):
        return None
    first, *others = (_as_matrices(each).widened() for each in biases)
    bias = sum((each.cast(first.dtype) for each in others), first)
    return (bias - bias.max(-1, keepdims=True) > _HIDING_BIAS).max(-2, keepdims=True)


def _comes_from_outside(x: Tensor) -> bool:
    """Whether it holds rows of an input that no product has touched."""
    for _ in range(_MOST_STEPS_TO_A_CACHE):
        if (op := x.value.op) is None or op.name in kiln.CONTROL:
            return True
        if not op.operands or op.name in (kiln.MATMUL, kiln.CONV, kiln.REDUCE):
            return False
        x = x.operand(1 if op.attrs.get("fn") == "select" else 0)
    return True


def _as_matrices(bias: Tensor) -> Tensor:
    require_rank("a mask", bias := bias.with_rank(max(bias.rank, 4)), 4)
    return bias


def attention_output(
    q: Tensor, k: Tensor, v: Tensor, biases: Sequence[Tensor], used: Tensor | None, **options: Any
) -> Tensor:
    """The output of `attend`. Leaving out unused rows copies `v`, except for a single query."""
    queries, rows = q.shape[2], [_as_matrices(each) for each in biases]

    def all_queries() -> list[Tensor]:
        return [attend(q, k, v, biases, used=used, **options).output]

    def one_query() -> list[Tensor]:
        def one_row(x: Tensor) -> Tensor:
            return x.reshape_unchecked(replaced(x.shape, 2, 1))

        for each in rows:
            message = "a mask has {} rows for a single query"
            q.graph.require(equal(each.shape[2], 1), message, each.shape[2])
        y = attend(one_row(q), k, v, list(map(one_row, rows)), used=used, **options).output
        return [y.reshape_unchecked(replaced(y.shape, 2, queries))]

    if used is None or isinstance(queries, int) or any(equal(x.shape[2], 1) == 0 for x in rows):
        return all_queries()[0]
    is_step = q.graph.from_dim(equal(queries, 1), DType.bool)
    return if_else(is_step, one_query, all_queries)[0]


def _weighted_sum(weights: Tensor, v: Tensor, used: Tensor | None) -> Tensor:
    if used is None:
        return matmul(weights, v)
    used = used.moveaxis(-1, -2)
    if weights.shape[-2] != 1:
        return matmul(weights, where(used, v, 0))
    # For each head of queries apart, so that the choice and the product are one kernel.
    v = v.broadcast_to([*weights.shape[:-2], *v.shape[-2:]])
    return (weights.moveaxis(-1, -2) * where(used, v, 0)).sum(-2, keepdims=True)


def attend(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    biases: Sequence[Tensor] = (),
    *,
    scale: float | None = None,
    softcap: float = 0,
    sinks: Tensor | None = None,
    may_hide_all: bool = False,
    used: Tensor | None = None,
    modify_scores: Modifier | None = None,
    modify_weights: Modifier | None = None,
) -> Attended:
    """Several query heads may share a head of `k` and `v`.

    `sinks` holds a score for each head that takes part in the softmax but has no value. With
    `may_hide_all`, a query to which the biases leave no key gives zeros, not NaN. Keys and values
    that are not `used` count for nothing, whatever they hold.
    """
    graph, (batch, heads, queries, size), (_, shared, keys, _) = q.graph, q.shape, k.shape
    k = with_shape("the keys", k, [batch, shared, keys, size])
    v = with_shape("the values", v, [batch, shared, keys, v.shape[3]])
    message = "{} query heads cannot share {} heads of keys"
    graph.require(equal(heads % shared, 0), message, heads, shared, culprits=[(q, 1), (k, 1)])

    def grouped(x: Tensor) -> Tensor:
        if heads == shared:
            return x
        return x.split_axis(1, shared, heads // shared) if x.shape[1] == heads else x.unsqueeze(2)

    def ungrouped(x: Tensor) -> Tensor:
        return x.reshape_unchecked([batch, heads, queries, x.shape[-1]])

    def fitted(bias: Tensor) -> Tensor:
        bias = _as_matrices(bias)
        pairs = zip(bias.shape, (batch, heads, queries, keys), strict=True)
        return grouped(bias.broadcast_to(1 if have == 1 else want for have, want in pairs))

    products = matmul(grouped(q), grouped(k).moveaxis(-1, -2))
    scaled = products * (scale or 1 / sqrt(graph.from_dim(size, products.dtype)))
    biased = capped = tanh(scaled / softcap) * softcap if softcap > 0 else scaled
    if biases:
        first, *others = (fitted(each).cast(capped.dtype) for each in biases)
        bias = sum(others, first)
        biased = capped + bias
    if used is not None:
        used = fitted(used)
        biased = where(used, biased, -math.inf)
    if modify_scores:
        biased = grouped(modify_scores(ungrouped(biased)))
    if sinks is None:
        weights = softmax(biased)
    else:
        sink = fitted(sinks.reshape([sinks.size, 1, 1])).cast(biased.dtype)
        peak = maximum(biased.max(-1, keepdims=True), sink)
        powers = exp(biased - peak)
        weights = powers / (powers.sum(-1, keepdims=True) + exp(sink - peak))
    if modify_weights:
        weights = grouped(modify_weights(ungrouped(weights)))
    output = _weighted_sum(weights, grouped(v).cast(weights.dtype), used)
    if biases and may_hide_all:
        # After the second product, so that the backend still sees plain attention.
        sees_no_key = bias.max(-1, keepdims=True).eq(-math.inf)
        output, weights = where(sees_no_key, 0, output), where(sees_no_key, 0, weights)
    return Attended(*map(ungrouped, (output, scaled, capped, biased, weights)))


@op("Attention", since=23)
def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    key_counts: Tensor | None = None,
    *,
    is_causal: int,
    kv_num_heads: int | None,
    q_num_heads: int | None,
    qk_matmul_output_mode: int,
    scale: float | None,
    softcap: float,
    softmax_precision: int | None,
    left_window_size: int = -1,
    right_window_size: int = -1,
    node: Node,
) -> list[Tensor]:
    require_choice("qk_matmul_output_mode", qk_matmul_output_mode, range(4))
    require_both_pasts(past_key, past_value)
    q = split_heads("Q", query, q_num_heads)
    q = q.cast(DType.f64) if softmax_precision == DType.f64.code else q.widened()
    k = extend_cache(past_key, split_heads("K", key, kv_num_heads))
    v = extend_cache(past_value, split_heads("V", value, kv_num_heads))
    keys, biases = k.shape[2], []
    offset: Operand = 0 if past_key is None else past_key.shape[2]
    if mask is not None:
        bias = mask_bias(mask, q.dtype) if mask.dtype is DType.bool else mask.cast(q.dtype)
        if bias.rank and node.version >= 24:
            bias = bias.pad_axis(-1, 0, size_max(keys - bias.shape[-1], 0), -math.inf)
        biases.append(bias)
    if key_counts is not None:
        counts = with_shape("nonpad_kv_seqlen", key_counts, q.shape[:1])[:, None, None, None]
        biases.append(mask_bias(q.graph.iota(keys) < counts, q.dtype))
        offset = counts - q.shape[2] if past_key is None else offset
    right = 0 if is_causal else right_window_size
    if max(left_window_size, right) >= 0:
        biases.append(mask_bias(visible(q, k, offset, left_window_size, right), q.dtype))
    may_hide_all = mask is not None or key_counts is not None or left_window_size >= 0
    # Causal masking alone shows each row of a growing cache to the last query.
    hides_rows = may_hide_all or (past_key is None and keys != q.shape[2])
    used = used_keys(k, v, biases) if hides_rows else None
    options: dict[str, Any] = {"scale": scale, "softcap": softcap, "may_hide_all": may_hide_all}
    if any(node.outputs[3:]):
        y, *steps = attend(q, k.cast(q.dtype), v, biases, used=used, **options)
        scores = [steps[qk_matmul_output_mode]]
    else:
        y, scores = attention_output(q, k.cast(q.dtype), v, biases, used, **options), []
    return [merge_heads(y) if query.rank == 3 else y, k, v, *scores]


@op("FlexAttention", domain="ai.onnx.preview")
def flex_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    prob_mod: Callable[[Tensor], list[Tensor]] | None,
    scale: float | None,
    score_mod: Callable[[Tensor], list[Tensor]] | None,
    softmax_precision: int | None,
) -> Tensor:
    dtype = element_type(softmax_precision) if softmax_precision else q.widened().dtype

    def modifier(subgraph: Callable[[Tensor], list[Tensor]]) -> Modifier:
        return lambda x: with_shape("a modified matrix", subgraph(x.cast(dtype))[0], x.shape)

    for name, x in zip("QKV", (q, k, v), strict=True):
        require_rank(name, x, 4)
    scores, weights = (modifier(each) if each else None for each in (score_mod, prob_mod))
    if dtype is DType.f64:
        q, k = q.cast(dtype), k.cast(dtype)
    return attend(q, k, v, scale=scale, modify_scores=scores, modify_weights=weights).output
