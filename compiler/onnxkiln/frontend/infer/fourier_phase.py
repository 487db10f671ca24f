"""Recognises the phase of a Fourier transform, which PyTorch exports as an inexact `atan2`.

    a = Atan(im / re)
    Where(re < 0, Where(im > 0, a + pi, a - pi), a)

That is -pi where PyTorch gives +pi, if `im` is 0, and NaN where PyTorch gives 0, if both are. Other
data hardly meets those cases. But a real signal's first bin is always real, and silence is 0.
"""

from __future__ import annotations

import math
from collections.abc import Mapping

from onnxkiln.frontend.values import Known
from onnxkiln.ir import Op, Value
from onnxkiln.prims import Tensor, apply, kiln, where

_TRANSFORMS = ("STFT", "DFT")
_MOST_STEPS = 32  # from the transform to the phase


def true_phase(op: Op, values: Mapping[Value, Known]) -> Tensor | None:
    """The angle, if `op` ends that pattern and both parts come from a transform."""

    def is_constant(value: Value, number: float) -> bool:
        tensor = values.get(value)
        found = tensor.const if isinstance(tensor, Tensor) and tensor.size == 1 else None
        return found is not None and math.isclose(found.item(), number, rel_tol=1e-3)

    def operand_of(value: Value, op_type: str, constant: float) -> Value | None:
        """`x`, if `value` is `op_type(x, constant)`."""
        operands = _operands(value, op_type, 2)
        return operands[0] if operands and is_constant(operands[1], constant) else None

    if op.name != "onnx.Where" or len(op.operands) != 3 or "onnx.domain" in op.attrs:
        return None
    is_left, turned, angle = op.operands
    slope, halves = _operands(angle, "Atan", 1), _operands(turned, "Where", 3)
    if not (slope and halves and (parts := _operands(slope[0], "Div", 2))):
        return None
    is_above, upper, lower = halves
    found = [
        operand_of(is_above, "Greater", 0),
        operand_of(is_left, "Less", 0),
        operand_of(upper, "Add", math.pi),
        operand_of(lower, "Sub", math.pi),
    ]
    imag, real = map(values.get, parts)
    if found != [*parts, angle, angle]:
        return None
    if not (isinstance(imag, Tensor) and isinstance(real, Tensor)):
        return None
    if not (imag.rank and imag.shape == real.shape and _is_spectrum(imag) and _is_spectrum(real)):
        return None
    return _atan2(imag.widened(), real.widened()).stored_as(real.dtype)


def _operands(value: Value, op_type: str, count: int) -> tuple[Value, ...]:
    op = value.op
    return op.operands if op and op.name == f"onnx.{op_type}" and len(op.operands) == count else ()


def _is_spectrum(x: Tensor) -> bool:
    """Whether a transform computed its elements, which have since only been moved or scaled."""
    for _ in range(_MOST_STEPS):
        if (op := x.value.op) is None:
            return False
        if op.loc.op_type in _TRANSFORMS:
            return True
        is_scaling = op.attrs.get("fn") in ("cast", "mul", "div") and op.name == kiln.MAP
        if not (is_scaling or op.name in kiln.VIEWS or op.name == kiln.GATHER):
            return False
        x = x.operand(0)
    return False


def _atan2(y: Tensor, x: Tensor) -> Tensor:
    """A zero counts as positive, as its sign comes from the order of a sum."""
    slope = where(x.eq(0), where(y.eq(0), 0, y * math.inf), y / x)
    angle = apply("atan", slope)
    return where(x < 0, where(y < 0, angle - math.pi, angle + math.pi), angle)
