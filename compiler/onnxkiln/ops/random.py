"""Random operators. Each element is a hash of its position and of a key that changes per draw."""

from __future__ import annotations

import math
from collections.abc import Iterable

import numpy as np

from onnxkiln.ir import DType, element_count
from onnxkiln.ops.registry import Node, op
from onnxkiln.ops.support.arguments import element_type, require_rank, scalar
from onnxkiln.prims import Graph, Tensor, cos, exp, if_else, kiln, log, sqrt, where
from onnxkiln.symbolic import Size


def _mix(x: Tensor) -> Tensor:
    """The output function of the SplitMix64 generator."""
    x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9
    x = (x ^ (x >> 27)) * 0x94D049BB133111EB
    return x ^ (x >> 31)


def uniform(
    graph: Graph, shape: Iterable[Size], seed: float | None, dtype: DType = DType.f32
) -> Tensor:
    """Values in [0, 1), as f64 if `dtype` is, else as f32. With a seed, all runs draw alike."""
    shape = tuple(shape)
    key = _mix(graph.emit(kiln.NONCE, reproducible=seed is not None))
    key = _mix(key + np.float64(seed or 0).view(np.uint64))
    bits = _mix(graph.iota(element_count(shape)).cast(DType.u64) * 0x9E3779B97F4A7C15 + key)
    if dtype is DType.f64:
        return ((bits >> 11).cast(DType.i64).cast(dtype) * 2.0**-53).reshape(shape)
    return ((bits >> 40).cast(DType.i32).cast(DType.f32) * 2.0**-24).reshape(shape)


@op("RandomUniform")
def random_uniform(
    *, shape: Iterable[Size], dtype: int, low: float, high: float, seed: float | None, node: Node
) -> Tensor:
    to = element_type(dtype)
    return (uniform(node.graph, shape, seed, to) * (high - low) + low).cast(to)


@op("RandomUniformLike")
def random_uniform_like(
    x: Tensor, *, dtype: int | None, low: float, high: float, seed: float | None, node: Node
) -> Tensor:
    code = dtype or x.dtype.code
    return random_uniform(shape=x.shape, dtype=code, low=low, high=high, seed=seed, node=node)


@op("RandomNormal")
def random_normal(
    *, shape: Iterable[Size], dtype: int, mean: float, scale: float, seed: float | None, node: Node
) -> Tensor:
    """By the Box-Muller transform."""
    to = element_type(dtype)
    radius = sqrt(-2 * log(1 - uniform(node.graph, shape, seed, to)))
    angle = uniform(node.graph, shape, seed, to) * math.tau
    return (radius * cos(angle) * scale + mean).cast(to)


@op("RandomNormalLike")
def random_normal_like(
    x: Tensor, *, dtype: int | None, mean: float, scale: float, seed: float | None, node: Node
) -> Tensor:
    code = dtype or x.dtype.code
    return random_normal(shape=x.shape, dtype=code, mean=mean, scale=scale, seed=seed, node=node)


@op("Bernoulli")
def bernoulli(x: Tensor, *, dtype: int | None, seed: float | None) -> Tensor:
    return (uniform(x.graph, x.shape, seed, x.dtype) < x).cast(element_type(dtype or x.dtype.code))


@op("Multinomial")
def multinomial(x: Tensor, *, dtype: int, sample_size: int, seed: float | None) -> Tensor:
    require_rank("the input", x, 2)
    x = x.cast(DType.f64)
    running = exp(x - x.max(1, keepdims=True)).scan("add", 1)
    draws = uniform(x.graph, (x.shape[0], sample_size), seed, DType.f64) * running[:, -1:]
    passed = running[:, None, :-1] <= draws[:, :, None]
    return passed.cast(DType.i64).sum(2).cast(element_type(dtype))


@op("Dropout")
def dropout(
    x: Tensor,
    ratio: Tensor | None = None,
    training_mode: Tensor | None = None,
    *,
    seed: int | None = None,
    node: Node,
) -> list[Tensor]:
    """Only the input `training_mode` drops anything: older opsets are run for inference."""
    graph = x.graph

    def keep_all() -> list[Tensor]:
        return [x, graph.full(x.shape, 1, DType.bool if node.version >= 10 else x.dtype)]

    def drop_some() -> list[Tensor]:
        share = graph.constant(0.5) if ratio is None else scalar(ratio, "ratio")
        graph.require((share >= 0) & (share < 1), "ratio must lie in [0, 1)", code="invalid-value")
        mask = uniform(graph, x.shape, seed) >= share.cast(DType.f32)
        scale = (1 / (1 - share)).cast(x.widened().dtype)
        return [where(mask, x * scale, 0).cast(x.dtype), mask]

    if training_mode is None:
        return keep_all()
    return if_else(scalar(training_mode, "training_mode"), drop_some, keep_all)
