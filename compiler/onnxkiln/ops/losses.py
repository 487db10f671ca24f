"""The loss functions."""

from __future__ import annotations

from onnxkiln.ir import DType
from onnxkiln.ops.activations import log_softmax
from onnxkiln.ops.registry import op
from onnxkiln.ops.support.arguments import require_choice, require_rank, with_shape
from onnxkiln.prims import Tensor, gather, take_along, where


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
