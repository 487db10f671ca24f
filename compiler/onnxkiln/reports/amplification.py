"""How far a quantised model moves for no good reason.

A value that rounds the other way is off by a whole step, and that tips more values in each layer.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from onnxkiln.reports.comparison import compare
from onnxkiln.reports.reference import Reference

NOTE = "this model rounds its activations, which amplifies the least difference"
_NUDGE = 1e-5
_ALLOWANCE, _MOST_TOLERATED = 2, 0.25


def allow_for_rounding(
    reference: Reference, inputs: Mapping[str, Any], expected: Sequence[Any], tolerance: float
) -> tuple[float, str]:
    """A tolerance that follows ONNX Runtime's own change on nudged inputs, and a note on that."""
    rng = np.random.default_rng(0)
    nudged = {
        name: x + x * _NUDGE * rng.standard_normal(x.shape, np.float32)
        for name, x in inputs.items()
        if isinstance(x, np.ndarray) and x.dtype == np.float32 and x.ndim
    }
    if not nudged:
        return tolerance, NOTE
    outputs = zip(reference.run({**inputs, **nudged}), expected, strict=True)
    change = max(compare(*pair).relative_error or 0.0 for pair in outputs)
    note = f"{NOTE}: inputs {_NUDGE:g} apart move {reference.name} itself by {change:.2g}"
    return max(tolerance, min(round(_ALLOWANCE * change, 3), _MOST_TOLERATED)), note
