"""A quantiser's last steps, which round, add the zero point and saturate, in fewer instructions."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from onnxkiln.ir import DType, Value
from onnxkiln.loops.builder import LoopBuilder
from onnxkiln.loops.ops import I8, I32
from onnxkiln.microkernels.forms import ROUNDING_OFFSET
from onnxkiln.prims.constants import constant_of
from onnxkiln.prims.patterns import CONSTANT_SCALAR, mapped, match, named

_ROUNDED = mapped("round", named("steps").of_type(DType.f32), quantized=True)
_MOVED = mapped("add", _ROUNDED, CONSTANT_SCALAR.named("zero")) | _ROUNDED
_RAISED = mapped("max", _MOVED, CONSTANT_SCALAR.named("low"))
_CODES = mapped("cast", mapped("min", _RAISED, CONSTANT_SCALAR.named("high"))).of_type(
    DType.u8, DType.i8
)


class Quantizer(NamedTuple):
    steps: Value
    zero: int
    low: int
    high: int

    @staticmethod
    def of(codes: Value) -> Quantizer | None:
        if (found := match(_CODES, codes)) is None:
            return None
        steps = found.pop("steps")
        numbers = {"zero": 0} | {n: np.asarray(constant_of(v)).item() for n, v in found.items()}
        if not all(each in range(-128, 256) for each in numbers.values()):
            return None
        return Quantizer(steps, **{name: int(each) for name, each in numbers.items()})

    def codes(self, b: LoopBuilder, steps: Value) -> Value:
        """NaN gives the least, as in ONNX Runtime."""
        low, high = self.low - self.zero, self.high - self.zero
        steps = b.select(b.compare("ogt", steps, low), steps, low)
        steps = b.select(b.compare("olt", steps, high), steps, high)
        bits = b.convert("arith.bitcast", b.add(steps, ROUNDING_OFFSET), I32)
        return b.add(b.resize(bits, I8), self.zero)
