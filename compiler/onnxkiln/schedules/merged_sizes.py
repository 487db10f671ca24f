"""Symbols that a launch knows only by their sum become one.

In a chain of concatenations each kernel has one more, and so would need longer code of its own.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

from onnxkiln.ir import Op, Region, TensorType, Value
from onnxkiln.schedules.kernels import sizes_in
from onnxkiln.symbolic import Dim, Size, Symbol, substitute, symbol, total

_FEW_SYMBOLS = 4  # so many are not worth a copy


def with_merged_sizes(launch: Op) -> tuple[Op, tuple[Dim, ...], dict[Symbol, Size]]:
    """The launch or a copy of it, its sizes, and the sums that some of those stand for."""
    if len(sizes := sizes_in(launch.regions[0])) <= _FEW_SYMBOLS:
        return launch, sizes, {}
    mentions: defaultdict[Symbol, list[Dim]] = defaultdict(list)
    for dim in dict.fromkeys(_dims_in(launch)):
        for each in dim.symbols:
            mentions[each].append(dim)
    groups = defaultdict(list)
    for each in sorted(mentions):
        if not each.signed:
            groups[tuple(mentions[each])].append(each)
    sums: dict[Symbol, Size] = {}
    dropped: dict[Symbol, Size] = {}
    for dims, (first, *others) in groups.items():
        zeros = dict.fromkeys(others, 0)
        whole = {first: total(symbol(each.name) for each in (first, *others))}
        if others and all(substitute(substitute(dim, zeros), whole) == dim for dim in dims):
            sums |= whole
            dropped |= zeros
    merged = _copy(launch, dropped, {}) if dropped else launch
    return merged, sizes_in(merged.regions[0]), sums


def _dims_in(launch: Op) -> Iterator[Dim]:
    pending: list[Any] = []
    for op in (launch, *launch.regions[0].walk()):
        values = (*op.results, *(each for region in op.regions for each in region.args))
        pending += [*op.attrs.values(), *(value.type for value in values)]
    while pending:
        if isinstance(attr := pending.pop(), Dim):
            yield attr
        elif isinstance(attr, TensorType | tuple):
            pending += attr.shape if isinstance(attr, TensorType) else attr


def _copy(op: Op, sizes: Mapping[Symbol, Size], copies: dict[Value, Value]) -> Op:
    def replaced(attr: Any) -> Any:
        if isinstance(attr, TensorType):
            return TensorType(attr.dtype, replaced(attr.shape))
        if isinstance(attr, tuple):
            return tuple(map(replaced, attr))
        return substitute(attr, sizes) if isinstance(attr, Dim) else attr

    regions = []
    for region in op.regions:
        arguments = [Value(replaced(each.type)) for each in region.args]
        copies.update(zip(region.args, arguments, strict=True))
        regions.append(Region(arguments, [_copy(inner, sizes, copies) for inner in region.ops]))
    operands = [copies.get(value, value) for value in op.operands]
    attrs = {name: replaced(attr) for name, attr in op.attrs.items()}
    copy = Op(op.name, operands, [replaced(v.type) for v in op.results], attrs, regions, op.loc)
    copies.update(zip(op.results, copy.results, strict=True))
    return copy
