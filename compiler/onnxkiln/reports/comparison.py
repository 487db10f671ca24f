"""How far one output is from another."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

TOLERANCE = 1e-3
_NARROW_TOLERANCE = 1e-2  # for floats whose own rounding is about as large as the tolerance
_SMALLEST_SCALE = 1e-4  # below this root mean square, an error is judged as an absolute one


@dataclass(frozen=True)
class Difference:
    problem: str | None = None  # why it is too large
    relative_error: float | None = None  # in the L2 norm
    max_abs_error: float | None = None


def compare(actual: Any, expected: Any) -> Difference:
    """Floats may differ a little, and nothing else may. Takes arrays, lists of them, or None."""
    if _kind(actual) != _kind(expected):
        return Difference(f"it is {_kind(actual)}, not {_kind(expected)}")
    if isinstance(expected, list):
        differences = map(compare, actual, expected)
        return max(differences, key=_severity, default=Difference())
    if expected is None:
        return Difference()
    if "float" not in expected.dtype.name:
        wrong = np.count_nonzero(actual != expected)
        return Difference(f"{wrong:,} of {expected.size:,} elements differ" if wrong else None)

    tolerance = TOLERANCE if expected.itemsize >= 4 else _NARROW_TOLERANCE
    actual, expected = actual.astype(np.float64).ravel(), expected.astype(np.float64).ravel()
    finite = np.isfinite(actual) & np.isfinite(expected)
    if not np.array_equal(actual[~finite], expected[~finite], equal_nan=True):
        return Difference("its NaNs or infinities differ")
    # Scaled first, so that neither differences nor their squares overflow.
    unit = max(np.abs(each[finite]).max(initial=1.0) for each in (actual, expected))
    errors = np.abs(actual[finite] / unit - expected[finite] / unit)
    floor = _SMALLEST_SCALE * np.sqrt(max(errors.size, 1)) / unit
    relative = float(np.linalg.norm(errors) / max(np.linalg.norm(expected[finite] / unit), floor))
    problem = f"the error is above {tolerance:g}" if relative > tolerance else None
    largest = float(np.finfo(np.float64).max)  # JSON has no infinity
    absolute = float(errors.max(initial=0.0)) * float(unit)
    return Difference(problem, min(relative, largest), min(absolute, largest))


def _severity(difference: Difference) -> tuple[bool, float]:
    return difference.problem is not None, difference.relative_error or 0.0


def _kind(value: Any) -> str:
    if value is None:
        return "absent"
    if isinstance(value, list):
        return f"a sequence of {len(value)}"
    return f"{value.dtype}{list(value.shape)}"
