"""Tensors whose rank is decided at run time: by an If, a Squeeze, the length of a list of axes.

Such a tensor is `Forked`: it has a variant for each case of a `Choice`. A node that reads it is
built once for each variant, under a branch, and so on until the results are alike again.
"""

from __future__ import annotations

import operator
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import field
from functools import reduce
from types import MappingProxyType
from typing import TypeAlias
from weakref import WeakKeyDictionary

from onnxkiln.basics.records import record
from onnxkiln.diagnostics import Location
from onnxkiln.ir import DType, Region, Shape, TensorType, Type, Value
from onnxkiln.ir.onnx_types import ANY_SIZE, UnrankedType
from onnxkiln.ops.support.sequence_values import Data
from onnxkiln.prims import Graph, Tensor
from onnxkiln.prims.folding import sizes_of
from onnxkiln.symbolic import Size, Symbol, bounds, equal, free_symbols, substitute, symbol

Cases: TypeAlias = frozenset[int]

# For each choice, the cases in which the code that is being built can run.
_ASSUMED: ContextVar[Mapping[Hashable, Cases]] = ContextVar("cases", default=MappingProxyType({}))
# And those that checks have narrowed it to, for the rest of a region.
_CHECKED: WeakKeyDictionary[Graph, dict[Region, dict[Hashable, Cases]]] = WeakKeyDictionary()


@record(eq=False)
class Choice:
    """A scalar whose value at run time is the number of a case."""

    number: Tensor
    origin: Location

    @property
    def graph(self) -> Graph:
        return self.number.graph

    @property
    def size(self) -> Size | None:
        """The number, if it follows from sizes."""
        known = sizes_of(self.number.value)
        return None if known is None else known.item()

    @property
    def key(self) -> Hashable:
        """The same for choices that are bound to fall alike, wherever they were made."""
        return self.number.value if self.size is None else self.size

    def among(self, cases: Cases) -> Tensor:
        if (size := self.size) is not None:
            holds = sum(_is_case(size, case) for case in sorted(cases))
            return self.graph.from_dims([holds], DType.bool, ())
        if self.number.dtype is DType.bool and len(cases) == 1:
            return self.number if 1 in cases else ~self.number
        return reduce(operator.or_, map(self.number.cast(DType.i64).eq, sorted(cases)))

    def possible(self, cases: Iterable[int]) -> list[int]:
        """Without those that the branches around, or the checks so far, rule out."""
        cases, assumed, size = list(cases), self._known().get(self.key), self.size
        left = [case for case in cases if assumed is None or case in assumed]
        if size is not None:
            left = [case for case in left if self.graph.simplified(_is_case(size, case)) != 0]
        return left or cases[:1]  # no run gets here, so any will do

    def require(self, cases: Cases, message: str, *values: Size) -> None:
        """Rules out all but `cases` by a check."""
        self.graph.require(self.among(cases), message, *values)
        left = self._known().get(self.key, cases) & cases
        _CHECKED.setdefault(self.graph, {}).setdefault(self.graph.region, {})[self.key] = left

    def _known(self) -> dict[Hashable, Cases]:
        return {**_ASSUMED.get(), **_CHECKED.get(self.graph, {}).get(self.graph.region, {})}

    @contextmanager
    def assuming(self, cases: Cases) -> Iterator[None]:
        """For a region that is about to be entered."""
        token = _ASSUMED.set({**self._known(), self.key: cases})
        try:
            yield
        finally:
            _ASSUMED.reset(token)

    def sizes_of_one(self, cases: Cases) -> dict[Symbol, Size]:
        """The symbols that must be 1 in these cases."""
        size = self.size
        if size is None:
            return {}

        def can_be(each: Symbol, value: Size) -> bool:
            return any(substitute(_is_case(size, case), {each: value}) != 0 for case in cases)

        natural = (each for each in free_symbols(size) if not each.signed)
        return {s: 1 for s in natural if not (can_be(s, 0) or can_be(s, symbol(s.name) + 2))}


def _is_case(size: Size, case: int) -> Size:
    if bounds(size) == (0, 1) and case in (0, 1):
        return size if case else 1 - size
    return equal(size, case)


@record
class Variant:
    """`data` in a shape that fits it only in some cases."""

    graph: Graph = field(compare=False)
    data: Value
    shape: Shape

    def tensor(self) -> Tensor:
        return self.graph.tensor(self.data).reshape_unchecked(self.shape)

    @property
    def type(self) -> TensorType:
        return TensorType(self.graph.tensor(self.data).dtype, self.shape)


@record(eq=False)
class Forked:
    """Variants differ in rank. Those of a list of sizes may differ in length or value instead, so
    that all that is computed from a `Shape` stays known in each case."""

    choice: Choice
    variants: Mapping[int, Variant]  # a case that is missing has been ruled out by a check

    @property
    def condition(self) -> Tensor:
        return self.choice.number

    @property
    def then(self) -> TensorType:
        return next(iter(self.variants.values())).type

    @property
    def type(self) -> Type:
        types = [variant.type for variant in self.variants.values()]
        if len({len(each.shape) for each in types}) > 1:
            return UnrankedType(types[0].dtype)
        columns = zip(*(each.shape for each in types), strict=True)
        shape = tuple(sizes[0] if len(set(sizes)) == 1 else ANY_SIZE for sizes in columns)
        return TensorType(types[0].dtype, shape)

    def possible(self) -> dict[Cases, Variant]:
        """Each variant that may hold here, the highest rank first."""
        groups = group_cases(self.choice, [self])
        return {cases: self.variants[min(cases)] for cases in groups}

    def narrowed(self) -> Tensor | Forked:
        """Without the variants that cannot hold here; a plain tensor, if only one can."""
        possible = self.possible()
        if len(possible) == 1:
            return next(iter(possible.values())).tensor()
        return Forked(self.choice, {n: x for cases, x in possible.items() for n in sorted(cases)})

    def assume_rank(self, rank: int, reason: str) -> Tensor | Forked:
        """Rules out every other rank by a check."""
        kept = {case: each for case, each in self.variants.items() if len(each.shape) == rank}
        message = f"{describe(self.choice)} must give rank {rank} {reason}"
        self.choice.require(frozenset(kept), message)
        return Forked(self.choice, kept).narrowed()


Outcome: TypeAlias = Data | Forked


def group_cases(choice: Choice, values: Sequence[Forked]) -> list[Cases]:
    """The possible cases of their common choice, joined where all of `values` agree."""
    shared = [case for case in values[0].variants if all(case in x.variants for x in values)]
    groups: dict[tuple[Variant, ...], set[int]] = {}
    for case in choice.possible(shared):
        groups.setdefault(tuple(x.variants[case] for x in values), set()).add(case)
    by_rank = sorted(groups, key=lambda variants: -len(variants[0].shape))
    return [frozenset(groups[variants]) for variants in by_rank]


def describe(choice: Choice) -> str:
    return f"{choice.origin.op_type} '{choice.origin.node}'"
