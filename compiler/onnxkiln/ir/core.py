"""The one SSA form that every stage uses."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from onnxkiln.diagnostics import Location
from onnxkiln.ir.signature import Signature
from onnxkiln.ir.types import Type

# A value is a bool, int, float, str, Dim, DType, Type, NumPy array or scalar, or a tuple or
# str-keyed dict of these.
Attrs: TypeAlias = dict[str, Any]


class Value:
    """A result of `op`, or an argument of a region where `op` is None."""

    __slots__ = ("op", "type")

    def __init__(self, type: Type, op: Op | None = None) -> None:
        self.type, self.op = type, op

    def __repr__(self) -> str:
        return f"<{self.op.name if self.op else 'argument'}: {self.type}>"


@dataclass(eq=False, slots=True)
class Region:
    """One block. Its last op is the terminator; it may use the values around it."""

    args: list[Value] = field(default_factory=list)
    ops: list[Op] = field(default_factory=list)

    @property
    def yielded(self) -> tuple[Value, ...]:
        return self.ops[-1].operands

    def walk(self) -> Iterator[Op]:
        """Every op in order, each before the ops nested in it."""
        for op in self.ops:
            yield op
            for region in op.regions:
                yield from region.walk()


class Op:
    __slots__ = ("attrs", "loc", "name", "operands", "regions", "results")

    def __init__(
        self,
        name: str,
        operands: Iterable[Value],
        result_types: Iterable[Type],
        attrs: Attrs,
        regions: Iterable[Region],
        loc: Location,
    ) -> None:
        self.name, self.attrs, self.loc = name, attrs, loc
        self.operands = tuple(operands)
        self.regions = tuple(regions)
        results = []
        for type in result_types:  # a comprehension or a `map` takes twice as long
            results.append(Value(type, self))
        self.results: tuple[Value, ...] = tuple(results)

    @property
    def result(self) -> Value:
        (result,) = self.results
        return result

    def __repr__(self) -> str:
        return f"<{self.name} {[value.type for value in self.results]}>"


@dataclass(eq=False)
class Function:
    """Its body ends in `func.return`. One with a signature is an entry: users call it by name."""

    name: str
    body: Region
    attrs: Attrs = field(default_factory=dict)
    loc: Location = field(default_factory=Location)
    signature: Signature | None = None


@dataclass(eq=False)
class Module:
    functions: list[Function]
    attrs: Attrs = field(default_factory=dict)

    @property
    def entries(self) -> list[Function]:
        """Where none has a signature yet, as before inference, the first function is the entry."""
        return [each for each in self.functions if each.signature] or self.functions[:1]

    @property
    def callees(self) -> list[Function]:
        """The other functions: those that a model defines, or the kernels that entries launch."""
        entries = self.entries
        return [each for each in self.functions if each not in entries]


class Builder:
    """Appends ops to a region, each with the current location."""

    def __init__(self, region: Region, loc: Location) -> None:
        self.region, self.loc = region, loc

    def create(
        self,
        name: str,
        operands: Sequence[Value] = (),
        result_types: Sequence[Type] = (),
        attrs: Attrs | None = None,
        regions: Sequence[Region] = (),
    ) -> Op:
        op = Op(name, operands, result_types, attrs or {}, regions, self.loc)
        self.region.ops.append(op)
        return op

    @contextmanager
    def inside(self, region: Region) -> Iterator[Region]:
        outer, self.region = self.region, region
        try:
            yield region
        finally:
            self.region = outer
