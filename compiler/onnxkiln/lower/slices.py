"""Lets kernels that differ only in where they slice their operands share one function.

An unrolled loop has one such kernel for each step. A later one is given its operands moved along.
"""

from __future__ import annotations

from dataclasses import dataclass

from onnxkiln.ir import Op, Region, Value
from onnxkiln.prims import kiln
from onnxkiln.prims.index_maps import linearize, shape_of
from onnxkiln.prims.queries import beneath_reshapes
from onnxkiln.symbolic import Size


@dataclass
class Slices:
    """Of the operands that a kernel reads through slices alone."""

    origins: tuple[Size, ...]  # for each operand, the element at which its first slice starts
    starts: dict[Op, Size]  # of each slice, in elements from that origin


def slices_in(body: Region) -> Slices:
    readers: dict[Value, list[Op]] = {argument: [] for argument in body.args}
    for op in body.ops:
        if op.name != kiln.RESHAPE:
            for operand in op.operands:
                readers.get(beneath_reshapes(operand), []).append(op)
    origins: list[Size] = []
    starts: dict[Op, Size] = {}
    for ops in readers.values():
        is_sliced = ops and all(op.name == kiln.SLICE for op in ops)
        origins.append(origin := _start(ops[0]) if is_sliced else 0)
        starts |= {op: _start(op) - origin for op in ops if is_sliced}
    return Slices(tuple(origins), starts)


def _start(slice: Op) -> Size:
    return linearize(slice.attrs["starts"], shape_of(slice.operands[0]))
