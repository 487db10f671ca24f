"""Normalisations."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from onnxkiln.ir import DType
from onnxkiln.ops.convolution import by_channel
from onnxkiln.ops.elementwise import power, stretchable_to
from onnxkiln.ops.pooling import lp_norm
from onnxkiln.ops.registry import Node, op
from onnxkiln.ops.support.arguments import (
    divided,
    require_choice,
    require_positive,
    require_rank,
    with_shape,
)
from onnxkiln.prims import Tensor, sqrt, where


def moments(x: Tensor, axes: Iterable[int]) -> tuple[Tensor, Tensor]:
    """The mean and the variance. The axes stay, with size 1."""
    axes = tuple(axes)
    mean = x.mean(axes, keepdims=True)
    centred = x - mean
    return mean, (centred * centred).mean(axes, keepdims=True)


def stash_dtype(stash_type: int) -> DType:
    """Exporters write 0, which names no type, for the usual one."""
    dtype = DType.from_code(stash_type)
    return dtype if dtype and dtype.is_float else DType.f32


def stashed(x: Tensor, stash_type: int) -> Tensor:
    """`x` in the type in which to take its statistics, which is never narrower than its own."""
    return x.cast(DType.f64) if stash_dtype(stash_type) is DType.f64 else x.widened()


def _standardize(x: Tensor, axes: Iterable[int], epsilon: float) -> Tensor:
    mean, variance = moments(x, axes)
    return (x - mean) * (1 / sqrt(variance + epsilon))


@op("LayerNormalization")
def layer_normalization(
    x: Tensor,
    scale: Tensor,
    bias: Tensor | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> tuple[Tensor, Tensor, Tensor]:
    """Gives the result, the mean and the reciprocal of the standard deviation."""
    x = stashed(x, stash_type)
    mean, variance = moments(x, range(x.axis(axis), x.rank))
    factor = 1 / sqrt(variance + epsilon)
    y = (x - mean) * factor * stretchable_to(scale, x).cast(mean.dtype)
    y = y if bias is None else y + stretchable_to(bias, x).cast(mean.dtype)
    stash = stash_dtype(stash_type)
    return y, mean.cast(stash), factor.cast(stash)


@op("RMSNormalization")
def rms_normalization(
    x: Tensor, scale: Tensor, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> Tensor:
    x = stashed(x, stash_type)
    mean_square = (x * x).mean(range(x.axis(axis), x.rank), keepdims=True)
    y = x * (1 / sqrt(mean_square + epsilon))
    return y * stretchable_to(scale, x).cast(y.dtype)


@op("BatchNormalization")
def batch_normalization(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    mean: Tensor,
    variance: Tensor,
    *,
    epsilon: float,
    momentum: float,
    spatial: int = 1,
    training_mode: int | None = None,
    node: Node,
) -> list[Tensor]:
    """Before opset 14 it is the outputs asked for that tell training from inference."""
    require_rank("the input", x, 1, or_more=True)
    batch = (x if x.rank > 1 else x.unsqueeze(1)).widened()
    shape = batch.shape[1:2] if spatial else batch.shape[1:]
    named = {"scale": scale, "the bias": bias, "the mean": mean, "the variance": variance}
    scale, bias, mean, variance = (
        with_shape(name, each, shape, (batch, 1)).cast(batch.dtype) for name, each in named.items()
    )
    statistics = []
    if any(node.outputs[1:]) if training_mode is None else training_mode:
        axes = [0, *range(1 + len(shape), batch.rank)]
        seen = [each.reshape(shape) for each in moments(batch, axes)]
        pairs = zip((mean, variance), seen, strict=True)
        statistics = [old * momentum + new * (1 - momentum) for old, new in pairs] + seen
        mean, variance = seen
    factor = scale / sqrt(variance + epsilon)
    offset = bias - mean * factor
    lined_up = (*shape, *[1] * (batch.rank - 1 - len(shape)))
    y = batch * factor.reshape(lined_up) + offset.reshape(lined_up)
    return [y.reshape(x.shape), *statistics]


@op("InstanceNormalization")
def instance_normalization(x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float) -> Tensor:
    require_rank("the input", x, 2, or_more=True)
    y = _standardize(x, range(2, x.rank), epsilon)
    return y * by_channel("scale", scale, x) + by_channel("the bias", bias, x)


def _groups(x: Tensor, count: int) -> Tensor:
    require_rank("the input", x, 2, or_more=True)
    require_positive("num_groups", count)
    return x.split_axis(1, count, divided(x, 1, count))


@op("GroupNormalization", since=21)
def group_normalization(
    x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float, num_groups: int, stash_type: int = 1
) -> Tensor:
    groups = _groups(stashed(x, stash_type), num_groups)
    y = _standardize(groups, range(2, x.rank + 1), epsilon).reshape(x.shape).cast(x.widened().dtype)
    return y * by_channel("scale", scale, x) + by_channel("the bias", bias, x)


@op("GroupNormalization", since=18)
def group_normalization_scaled_by_group(
    x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float, num_groups: int
) -> Tensor:
    return instance_normalization(_groups(x, num_groups), scale, bias, epsilon=epsilon).reshape(
        x.shape
    )


@op("MeanVarianceNormalization")
def mean_variance_normalization(x: Tensor, *, axes: Sequence[int], epsilon: float = 1e-9) -> Tensor:
    mean, variance = moments(x, axes or range(x.rank))
    return (x - mean) / (sqrt(variance) + epsilon)


@op("LpNormalization")
def lp_normalization(x: Tensor, *, axis: int, p: int) -> Tensor:
    require_choice("p", p, (1, 2))
    norm = lp_norm(x, p, lambda powers: powers.sum(axis, keepdims=True))
    return where(norm.eq(0), 0, x / norm)


@op("LRN")
def local_response_normalization(
    x: Tensor, *, alpha: float, beta: float, bias: float, size: int
) -> Tensor:
    require_rank("the input", x, 2, or_more=True)
    require_positive("size", size)
    energy = (x * x).pad_axis(1, (size - 1) // 2, size // 2).window(1, size).sum(-1)
    base = bias + alpha / size * energy
    if beta == 0.75:  # nearly every model's choice, and two roots are far cheaper than a power
        return x / (sqrt(base) * sqrt(sqrt(base)))
    return x / power(base, x.graph.constant(beta, DType.f64))
