"""What the models share: reading rows and attributes, and turning scores into results."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from onnxkiln.diagnostics import ModelError
from onnxkiln.ir import Array, DType
from onnxkiln.prims import Tensor, argmax, concat, exp, gather, log, sigmoid, sqrt, where


def as_rows(x: Tensor, dtype: DType = DType.f32) -> Tensor:
    """A matrix with a sample in each row. A vector is one sample."""
    if x.rank not in (1, 2):
        raise ModelError("shape-mismatch", f"the samples must be a vector or a matrix, not {x}")
    return x.with_rank(2).cast(dtype)


def as_matrix(values: Sequence[float] | None, rows: int, name: str) -> Array:
    if not values or rows <= 0 or len(values) % rows:
        message = f"{name} has {len(values or ())} values, which do not make {rows} equal rows"
        raise ModelError("invalid-attribute", message)
    return np.array(values, np.float32).reshape(rows, -1)


def one_of(what: str, **choices: Sequence[Any] | Array | None) -> Array:
    """The one attribute that is set. Each keyword is the element type of a list, or `tensor`."""
    if any(isinstance(each, np.ndarray) and each.ndim != 1 for each in choices.values()):
        raise ModelError("invalid-attribute", f"the {what} must be a vector")
    given = [(kind, each) for kind, each in choices.items() if each is not None and len(each)]
    if len(given) != 1:
        raise ModelError("invalid-attribute", f"exactly one attribute must give the {what}")
    kind, values = given[0]
    return np.asarray(values, None if kind == "tensor" else DType[kind].numpy)


def best_label(scores: Tensor, labels: Array) -> Tensor:
    return gather(scores.graph.constant(labels), [argmax(scores, 1).squeeze(1)])


def both_classes(margin: Tensor) -> Tensor:
    """The scores of two classes, from a column that is positive for the second."""
    return concat([-margin, margin], 1)


def transform_scores(scores: Tensor, name: str) -> Tensor:
    match name:
        case "NONE":
            return scores
        case "LOGISTIC":
            return sigmoid(scores)
        case "SOFTMAX" | "SOFTMAX_ZERO":
            powers = exp(scores - scores.max(1, keepdims=True))
            if name == "SOFTMAX_ZERO":
                powers = where(abs(scores) > 1e-7, powers, 0)
            return powers / powers.sum(1, keepdims=True)
        case "PROBIT":
            return _inverse_erf(scores * 2 - 1) * math.sqrt(2)
    raise ModelError("invalid-attribute", f"there is no post_transform {name!r}")


def _inverse_erf(x: Tensor) -> Tensor:
    """Winitzki's approximation, with which ONNX's reference defines PROBIT."""
    shape = 0.147
    logarithm = log((1 - x) * (1 + x))
    middle = logarithm / 2 + 2 / (math.pi * shape)
    magnitude = sqrt(sqrt(middle * middle - logarithm / shape) - middle)
    return where(x < 0, -magnitude, magnitude)
