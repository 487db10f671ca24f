"""Transcendental functions on vectors. NaN and the infinities keep their meaning.

The coefficients for f32 are minimax fits of the relative error, and most for f64 are Taylor's. The
tests hold each function to its bound.
"""

from __future__ import annotations

from onnxkiln.ir.types import ScalarType
from onnxkiln.loops.approximations import exponential, hyperbolic, powers, trigonometric
from onnxkiln.loops.approximations.floats import Approximation, in_f64
from onnxkiln.loops.ops import F32, F64

_IN_BOTH: dict[str, Approximation] = {
    "exp": exponential.exp,
    "expm1": exponential.expm1,
    "log": exponential.log,
    "log1p": exponential.log1p,
    "sin": trigonometric.sin,
    "cos": trigonometric.cos,
    "tan": trigonometric.tan,
    "asin": trigonometric.asin,
    "acos": trigonometric.acos,
    "atan": trigonometric.atan,
    "atanh": hyperbolic.atanh,
}
_IN_F64: dict[str, Approximation] = {
    "sinh": hyperbolic.sinh,
    "cosh": hyperbolic.cosh,
    "asinh": hyperbolic.asinh,
    "acosh": hyperbolic.acosh,
}
APPROXIMATIONS: dict[ScalarType, dict[str, Approximation]] = {
    F32: {
        **_IN_BOTH,
        **{name: in_f64(function) for name, function in _IN_F64.items()},
        "tanh": hyperbolic.tanh_of_f32,
        "erf": hyperbolic.erf_of_f32,
        "pow": powers.power_of_f32,
    },
    F64: {
        **_IN_BOTH,
        **_IN_F64,
        "tanh": hyperbolic.tanh,
        "erf": hyperbolic.erf,
        "pow": powers.power_of_f64,
    },
}
