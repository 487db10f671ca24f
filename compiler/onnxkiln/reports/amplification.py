"""How far a quantised model moves for no good reason.

A value that rounds the other way is off by a whole step, and that tips more values in each layer.
"""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from onnx import NodeProto

from onnxkiln.reports.comparison import compare
from onnxkiln.reports.reference import InputsRefused, Reference
from onnxkiln.reports.reference_model import nested
from onnxkiln.target import resolve_target

_NOTE = "this model rounds its activations, which amplifies the least difference"
_SATURATION = "; without VNNI, as here, ONNX Runtime's own products of bytes may saturate"
_BYTE_PRODUCTS = re.compile(
    r"QLinear(Conv|MatMul)|QGemm|QAttention|\w+Integer\w*|DynamicQuantizeMatMul"
)
_NUDGE = 1e-5
_ALLOWANCE, _MOST_TOLERATED = 2, 0.25


def allow_for_rounding(
    reference: Reference, names: Sequence[str], inputs: Mapping[str, Any], expected: Sequence[Any]
) -> tuple[dict[str, float], str]:
    """For each output, a tolerance that follows the reference's own change on nudged inputs.

    Also a note on that.
    """
    rng = np.random.default_rng(0)
    nudged = {
        name: x + x * _NUDGE * rng.standard_normal(x.shape, np.float32)
        for name, x in inputs.items()
        if isinstance(x, np.ndarray) and x.dtype == np.float32 and x.ndim
    }
    note = _NOTE + (_SATURATION if _reference_saturates(reference) else "")
    try:
        moved = reference.run(names, {**inputs, **nudged}) if nudged else None
    except InputsRefused:
        moved = None
    if moved is None:
        return dict.fromkeys(names, 0.0), note
    changes = [compare(*pair).relative_error or 0.0 for pair in zip(moved, expected, strict=True)]
    note += f"; inputs {_NUDGE:g} apart move {reference.name} itself by {max(changes):.2g}"
    allowed = (min(round(_ALLOWANCE * change, 3), _MOST_TOLERATED) for change in changes)
    return dict(zip(names, allowed, strict=True)), note


def _reference_saturates(reference: Reference) -> bool:
    if not reference.name.startswith("ONNX Runtime"):
        return False
    (cpu, *_), nodes = resolve_target("host").cpus, nested(reference.model.proto, NodeProto)
    lacks_vnni = cpu.arch == "x86_64" and not cpu.byte_dot
    return lacks_vnni and any(_BYTE_PRODUCTS.fullmatch(str(node.op_type)) for node in nodes)
