"""How far one output is from another."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from onnxkiln.basics.records import record

TOLERANCE = 1e-3
_SMALLEST_SCALE = 1e-4  # below this root mean square, an error is judged as an absolute one
_ELEMENT_ALLOWANCE = 10  # how many times the tolerance one element may be off
_TYPICAL = 0.9  # the quantile that stands for the whole: rounding errors follow the larger values
_NOISE = 1e-4  # the share of the largest value below which elements may be left by cancellation
MASK = 1e8  # from here on, a value that is exactly right says nothing about the scale of the rest


class Element(NamedTuple):
    """Where two arrays differ most. JSON has no NaN or infinity, so those are text."""

    position: list[int]
    actual: float | str
    expected: float | str


@record
class Difference:
    problem: str | None = None  # why it is too large
    relative_error: float | None = None  # in the L2 norm
    max_abs_error: float | None = None
    element: Element | None = None  # with a problem that lies in the values


def compare(actual: Any, expected: Any, tolerance: float = TOLERANCE) -> Difference:
    """Floats may differ a little, and nothing else may. Takes arrays, lists of them, or None."""
    if _kind(actual) != _kind(expected):
        return Difference(f"it is {_kind(actual)}, not {_kind(expected)}")
    if isinstance(expected, list):
        differences = (compare(*pair, tolerance) for pair in zip(actual, expected, strict=True))
        return max(differences, key=_severity, default=Difference())
    if expected is None:
        return Difference()
    if "float" not in expected.dtype.name:
        if not (wrong := np.flatnonzero(actual != expected)).size:
            return Difference()
        problem = f"{wrong.size:,} of {expected.size:,} elements differ"
        return Difference(problem, element=_element(actual, expected, wrong[0]))
    return _compare_floats(actual.astype(np.float64), expected.astype(np.float64), tolerance)


def _compare_floats(actual: Any, expected: Any, tolerance: float) -> Difference:
    finite = np.isfinite(actual) & np.isfinite(expected)
    unequal = ~finite & (actual != expected) & ~(np.isnan(actual) & np.isnan(expected))
    if unequal.any():
        first = _element(actual, expected, unequal.argmax())
        return Difference("its NaNs or infinities differ", element=first)
    judged = finite & ~((actual == expected) & (np.abs(expected) >= MASK))
    ours, theirs = actual[judged], expected[judged]
    # Scaled first, so that neither differences nor their squares overflow.
    unit = max(np.abs(each).max(initial=1.0) for each in (ours, theirs))
    errors, sizes = np.abs(ours / unit - theirs / unit), np.abs(theirs / unit)
    floor = _SMALLEST_SCALE / unit
    norm = max(np.linalg.norm(sizes), floor * np.sqrt(max(errors.size, 1)))
    with np.errstate(over="ignore"):
        relative = float(np.linalg.norm(errors) / norm)
    # A few badly wrong values hide in a norm, so each is also held against a typical one.
    typical = np.quantile(sizes[sizes > 0], _TYPICAL, method="lower") if sizes.any() else 0.0
    scale = sizes + max(typical, _NOISE * sizes.max(initial=0.0), floor)
    wrong = np.flatnonzero(errors > _ELEMENT_ALLOWANCE * tolerance * scale)
    problem, element = None, None
    if relative > tolerance or wrong.size:
        worst = errors.argmax() if relative > tolerance else wrong[errors[wrong].argmax()]
        element = _element(actual, expected, np.flatnonzero(judged)[worst])
        problem = f"the error is above {tolerance:g}"
        if relative <= tolerance:
            problem = (
                f"{wrong.size:,} of {expected.size:,} elements differ too much: "
                f"that at {element.position} is {ours[worst]:.6g}, not {theirs[worst]:.6g}"
            )
    largest = float(np.finfo(np.float64).max)  # JSON has no infinity
    absolute = float(errors.max(initial=0.0)) * float(unit)
    return Difference(problem, min(relative, largest), min(absolute, largest), element)


def _element(actual: Any, expected: Any, flat_index: Any) -> Element:
    def value_in(array: Any) -> Any:
        value = array.item(flat_index)
        return str(value) if isinstance(value, float) and not np.isfinite(value) else value

    position = [int(i) for i in np.unravel_index(flat_index, expected.shape)]
    return Element(position, value_in(actual), value_in(expected))


def _severity(difference: Difference) -> tuple[bool, float]:
    return difference.problem is not None, difference.relative_error or 0.0


def _kind(value: Any) -> str:
    if value is None:
        return "absent"
    if isinstance(value, list):
        return f"a sequence of {len(value)}"
    return f"{value.dtype}{list(value.shape)}"
