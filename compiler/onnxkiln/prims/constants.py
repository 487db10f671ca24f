"""Compares large constants without copying them."""

from __future__ import annotations

from collections.abc import Hashable

import numpy as np

from onnxkiln.ir import Array

_SAMPLES = 64
_COMPARED_AT_ONCE = 1 << 20


def sample_of(array: Array) -> Hashable:
    """Equal for equal arrays of numbers, and seldom for others."""
    step = max(array.size // _SAMPLES, 1) | 1
    return array.dtype, array.shape, array.flat[::step].tobytes()


def same_elements(a: Array, b: Array) -> bool:
    """Bit for bit, so that -0 and NaN count as themselves."""
    if (a.dtype, a.shape) != (b.dtype, b.shape):
        return False
    if a.__array_interface__ == b.__array_interface__:
        return True
    bits = f"u{a.itemsize}"
    a, b = np.atleast_1d(a).view(bits), np.atleast_1d(b).view(bits)
    rows = max(_COMPARED_AT_ONCE * len(a) // max(a.size, 1), 1)
    return all(np.array_equal(a[i : i + rows], b[i : i + rows]) for i in range(0, len(a), rows))
