"""A quantiser's last steps, which round, add the zero point and saturate, in fewer instructions."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from onnxkiln.ir import DType, Value
from onnxkiln.loops.builder import LoopBuilder
from onnxkiln.loops.ops import I8, I32
from onnxkiln.microkernels.forms import ROUNDING_OFFSET
from onnxkiln.prims.byte_products import SIGN_BIT
from onnxkiln.prims.constants import constant_of
from onnxkiln.prims.patterns import CONSTANT_SCALAR, mapped, match, named

_OFFSET_BITS = int(np.float32(ROUNDING_OFFSET).view(np.int32))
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
        byte = range(-SIGN_BIT, SIGN_BIT) if numbers["low"] < 0 else range(256)
        if not all(each in byte for each in numbers.values()):
            return None
        return Quantizer(steps, **{name: int(each) for name, each in numbers.items()})

    def codes(self, b: LoopBuilder, steps: Value) -> Value:
        """NaN gives the least, as in ONNX Runtime.

        The bits of a positive float are in its order, so the integers can saturate, which x86 does
        as it narrows them. For that they are moved to the range of u8.
        """
        least = self.low - self.zero - 0.25  # against 0 itself, LLVM takes two instructions
        steps = b.select(b.compare("ogt", steps, least), steps, least)
        bits = b.convert("arith.bitcast", b.add(steps, ROUNDING_OFFSET), I32)
        moved = SIGN_BIT if self.low < 0 else 0
        codes = b.apply("arith.maxsi", b.sub(bits, _OFFSET_BITS - self.zero - moved), 0)
        codes = b.resize(b.apply("arith.minsi", codes, self.high + moved), I8)
        return b.apply("arith.xori", codes, moved) if moved else codes
