"""Questions about the body of a `kiln.kernel` or a `kiln.chain`."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from functools import lru_cache

import numpy as np

from onnxkiln.basics.records import record
from onnxkiln.ir import Op, Region, TensorType, Value, element_count
from onnxkiln.loops.approximations import APPROXIMATIONS
from onnxkiln.loops.ops import F32
from onnxkiln.prims import kiln
from onnxkiln.prims.index_maps import (
    Index,
    count_of,
    linearize,
    result_index,
    shape_of,
    store_path,
    symbols_of,
)
from onnxkiln.prims.queries import anchor_of, symbols_in
from onnxkiln.symbolic import Dim, Size, substitute, symbol


def kind_of(body: Region) -> str:
    if ops_named(body, kiln.KERNEL):
        return "chain"
    anchor = anchor_of(body)
    return anchor.name.removeprefix("kiln.") if anchor else "map"


def ops_named(body: Region, name: str) -> list[Op]:
    return [op for op in body.ops if op.name == name]


def is_empty(body: Region) -> bool:
    """Such a kernel has no loops, and so no schedule."""
    return all(count_of(value) == 0 for value in body.yielded)


def is_costly(op: Op) -> bool:
    return op.name == kiln.MAP and op.attrs["fn"] in APPROXIMATIONS[F32]


def multiply_adds_in(body: Region) -> Size:
    total: Size = 0
    for op in body.walk():
        if op.name == kiln.CONTRACT:
            depth = shape_of(op.operands[0])[op.attrs["batch"] + op.attrs["rows"] :]
            total += count_of(op.result) * element_count(depth)
    return total


@record
class Output:
    """A result, and the movements that lead to it from `core`, which is computed in registers."""

    value: Value
    core: Value
    path: tuple[Op, ...]

    def offset(self, index: Index) -> Size:
        for op in self.path:
            index = result_index(op, index)
        return linearize(index, shape_of(self.value))


def outputs_of(
    body: Region, through: Sequence[str] = (kiln.RESHAPE, kiln.TRANSPOSE)
) -> list[Output]:
    return [Output(value, *store_path(value, through)) for value in body.yielded]


def aligned_values(roots: Sequence[Value]) -> list[Value]:
    """`roots`, and the values that they are computed from element for element."""
    found = dict.fromkeys(roots)
    pending = list(roots)
    while pending:
        value = pending.pop()
        if value.op is not None and value.op.name in (kiln.MAP, kiln.RESHAPE):
            new = [
                v for v in value.op.operands if v not in found and count_of(v) == count_of(value)
            ]
            found.update(dict.fromkeys(new))
            pending += new
    return list(found)


def split_gather_index(op: Op, index: Index) -> tuple[Index, Index, Index]:
    """The parts of a result's index that come before, from, and after the index tensors."""
    start = op.attrs["axis"]
    stop = start + max(len(shape_of(value)) for value in op.operands[1:])
    return index[:start], index[start:stop], index[stop:]


def sizes_in(body: Region) -> tuple[Dim, ...]:
    found = {each for op in body.walk() for each in symbols_in(op)}
    found |= symbols_of(*body.args)
    return tuple(symbol(each.name, signed=each.signed) for each in sorted(found))


def renamed(size: Size, old: Sequence[Dim], new: Sequence[Dim]) -> Size:
    """From the sizes of one kernel to those of another that has the same fingerprint."""
    if old == new:
        return size
    pairs = zip(old, new, strict=True)
    return substitute(size, {each: to for known, to in pairs for each in known.symbols})


def fingerprint(
    launch: Op, sizes: tuple[Dim, ...], starts: Mapping[Op, Size] | None = None
) -> Hashable:
    """Equal for kernels that differ only in their operands, locations and names of sizes.

    `starts` stands in for that attribute of some slices.
    """

    def anonymous(attr: object) -> Hashable:
        if isinstance(attr, TensorType):
            return attr.dtype, anonymous(attr.shape)
        if isinstance(attr, tuple) and sizes:
            return tuple(map(anonymous, attr))
        if isinstance(attr, Dim):
            return _by_position(attr, sizes)
        if isinstance(attr, dict):
            return repr(attr)
        return attr.tobytes() if isinstance(attr, np.ndarray) else attr

    def attributes(op: Op) -> list[Hashable]:
        attrs = op.attrs | {"starts": starts[op]} if starts and op in starts else op.attrs
        return [(name, anonymous(attr)) for name, attr in sorted(attrs.items())]

    (body,) = launch.regions
    numbers = {value: number for number, value in enumerate(body.args)}
    parts = [anonymous(sizes), *attributes(launch), *(anonymous(v.type) for v in body.args)]
    for op in body.ops:
        operands = [numbers[value] for value in op.operands]
        # The operands and attributes decide the types of the results.
        parts.append(
            (op.name, *operands, *([fingerprint(op, sizes)] if op.regions else attributes(op)))
        )
        for result in op.results:
            numbers[result] = len(numbers)
    return tuple(parts)


@lru_cache(maxsize=1 << 12)
def _by_position(size: Dim, sizes: tuple[Dim, ...]) -> Size:
    names = enumerate(each for known in sizes for each in known.symbols)
    return substitute(size, {s: symbol(f"{i} {s.signed}", signed=s.signed) for i, s in names})
