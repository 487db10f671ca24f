"""Moves transposes past their users, until they cancel or can no longer move.

A convolution is built channels-last between two transposes, so this carries that layout through
the graph without any op knowing about it.
"""

from __future__ import annotations

from collections.abc import Sequence

from onnxkiln.ir import Op, Shape
from onnxkiln.prims import Tensor, kiln
from onnxkiln.prims.index_maps import count_of, matching_axes, shape_of

Perm = Sequence[int]
_MOST_EPILOGUE_OPS = 6  # that are looked through
_PER_AXIS_ATTRS = ("shape", "starts", "steps", "before", "after")


def inverse(perm: Perm) -> list[int]:
    return [perm.index(axis) for axis in range(len(perm))]


def permuted(x: Tensor, perm: Perm) -> Tensor:
    """A transpose, or a reshape where only axes of size 1 move."""
    if inner := x.made_by(kiln.TRANSPOSE):
        x, perm = x.operand(0), [inner.attrs["perm"][axis] for axis in perm]
    moved = [axis for axis in perm if x.shape[axis] != 1]
    if moved == sorted(moved):
        return x.reshape_unchecked(x.shape[axis] for axis in perm)
    return x.transpose(perm)


def sink_transpose(op: Op, operands: Sequence[Tensor]) -> Tensor | None:
    """`op`, computed in the layout beneath a transposed operand. None if that does not apply."""
    if op.name == kiln.TRANSPOSE:
        return permuted(operands[0], op.attrs["perm"])
    if op.name == kiln.MAP:
        leaders = [x for x in operands if x.size == count_of(op.result)]
    else:
        leaders = list(operands if op.name == kiln.CONCAT else operands[:1])
    transposes = [found for x in leaders if (found := x.made_by(kiln.TRANSPOSE))]
    if not transposes:
        return None
    perm, graph = list(transposes[0].attrs["perm"]), operands[0].graph
    # A product's epilogue keeps its layout, or all later layers would read it with a stride.
    if op.name == kiln.MAP and perm[-1] != max(perm) and any(map(_is_epilogue, leaders)):
        return None
    if op.name == kiln.RESHAPE:
        return _reshape_beneath(op, operands[0], perm)
    attrs, back = dict(op.attrs), inverse(perm)
    if op.name == kiln.GATHER and [x.rank for x in operands[1:]] == [1]:
        beneath = [operands[0].operand(0), operands[1]]
    elif op.name in kiln.AXIS_BLIND:
        beneath = [permuted(x, back) if x.rank else x for x in operands]
    else:
        return None
    for name in attrs.keys() & _PER_AXIS_ATTRS:
        attrs[name] = tuple(attrs[name][axis] for axis in back)
    if "axis" in attrs:
        attrs["axis"] = perm[attrs["axis"]]
    if "axes" in attrs:
        attrs["axes"] = tuple(sorted(perm[axis] for axis in attrs["axes"]))
    result = graph.emit(op.name, beneath, **attrs)
    return permuted(result, [*perm, *range(len(perm), result.rank)])


def _is_epilogue(x: Tensor, depth: int = _MOST_EPILOGUE_OPS) -> bool:
    if (op := x.value.op) is None or op.name not in (kiln.MAP, kiln.RESHAPE) or depth == 0:
        return x.made_by(kiln.CONTRACT) is not None
    whole = [each for each in map(x.operand, range(len(op.operands))) if each.size == x.size]
    # One that has met a convolution's result is a stream between convolutions from there on.
    is_mixed = any(each.made_by(kiln.TRANSPOSE) for each in whole)
    return not is_mixed and any(_is_epilogue(each, depth - 1) for each in whole)


def _reshape_beneath(op: Op, x: Tensor, perm: Perm) -> Tensor | None:
    """Free where the axes that it merges are also neighbours beneath the transpose."""
    shape = shape_of(op.result)
    stored = [axis for axis in inverse(perm) if x.shape[axis] != 1]
    runs = matching_axes(x.shape, shape)
    if not runs or not all(old for old, _ in runs):
        return None
    merges_innermost = len(runs[-1][0]) > 1
    runs = sorted(runs, key=lambda run: max(map(stored.index, run[0])))
    needed, beneath = [axis for old, _ in runs for axis in old], x.operand(0)
    if needed != stored:
        if not merges_innermost:
            return None
        # Read in place, every lane of a vector would need a division to find its element.
        beneath = x.graph.emit(kiln.COPY, [permuted(x, _units(x.shape) + needed)])
    order = _units(shape) + [axis for _, new in runs for axis in new]
    return permuted(beneath.reshape_unchecked(shape[axis] for axis in order), inverse(order))


def _units(shape: Shape) -> list[int]:
    return [axis for axis, size in enumerate(shape) if size == 1]
