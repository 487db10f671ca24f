"""Support vector machines."""

from __future__ import annotations

import itertools

import numpy as np

from onnxkiln.diagnostics import ModelError
from onnxkiln.ir import Array, DType
from onnxkiln.ops.ml import ml_op
from onnxkiln.ops.ml.scores import (
    as_matrix,
    as_rows,
    best_label,
    both_classes,
    one_of,
    transform_scores,
)
from onnxkiln.prims import (
    Tensor,
    apply,
    clip,
    concat,
    exp,
    gather,
    matmul,
    repeat,
    sigmoid,
    tanh,
    where,
    while_loop,
)

_MAX_SWEEPS = 100


def _kernel(x: Tensor, vectors: Array, kind: str, parameters: list[float] | None) -> Tensor:
    """Of each sample with each support vector."""
    gamma, offset, degree = [*(parameters or ()), 0.0, 0.0, 0.0][:3]
    columns = x.graph.constant(vectors.T)
    match kind:
        case "LINEAR":
            return matmul(x, columns)
        case "POLY":
            return apply("pow", matmul(x, columns) * gamma + offset, degree)
        case "SIGMOID":
            return tanh(matmul(x, columns) * gamma + offset)
        case "RBF":
            # Expanding the square would allow a matrix product, but loses digits to cancellation.
            differences = x.reshape([x.shape[0], len(vectors.T), 1]) - columns
            return exp((differences * differences).sum(1) * -gamma)
    raise ModelError("invalid-attribute", f"there is no kernel_type {kind!r}")


@ml_op("SVMRegressor")
def svm_regressor(
    x: Tensor,
    *,
    coefficients: list[float] | None,
    kernel_params: list[float] | None,
    kernel_type: str,
    n_supports: int,
    one_class: int,
    post_transform: str,
    rho: list[float] | None,
    support_vectors: list[float] | None,
) -> Tensor:
    features = as_rows(x)
    if n_supports:
        vectors = as_matrix(support_vectors, n_supports, "support_vectors")
        features = _kernel(features, vectors, kernel_type, kernel_params)
    weights = x.graph.constant(as_matrix(coefficients, 1, "coefficients").T)
    scores = matmul(features, weights) + as_matrix(rho, 1, "rho")[0, 0]
    if one_class:
        scores = where(scores > 0, 1, -1, DType.f32)
    return transform_scores(scores, post_transform)


@ml_op("SVMClassifier")
def svm_classifier(
    x: Tensor,
    *,
    classlabels_ints: list[int] | None,
    classlabels_strings: list[str] | None,
    coefficients: list[float] | None,
    kernel_params: list[float] | None,
    kernel_type: str,
    post_transform: str,
    prob_a: list[float] | None,
    prob_b: list[float] | None,
    rho: list[float] | None,
    support_vectors: list[float] | None,
    vectors_per_class: list[int] | None,
) -> tuple[Tensor, Tensor]:
    labels = one_of("class labels", i64=classlabels_ints, string=classlabels_strings)
    graph, classes, offsets = x.graph, len(labels), as_matrix(rho, 1, "rho")
    if not vectors_per_class or not any(vectors_per_class):
        weights = as_matrix(coefficients, classes, "coefficients")
        scores = matmul(as_rows(x), graph.constant(weights.T)) + offsets[0, 0]
        return best_label(scores, labels), transform_scores(scores, post_transform)

    duals = as_matrix(coefficients, classes - 1, "coefficients")
    counts = np.array(vectors_per_class)
    if len(counts) != classes or counts.min() < 0 or counts.sum() != duals.shape[1]:
        raise ModelError("invalid-attribute", "vectors_per_class does not fit the coefficients")
    vectors = as_matrix(support_vectors, duals.shape[1], "support_vectors")
    # One classifier for each pair of classes is positive for the first of the two.
    first, second = np.array(list(itertools.combinations(range(classes), 2))).T
    owners = np.repeat(np.arange(classes), counts)[:, None]
    weights = duals[second - 1].T * (owners == first) + duals[first].T * (owners == second)
    kernel = _kernel(as_rows(x), vectors, kernel_type, kernel_params)
    margins = matmul(kernel, graph.constant(weights)) + offsets
    winners = where(margins > 0, graph.constant(first), second)
    votes = winners.unsqueeze(2).eq(graph.iota(classes)).cast(DType.i32).sum(1)
    if prob_a:
        slopes, shifts = as_matrix(prob_a, 1, "prob_a"), as_matrix(prob_b, 1, "prob_b")
        chances = clip(sigmoid(-(margins * slopes + shifts)), 1e-7, 1 - 1e-7)
        scores = _couple(_pairwise_table(chances, first, second))
    else:
        scores = both_classes(margins) if classes == 2 else margins
    return best_label(votes, labels), transform_scores(scores, post_transform)


def _pairwise_table(chances: Tensor, first: Array, second: Array) -> Tensor:
    """[samples, i, j]: the chance of class i against class j, and 0 on the diagonal."""
    pairs, classes = len(first), second[-1] + 1
    places = np.full((classes, classes), 2 * pairs)
    places[first, second], places[second, first] = np.arange(pairs), pairs + np.arange(pairs)
    choices = concat([chances, 1 - chances], 1).pad_axis(1, 0, 1)
    return gather(choices, [chances.graph.constant(places)], 1)


def _couple(pairwise: Tensor) -> Tensor:
    """Class probabilities from pairwise ones, by the second method of Wu, Lin and Weng (2004).

    It minimises p.Q.p one class at a time. The stopping rule, which is loose, is that of LIBSVM.
    """
    graph, (samples, classes, _) = pairwise.graph, pairwise.shape
    assert isinstance(classes, int)
    columns, against = graph.iota(classes), pairwise.moveaxis(1, 2)
    diagonal = (against * against).sum(2, keepdims=True)
    q = where(columns[:, None].eq(columns), diagonal, -pairwise * against)

    def residuals(p: Tensor) -> Tensor:
        gradient = (q * p[:, None]).sum(2)
        return (p * gradient).sum(1, keepdims=True) - gradient

    def is_unsettled(p: Tensor) -> Tensor:
        return abs(residuals(p)).max(1, keepdims=True) >= 0.005 / classes

    def improve(chosen: Tensor, state: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        change = where(columns.eq(chosen), residuals(state[0]) / diagonal.squeeze(2), 0)
        return [(state[0] + change) / (1 + change.sum(1, keepdims=True))], []

    def sweep(state: list[Tensor]) -> tuple[Tensor, list[Tensor], list[Tensor]]:
        done, p = state
        (improved,), _ = repeat(graph, classes, [p], improve)
        p = where(is_unsettled(p), improved, p)
        return (done + 1 < _MAX_SWEEPS) & is_unsettled(p).max(), [done + 1, p], []

    start = graph.full([samples, classes], 1 / classes, DType.f32)
    (_, result), _ = while_loop(is_unsettled(start).max(), [graph.from_dim(0), start], sweep)
    return result
