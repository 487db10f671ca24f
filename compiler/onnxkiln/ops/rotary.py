"""Rotary position embeddings."""

from __future__ import annotations

from onnxkiln.ops.attention import merge_heads, split_heads
from onnxkiln.ops.registry import op
from onnxkiln.ops.support.arguments import (
    require_rank,
)
from onnxkiln.prims import (
    Tensor,
    concat,
    gather,
    stack,
)
from onnxkiln.symbolic import less_equal


def rotate(x: Tensor, cos: Tensor, sin: Tensor, interleaved: int) -> Tensor:
    """Turns pairs at the front of each head, by angles given as [batch, positions, pairs]."""
    require_rank("cos_cache", cos, 3)
    x, pairs, size = x.widened(), cos.shape[2], x.shape[3]
    message = "{} elements cannot be rotated in a head of size {}"
    x.graph.require(less_equal(2 * pairs, size), message, 2 * pairs, size, culprits=[(x, 3)])
    shape = [1 if cos.shape[0] == 1 else x.shape[0], 1, x.shape[2], pairs]
    cos, sin = (each.unsqueeze(1).broadcast_to(shape) for each in (cos, sin))
    second, step = (1, 2) if interleaved else (pairs, 1)
    a, b = x.slice(3, 0, pairs, step), x.slice(3, second, pairs, step)
    turned = stack([a * cos - b * sin, a * sin + b * cos], 4 if interleaved else 3).merge_axes(3)
    return concat([turned, x[..., 2 * pairs :]], 3).reshape_unchecked(x.shape)


def angles_at(cache: Tensor, positions: Tensor) -> Tensor:
    require_rank("a cache of angles", cache, 2)
    count, message = cache.shape[0], "a position is out of range for a cache of {} angles"
    cache.graph.require(
        (positions >= 0) & (positions < count), message, count, code="invalid-value"
    )
    return gather(cache, [positions])


@op("RotaryEmbedding", since=23)
def rotary_embedding(
    x: Tensor,
    cos: Tensor,
    sin: Tensor,
    positions: Tensor | None = None,
    *,
    interleaved: int,
    num_heads: int | None,
    rotary_embedding_dim: int,
) -> Tensor:
    heads = split_heads("the input", x, num_heads)
    if positions is not None:
        cos, sin = angles_at(cos, positions), angles_at(sin, positions)
    pairs = (rotary_embedding_dim or heads.shape[3]) // 2
    y = rotate(heads, cos[..., :pairs], sin[..., :pairs], interleaved)
    return merge_heads(y) if x.rank == 3 else y
