"""Dropout and the loss functions."""

from __future__ import annotations

from onnxkiln.ir import DType
from onnxkiln.ops.activations import log_softmax
from onnxkiln.ops.arguments import require_choice, require_rank, scalar, with_shape
from onnxkiln.ops.random import uniform
from onnxkiln.ops.registry import Node, op
from onnxkiln.prims import Tensor, gather, if_else, take_along, where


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


@op("NegativeLogLikelihoodLoss")
def negative_log_likelihood(
    x: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    *,
    reduction: str,
    ignore_index: int | None = None,
) -> Tensor:
    require_choice("reduction", reduction, ("none", "sum", "mean"))
    require_rank("the input", x, 2, or_more=True)
    graph, x, classes = x.graph, x.widened(), x.shape[1]
    target = with_shape("the target", target, [x.shape[0], *x.shape[2:]]).cast(DType.i64)
    ignored = graph.constant(False) if ignore_index is None else target.eq(ignore_index)
    valid = ignored | ((target >= 0) & (target < classes))
    graph.require(valid, "a target is not one of the {} classes", classes, code="invalid-value")
    weights = graph.full(target.shape, 1, x.dtype)
    if weight is not None:
        weights = gather(with_shape("the weights", weight, [classes]), [target]).widened()
    loss = where(ignored, 0, -take_along(x, target.unsqueeze(1), 1).squeeze(1) * weights)
    if reduction == "mean":
        return loss.sum() / where(ignored, 0, weights).sum()
    return loss.sum() if reduction == "sum" else loss


@op("SoftmaxCrossEntropyLoss")
def softmax_cross_entropy(
    scores: Tensor,
    labels: Tensor,
    weights: Tensor | None = None,
    *,
    reduction: str,
    ignore_index: int | None = None,
) -> tuple[Tensor, Tensor]:
    logs = log_softmax(scores, 1)
    loss = negative_log_likelihood(
        logs, labels, weights, reduction=reduction, ignore_index=ignore_index
    )
    return loss, logs
