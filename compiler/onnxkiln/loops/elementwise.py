"""The primitives' scalar functions, on scalars or vectors."""

from __future__ import annotations

import math
from functools import partial, reduce

from onnxkiln.ir import DType, Value
from onnxkiln.loops.approximations import APPROXIMATIONS
from onnxkiln.loops.builder import LoopBuilder, constant_value
from onnxkiln.loops.ops import I8, I32, I64, register_type

_PREDICATES = {
    "float": {"eq": "oeq", "ne": "une", "lt": "olt", "le": "ole"},
    "signed": {"lt": "slt", "le": "sle"},
    "unsigned": {"lt": "ult", "le": "ule"},
}
_FLOAT_OPS = {
    "div": "arith.divf",
    "rem": "arith.remf",
    "neg": "arith.negf",
    "abs": "math.absf",
    "pow": "math.powf",
    "round": "math.roundeven",
}


def scalar_function(b: LoopBuilder, fn: str, dtype: DType, *xs: Value) -> Value:
    """`dtype` is the type of the last operand."""
    match fn:
        case "add":
            return b.add(*xs)
        case "sub":
            return b.sub(*xs)
        case "mul":
            return b.mul(*xs)
        case "byte_mul":
            return b.mul(b.resize(xs[0], I32, signed=False), b.resize(xs[1], I32))
        case "select":
            return b.select(*xs)
        case "and" | "or" | "xor":
            return b.apply(f"arith.{fn}i", *xs)
        case "eq" | "ne" | "lt" | "le":
            return b.compare(_PREDICATES.get(dtype.kind, {}).get(fn, fn), *xs)
    if not dtype.is_float:
        return _integer_function(b, fn, dtype, *xs)
    if fn in ("min", "max"):
        return extreme(b, fn, *xs)
    if approximation := APPROXIMATIONS[register_type(dtype)].get(fn):
        return approximation(b, *xs)
    return b.apply(_FLOAT_OPS.get(fn, f"math.{fn}"), *xs)


def extreme(b: LoopBuilder, fn: str, *xs: Value) -> Value:
    """Of floats, passing NaN on. Against a constant, as in Relu, that takes one instruction."""
    *tested, winner = sorted(xs, key=lambda x: constant_value(x) is None)
    for x in tested:  # a comparison with NaN fails, so only one that came first stays
        winner = b.select(b.compare("olt" if fn == "min" else "ogt", x, winner), x, winner)
    tested = [x for x in tested if (known := constant_value(x)) is None or math.isnan(known)]
    if not tested:
        return winner
    pairs = zip(tested[::2], (*tested[1::2], tested[-1]), strict=False)
    has_nan = reduce(partial(b.apply, "arith.ori"), (b.compare("uno", *pair) for pair in pairs))
    return b.select(has_nan, tested[0] if len(tested) == 1 else math.nan, winner)


def _integer_function(b: LoopBuilder, fn: str, dtype: DType, *xs: Value) -> Value:
    signed, x, y = dtype.kind == "signed", xs[0], xs[-1]
    match fn:
        case "min" | "max" if dtype is DType.bool:
            return b.apply("arith.andi" if fn == "min" else "arith.ori", x, y)
        case "min" | "max":
            return b.apply(f"arith.{fn}{'si' if signed else 'ui'}", x, y)
        case "neg":
            return b.sub(0, x)
        case "abs":
            return b.apply("arith.maxsi", x, b.sub(0, x)) if signed else x
        case "div":
            return b.divide(x, y, signed=signed)
        case "rem":
            rest = b.sub(x, b.mul(b.divide(x, y, signed=signed), y))
            return b.select(b.compare("eq", y, 0), 0, rest)
    amount = b.apply("arith.minui", y, dtype.bits - 1)
    if fn == "shr" and signed:
        return b.apply("arith.shrsi", x, amount)
    shifted = b.apply("arith.shli" if fn == "shl" else "arith.shrui", x, amount)
    return b.select(b.compare("ult", y, dtype.bits), shifted, 0)


def cast(b: LoopBuilder, x: Value, source: DType, to: DType) -> Value:
    element, signed = register_type(to), source.kind == "signed"
    if source is to:
        return x
    if to is DType.bool:
        return b.compare("une" if source.is_float else "ne", x, 0)
    if source.is_float and to.is_float:
        return b.convert("arith.extf" if to.bits > source.bits else "arith.truncf", x, element)
    if to.is_float:
        return b.convert("arith.sitofp" if signed else "arith.uitofp", x, element)
    if not source.is_float:
        return b.resize(x, element, signed=signed)
    if to is DType.u64:
        return b.convert("arith.fptoui", x, element)
    # Through a wider signed type, so that -1.0 becomes 255 in a u8, as it does in C and NumPy.
    wide = I64 if to in (DType.i64, DType.u32) else I32
    return b.resize(b.convert("arith.fptosi", x, wide), element)


def bitcast(b: LoopBuilder, x: Value, source: DType, to: DType) -> Value:
    if DType.bool in (source, to):
        return cast(b, x, source, to)
    return x if source.is_float == to.is_float else b.convert("arith.bitcast", x, register_type(to))


def from_storage(b: LoopBuilder, x: Value, dtype: DType) -> Value:
    return b.compare("ne", x, 0) if dtype is DType.bool else x


def to_storage(b: LoopBuilder, x: Value, dtype: DType) -> Value:
    return b.resize(x, I8, signed=False) if dtype is DType.bool else x
