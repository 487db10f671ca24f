"""Linear models."""

from __future__ import annotations

from onnxkiln.diagnostics import ModelError
from onnxkiln.ir import DType
from onnxkiln.ops.ml import ml_op
from onnxkiln.ops.ml.scores import (
    as_matrix,
    as_rows,
    best_label,
    both_classes,
    one_of,
    transform_scores,
)
from onnxkiln.prims import Tensor, concat, matmul


def _affine(x: Tensor, coefficients: list[float], intercepts: list[float], count: int) -> Tensor:
    weights = x.graph.constant(as_matrix(coefficients, count, "coefficients").T)
    return matmul(as_rows(x), weights) + x.graph.constant(intercepts or 0, DType.f32)


@ml_op("LinearRegressor")
def linear_regressor(
    x: Tensor,
    *,
    coefficients: list[float],
    intercepts: list[float],
    post_transform: str,
    targets: int,
) -> Tensor:
    return transform_scores(_affine(x, coefficients, intercepts, targets), post_transform)


@ml_op("LinearClassifier")
def linear_classifier(
    x: Tensor,
    *,
    classlabels_ints: list[int] | None,
    classlabels_strings: list[str] | None,
    coefficients: list[float],
    intercepts: list[float],
    post_transform: str,
) -> tuple[Tensor, Tensor]:
    labels = one_of("class labels", i64=classlabels_ints, string=classlabels_strings)
    count = len(intercepts or labels)
    scores = _affine(x, coefficients, intercepts, count)
    if (count, len(labels)) == (1, 2):
        margins = both_classes(scores)
        scores = concat([1 - scores, scores], 1) if post_transform == "NONE" else margins
        return best_label(margins, labels), transform_scores(scores, post_transform)
    if count != len(labels):
        raise ModelError("invalid-attribute", f"{len(labels)} classes have {count} intercepts")
    return best_label(scores, labels), transform_scores(scores, post_transform)
