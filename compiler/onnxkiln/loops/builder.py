"""Builds the ops of the `loops` stage.

A pure op is shared with its equals and placed in the outermost loop that its operands allow, so
LLVM's middle end has nothing left to do. Scalars are splat where they meet a vector.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from typing import Any, TypeAlias

from onnxkiln.diagnostics import Location
from onnxkiln.ir import Builder, DType, Op, Region, Type, Value
from onnxkiln.ir.types import ScalarType
from onnxkiln.loops.ops import (
    FLOAT_PREDICATES,
    I1,
    INDEX,
    INTEGER_PREDICATES,
    bits_of,
    element_of,
    lanes_of,
    with_lanes,
)

Number: TypeAlias = Value | int | float


@dataclass
class _Scope:
    region: Region
    in_bounds: bool  # whether a load of ours is also valid just outside
    known: dict[Hashable, Value] = field(default_factory=dict)


class LoopBuilder(Builder):
    def __init__(self, loc: Location, *, has_fma: bool) -> None:
        super().__init__(Region(), loc)
        self.has_fma = has_fma
        self._scopes = [_Scope(self.region, in_bounds=False)]
        self._depths: dict[Value, int] = {}
        self._constants: dict[Hashable, Value] = {}

    # Placement

    def argument(self, type: Type) -> Value:
        self.region.args.append(value := Value(type))
        self._depths[value] = len(self._scopes) - 1
        return value

    def depth(self, value: Value) -> int:
        return self._depths[value]

    def effect(
        self,
        name: str,
        operands: Sequence[Value] = (),
        types: Sequence[Type] = (),
        regions: Sequence[Region] = (),
        **attrs: Any,
    ) -> tuple[Value, ...]:
        """An op that stays where it is built."""
        self.region.ops.append(op := Op(name, operands, types, attrs, regions, self.loc))
        for result in op.results:
            self._depths[result] = len(self._scopes) - 1
        return op.results

    def pure(
        self, name: str, operands: Sequence[Value], type: Type, *, reads: bool = False, **attrs: Any
    ) -> Value:
        """An op that cannot fail, or, if it `reads`, a load from memory that no longer changes."""
        depth = 0
        for operand in operands:
            if self._depths[operand] > depth:
                depth = self._depths[operand]
        if reads:
            guards = (i for i, scope in enumerate(self._scopes) if not scope.in_bounds)
            depth = max(depth, *guards)
        # By their text, as 0.0 equals -0.0.
        scope, key = self._scopes[depth], (name, *operands, type, repr(attrs) if attrs else None)
        if (value := scope.known.get(key)) is None:
            scope.region.ops.append(op := Op(name, operands, (type,), attrs, (), self.loc))
            value = scope.known[key] = op.results[0]
            self._depths[value] = depth
        return value

    def remembered(self, key: Hashable, build: Callable[[], Value]) -> Value:
        """What `build` gave for `key` before, if that value is still in scope."""
        for scope in self._scopes:
            if (known := scope.known.get(key)) is not None:
                return known
        value = build()
        self._scopes[self._depths[value]].known[key] = value
        return value

    @contextmanager
    def scope(self, *, in_bounds: bool = False) -> Iterator[Region]:
        with self.inside(Region()) as region:
            self._scopes.append(_Scope(region, in_bounds))
            yield region
            self._scopes.pop()

    # Control

    def for_range(
        self,
        start: Number,
        stop: Number,
        initial: Sequence[Value],
        body: Callable[[Value, Sequence[Value]], Sequence[Value]],
        *,
        step: int = 1,
        in_bounds: bool = False,
    ) -> Sequence[Value]:
        limits = [self.lift(each, INDEX) for each in (start, stop, step)]
        with self.scope(in_bounds=in_bounds) as region:
            counter = self.argument(INDEX)
            self.effect("scf.yield", body(counter, [self.argument(v.type) for v in initial]))
        return self.effect("scf.for", [*limits, *initial], [v.type for v in initial], [region])

    def if_else(
        self,
        condition: Value,
        then: Callable[[], Sequence[Value] | None],
        otherwise: Callable[[], Sequence[Value] | None] = lambda: None,
    ) -> Sequence[Value]:
        regions = []
        for branch in (then, otherwise):
            with self.scope() as region:
                self.effect("scf.yield", branch() or ())
            regions.append(region)
        return self.effect("scf.if", [condition], [v.type for v in region.yielded], regions)

    def while_loop(
        self, initial: Sequence[Value], body: Callable[[Sequence[Value]], Sequence[Value]]
    ) -> Sequence[Value]:
        """Runs while the first carried value holds."""
        types = [value.type for value in initial]
        with self.scope() as test:
            carried = [self.argument(type) for type in types]
            self.effect("scf.condition", [carried[0], *carried])
        with self.scope() as step:
            self.effect("scf.yield", body([self.argument(type) for type in types]))
        return self.effect("scf.while", initial, types, [test, step])

    # Values

    def constant(self, value: bool | int | float | tuple[int, ...], type: Type) -> Value:
        if not isinstance(value, int):
            return self._constant(value, type)
        if (known := self._constants.get((value, type))) is None:
            known = self._constants[value, type] = self._constant(value, type)
        return known

    def _constant(self, value: bool | int | float | tuple[int, ...], type: Type) -> Value:
        element = element_of(type)
        if not isinstance(value, tuple):
            if element.is_float or element == I1:
                value = float(value) if element.is_float else bool(value)
            else:
                half = 1 << (element.bits - 1)
                value = (int(value) + half) % (2 * half) - half
        return self.pure("arith.constant", (), type, value=value)

    def lift(self, number: Number, type: Type) -> Value:
        if not isinstance(number, Value):
            return self.constant(number, type)
        return self.splat(number, lanes_of(type))

    def splat(self, value: Value, lanes: int) -> Value:
        if lanes_of(value.type) == lanes:
            return value
        type = with_lanes(element_of(value.type), lanes)
        known = constant_value(value)
        return (
            self.pure("vector.splat", [value], type)
            if known is None
            else self.constant(known, type)
        )

    def unify(self, *numbers: Number) -> list[Value]:
        values = [n for n in numbers if isinstance(n, Value)]
        types = [value.type for value in values]
        if types.count(types[0]) == len(numbers):
            return values
        type = max(types, key=lanes_of)
        return [
            n if isinstance(n, Value) and n.type is type else self.lift(n, type) for n in numbers
        ]

    def apply(self, name: str, *numbers: Number) -> Value:
        """An op whose operands and result all have one type."""
        operands = self.unify(*numbers)
        return self.pure(name, operands, operands[0].type)

    def _arithmetic(self, stem: str, a: Number, b: Number) -> Value:
        if not (isinstance(a, Value) and isinstance(b, Value) and a.type is b.type):
            a, b = self.unify(a, b)
        return self.pure(_arithmetic_name(stem, a.type), (a, b), a.type)

    def add(self, a: Number, b: Number) -> Value:
        return self._arithmetic("add", a, b)

    def sub(self, a: Number, b: Number) -> Value:
        return self._arithmetic("sub", a, b)

    def mul(self, a: Number, b: Number) -> Value:
        return self._arithmetic("mul", a, b)

    def multiply_add(self, a: Number, b: Number, c: Number) -> Value:
        a, b, c = self.unify(a, b, c)
        if self.has_fma and element_of(a.type).is_float:
            return self.apply("math.fma", a, b, c)
        return self.add(self.mul(a, b), c)

    def dot(self, total: Value, a: Value, b: Value, left: DType, right: DType) -> Value:
        return self.pure("kiln.dot", [total, a, b], total.type, left=left, right=right)

    def compare(self, predicate: str, a: Number, b: Number) -> Value:
        a, b = self.unify(a, b)
        floats = element_of(a.type).is_float
        name, table = ("cmpf", FLOAT_PREDICATES) if floats else ("cmpi", INTEGER_PREDICATES)
        type = with_lanes(I1, lanes_of(a.type))
        return self.pure(f"arith.{name}", [a, b], type, predicate=table.index(predicate))

    def select(self, condition: Value, a: Number, b: Number) -> Value:
        a, b = self.unify(a, b)
        lanes = max(lanes_of(condition.type), lanes_of(a.type))
        operands = [self.splat(value, lanes) for value in (condition, a, b)]
        return self.pure("arith.select", operands, operands[1].type)

    def convert(self, name: str, value: Value, element: ScalarType) -> Value:
        return self.pure(name, [value], with_lanes(element, lanes_of(value.type)))

    def reinterpret(self, vector: Value, element: ScalarType) -> Value:
        """The same bits, in other lanes."""
        type = with_lanes(element, bits_of(vector.type) // element.bits)
        return self.pure("vector.bitcast", [vector], type)

    def shuffle(self, first: Value, second: Value, lanes: Iterable[int]) -> Value:
        """Those `lanes` of the two vectors end to end."""
        type = with_lanes(element_of(first.type), len(mask := tuple(lanes)))
        return self.pure("vector.shuffle", [first, second], type, mask=mask)

    def opaque(self, word: Value, *kept: Value) -> Value:
        """The same index, buffer or vector, in a form that LLVM leaves as it is."""
        return self.pure("kiln.opaque", [word, *kept], word.type)

    def resize(self, value: Value, element: ScalarType, *, signed: bool = True) -> Value:
        """From one integer type to another. To and from `index` is always signed."""
        source = element_of(value.type)
        if source == element:
            return value
        if INDEX in (source, element):
            return self.convert("arith.index_cast", value, element)
        extension = "arith.extsi" if signed else "arith.extui"
        return self.convert(
            extension if source.bits < element.bits else "arith.trunci", value, element
        )

    def divide(self, a: Number, b: Number, *, signed: bool) -> Value:
        """Rounds toward zero and never traps: x / 0 is 0, and the least integer / -1 wraps."""
        a, b = self.unify(a, b)
        name = "arith.divsi" if signed else "arith.divui"
        if constant_value(b) not in (None, 0, -1):
            return self.apply(name, a, b)
        if not signed:
            quotient = self.apply(name, a, self.apply("arith.maxui", b, 1))
            return self.select(self.compare("eq", b, 0), 0, quotient)
        risky = self.compare("ule", self.add(b, 1), 1)  # b is 0, or -1
        return self.select(risky, self.mul(a, b), self.apply(name, a, self.select(risky, 1, b)))

    def any_lane(self, mask: Value) -> Value:
        return mask if lanes_of(mask.type) == 1 else self.pure("kiln.any", [mask], I1)

    def fold_lanes(self, vector: Value, combine: Callable[[Value, Value], Value]) -> Value:
        """Combines the lanes into a scalar. Unless their number is a power of two, some twice."""
        element = element_of(vector.type)
        while (count := lanes_of(vector.type)) > 2:
            half = (count + 1) // 2
            masks = range(half), range(count - half, count)
            low, high = (self.shuffle(vector, vector, each) for each in masks)
            vector = combine(low, high)
        if count == 1:
            return vector
        low, high = (
            self.pure("vector.extract", [vector], element, static_position=(i,)) for i in (0, 1)
        )
        return combine(low, high)


@cache
def _arithmetic_name(stem: str, type: Type) -> str:
    return f"arith.{stem}{'f' if element_of(type).is_float else 'i'}"


def constant_value(value: Value) -> bool | int | float | None:
    """The number in every lane, if it is a constant."""
    if value.op is None or value.op.name != "arith.constant":
        return None
    known: bool | int | float | tuple[int, ...] = value.op.attrs["value"]
    return None if isinstance(known, tuple) else known
