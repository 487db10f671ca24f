"""Shortens the way from integers, through floats, back to bytes."""

from __future__ import annotations

import numpy as np

from onnxkiln.ir import DType, Op, Region, Value
from onnxkiln.passes.quantization.dequantized import Dequantized, Kind
from onnxkiln.prims import Graph, Tensor, apply, concat, kiln
from onnxkiln.prims.byte_products import moved_to
from onnxkiln.prims.constants import constant_of, learned_weights, recipe_of
from onnxkiln.prims.patterns import CONSTANT, CONSTANT_SCALAR, mapped, matches, named

BYTES = (DType.u8, DType.i8)
_MOST_DEPTH = 6  # a product with a bias and a clip, or a sum of two inputs


def _is_whole(value: Value) -> bool:
    form = Dequantized.of(value)
    return form is not None and form.dtype.is_integer and not form.count(Kind.SCALE)


_POSITIVE = CONSTANT_SCALAR.where(lambda value: 0 < np.asarray(constant_of(value)) < np.inf)
_DIVIDED = mapped("div", named("x").of_type(DType.f32), _POSITIVE.named("divisor"))
_DEQUANTIZED = mapped(
    "mul", named("steps").where(_is_whole), CONSTANT.named("scale"), quantized=True
)


def without_division(steps: Tensor) -> Tensor:
    """Divides the constants that a quantiser scales integers by, in place of each sum."""
    found = steps.match(_DIVIDED)
    # Bytes that are only scaled have ties, which must round as written.
    if found is None or _scalar_steps(steps)[0].dtype in BYTES:
        return steps
    return _divided(found["x"], found["divisor"], _MOST_DEPTH) or steps


def _divided(x: Tensor, divisor: Tensor, depth: int) -> Tensor | None:
    op = x.value.op
    if x.is_constant:
        return x / divisor
    if op is None or depth == 0:
        return None
    if op.name in kiln.VIEWS:
        inner = _divided(x.operand(0), divisor, depth - 1)
        return inner and x.graph.emit(op.name, [inner], **op.attrs)
    if found := x.match(_DEQUANTIZED):
        return found["steps"] * (found["scale"] / divisor)
    if op.name == kiln.MAP and op.attrs["fn"] in ("add", "max", "min"):
        a, b = (_divided(x.operand(position), divisor, depth - 1) for position in (0, 1))
        attrs = {"contracts": True} if op.attrs["fn"] == "add" else {}
        return apply(op.attrs["fn"], a, b, **attrs) if a and b else None
    return None


def requantized(x: Tensor, dtype: DType) -> Tensor:
    """`x.cast(dtype)`. Bytes that come back unchanged are not converted, and a join joins bytes."""
    source, steps = _scalar_steps(x)
    maps = [each for each in steps if each.value.op and each.value.op.name == kiln.MAP]
    if source.dtype in BYTES and _is_identity(source.dtype, maps, dtype):
        return moved_to(dtype, _replayed(source, [each for each in steps if each not in maps]))
    join = source.made_by(kiln.CONCAT)
    if join is None or len(maps) < len(steps) or source.dtype is not DType.f32:
        return x.cast(dtype)
    pieces = (_replayed(source.operand(i), maps) for i in range(len(join.operands)))
    codes = [moved_to(DType.u8, requantized(piece, dtype)) for piece in pieces]
    return moved_to(dtype, concat(codes, join.attrs["axis"]))


def _scalar_steps(x: Tensor) -> tuple[Tensor, list[Tensor]]:
    """What `x` is made from by views and by maps with constant scalars, and their results."""
    steps: list[Tensor] = []
    while x.dtype not in BYTES and (op := x.value.op) and _is_scalar_step(op):
        steps.insert(0, x)
        x = x.operand(0)
    return x, steps


def _is_scalar_step(op: Op) -> bool:
    are_scalars = all(matches(CONSTANT_SCALAR, each) for each in op.operands[1:])
    return (op.name == kiln.MAP or op.name in kiln.VIEWS) and are_scalars


def _replayed(x: Tensor, steps: list[Tensor]) -> Tensor:
    for step in steps:
        op = step.value.op
        assert op is not None
        others = [x.graph.constant(recipe_of(v) or constant_of(v)) for v in op.operands[1:]]
        x = x.graph.emit(op.name, [x, *others], **op.attrs)
    return x


def _is_identity(source: DType, maps: list[Tensor], target: DType) -> bool:
    """Tries all 256 codes."""
    scratch = Graph(Region(), maps[0].graph.loc) if maps else None
    if scratch is None:
        return False
    weights = learned_weights(
        *(v for each in maps if each.value.op for v in each.value.op.operands)
    )
    if len({each.result.type for each in weights}) < len(weights):
        return False  # two scales, or two zero points, may be equal by chance
    codes = scratch.constant(np.arange(256, dtype=np.uint8).view(source.numpy))
    have, want = _replayed(codes, maps).cast(target).const, moved_to(target, codes).const
    return have is not None and want is not None and np.array_equal(have, want)
