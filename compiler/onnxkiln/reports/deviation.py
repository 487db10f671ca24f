"""The one number by which `precision=auto` holds an output to that of the f32 library."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from onnxkiln.reports.comparison import MASK


def is_float(dtype: np.dtype[Any]) -> bool:
    return "float" in dtype.name


def deviation(actual: Any, expected: Any) -> float:
    """The relative L2 error of floats, and else the share of elements that differ.

    Where sizes differ, what one side lacks counts as 0, or as a label that differs. A sequence has
    the deviation of its worst element.
    """
    if actual is None or expected is None:
        return float(actual is not expected)
    if isinstance(expected, list):
        if len(actual) != len(expected):
            return 1.0
        return max(map(deviation, actual, expected), default=0.0)
    if actual.ndim != expected.ndim:
        return 1.0
    shape = tuple(map(max, actual.shape, expected.shape))
    if is_float(expected.dtype):
        return _relative_error(_padded(actual, shape), _padded(expected, shape))
    common = tuple(map(slice, map(min, actual.shape, expected.shape)))
    count = math.prod(shape)
    return 1 - int(np.count_nonzero(actual[common] == expected[common])) / count if count else 0.0


def _padded(x: Any, shape: tuple[int, ...]) -> Any:
    result = np.zeros(shape)
    result[tuple(map(slice, x.shape))] = x
    return result.ravel()


def _relative_error(actual: Any, expected: Any) -> float:
    if not (np.abs(expected) < MASK).all():
        is_same = (actual == expected) | (np.isnan(actual) & np.isnan(expected))
        judged = ~is_same | (np.abs(expected) < MASK)
        actual, expected = actual[judged], expected[judged]
    with np.errstate(all="ignore"):
        error, norm = (np.einsum("i,i", each, each) for each in (actual - expected, expected))
        relative = math.sqrt(error / norm) if error else 0.0
    return relative if math.isfinite(relative) else math.inf
