"""Turns symbolic sizes and index expressions into arithmetic, and loops over them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import reduce

from onnxkiln.basics.records import record
from onnxkiln.diagnostics import Location
from onnxkiln.ir import Value
from onnxkiln.ir.types import MemRefType, ScalarType
from onnxkiln.loops.builder import LoopBuilder
from onnxkiln.loops.ops import I1, I32, I64, INDEX, element_of, lanes_of, with_lanes
from onnxkiln.symbolic import (
    Apply,
    Atom,
    Dim,
    Size,
    Symbol,
    bounds,
    ceil_div,
    less,
    size_min,
    split_terms,
    stride_of,
    symbol,
)


@record
class Lanes:
    """The lanes that one pass through a loop body covers. Those outside `mask` touch no memory."""

    count: int = 1
    position: Size = 0  # a symbol that stands for each lane's number
    mask: Value | None = None
    known_active: int | None = None  # how many lanes the mask has, if that is constant


SCALAR = Lanes()
_SHORT_STRIDES = 2, 3, 4  # which shuffles follow faster than a gather


class SizeBuilder(LoopBuilder):
    def __init__(self, loc: Location, *, has_fma: bool) -> None:
        super().__init__(loc, has_fma=has_fma)
        self._bound: dict[Atom, Value] = {}
        self._generation = 0
        self._names: dict[tuple[Value, Size | None], Dim] = {}
        self._varying: set[Symbol] = set()

    def bind(self, size: Size, value: Value) -> None:
        assert isinstance(size, Dim) and isinstance(size.atom, Symbol)
        if size.atom in self._bound:  # a loop's carried sizes are bound inside it and after it
            self._generation += 1
        self._bound[size.atom] = value
        if lanes_of(value.type) > 1:
            self._varying.add(size.atom)

    def name(self, value: Value, extent: Size | None) -> Dim:
        """A new symbol for an integer that is not negative, and below `extent`."""
        if (name := self._names.get((value, extent))) is None:
            name = symbol(f"<register {len(self._names)}>", extent=extent)
            self._names[value, extent] = name
            self.bind(name, value)
        return name

    def in_range(self, index: Size, extent: Size) -> Size:
        """The same index, in a form that is known to lie below `extent`."""
        return 0 if extent == 1 else self.name(self.size(index), extent)

    def at_most(self, size: Size, limit: Size) -> Size:
        """The lesser of two sizes that are not negative, as a symbol, which keeps algebra cheap."""
        least = size_min(size, limit)
        return least if isinstance(least, int) else self.name(self.size(least), limit + 1)

    def either(self, condition: Size, if_true: Size, if_false: Size) -> Size:
        """Of two sizes that are not negative, as a symbol. `size_select` would multiply."""
        if isinstance(condition, int):
            return if_true if condition else if_false
        sizes = map(self.size, (if_true, if_false))
        return self.name(self.select(self.condition(condition), *sizes), None)

    def quotient(self, size: Size, divisor: Size, *, rounds_up: bool = False) -> Size:
        """Of sizes that are not negative, in few instructions. A divisor of 0 counts as 1."""
        if isinstance(divisor, int):
            return ceil_div(size, divisor or 1) if rounds_up else size // (divisor or 1)
        positive, dividend = self.apply("arith.maxui", self.size(divisor), 1), self.size(size)
        dividend = self.add(dividend, self.sub(positive, 1)) if rounds_up else dividend
        return self.name(self.apply("arith.divui", dividend, positive), None)

    def varies(self, size: Size | None) -> bool:
        return isinstance(size, Dim) and not self._varying.isdisjoint(size.symbols)

    def size(self, size: Size, element: ScalarType = INDEX) -> Value:
        """A vector if `size` varies between lanes; then `element` must not be `index`."""
        if isinstance(size, int):
            return self.constant(size, element)
        if size.atom is not None:
            return self._atom(size.atom, element)
        key = (size, element, self._generation)
        return self.remembered(key, lambda: self._polynomial(size, element))

    def condition(self, size: Size) -> Value:
        atom = size.atom if isinstance(size, Dim) else None
        if isinstance(atom, Apply) and atom.function in ("lt", "eq"):
            predicate = "slt" if atom.function == "lt" else "eq"
            return self.compare(predicate, self.size(atom.left), self.size(atom.right))
        return self.compare("ne", self.size(size), 0)

    def _polynomial(self, size: Dim, element: ScalarType) -> Value:
        if offset := size.terms.get((), 0):  # last, so that it can become part of an address
            return self.add(self.size(size - offset, element), offset)
        terms, depth = [], self._depths.__getitem__
        for atoms, factor in size.terms.items():
            factors = [self._atom(atom, element) for atom in atoms]
            factors.sort(key=depth)
            if factor != 1:
                factors.insert(0, self.constant(factor, element))
            terms.append(reduce(self.mul, factors))
        return reduce(self.add, sorted(terms, key=depth))

    def _atom(self, atom: Atom, element: ScalarType) -> Value:
        if not isinstance(atom, Apply):
            return self.resize(self._bound[atom], element)
        key = (atom, element, self._generation)
        return self.remembered(key, lambda: self._application(atom, element))

    def _application(self, atom: Apply, element: ScalarType) -> Value:
        ends = (*bounds(atom.left), *bounds(atom.right))
        inner = I64 if element == I32 and max(map(abs, ends)) >= 2**31 else element
        a, b = self.size(atom.left, inner), self.size(atom.right, inner)
        if atom.function in ("lt", "eq"):
            holds = self.compare("slt" if atom.function == "lt" else "eq", a, b)
            value = self.resize(holds, I64 if inner == INDEX else inner, signed=False)
        elif atom.function in ("min", "max"):
            value = self.apply(f"arith.{atom.function}si", a, b)
        elif atom.function == "broadcast":
            value = self.select(self.compare("eq", a, 1), b, a)
        elif less(atom.left, 0) == 0 and less(atom.right, 0) == 0:
            value = self.divide(a, b, signed=False)
        else:
            quotient = self.divide(a, b, signed=True)
            rest = self.select(self.compare("eq", b, 0), 0, self.sub(a, self.mul(quotient, b)))
            opposite = self.compare("slt", self.apply("arith.xori", rest, b), 0)
            rounded_up = self.apply("arith.andi", opposite, self.compare("ne", rest, 0))
            value = self.select(rounded_up, self.sub(quotient, 1), quotient)
        return self.resize(value, element)

    # Loops

    def loop(
        self,
        extent: Size,
        body: Callable[[Size, Sequence[Value]], Sequence[Value]],
        carried: Sequence[Value] = (),
        *,
        within: tuple[Size, Size] | None = None,
    ) -> Sequence[Value]:
        """Runs `body` for each index below `extent`, or only for those `within` a range."""
        start, stop = within or (0, extent)
        if extent == 0:
            return carried
        if (start, stop) == (0, 1):
            return body(0, carried)
        return self.for_range(
            self.size(start),
            self.size(stop),
            carried,
            lambda counter, values: body(self.name(counter, extent), values),
            in_bounds=bounds(extent)[0] > 0,
        )

    def each(
        self, extent: Size, body: Callable[[Size], object], within: tuple[Size, Size] | None = None
    ) -> None:
        """A loop that carries nothing."""

        def step(index: Size, carried: Sequence[Value]) -> Sequence[Value]:
            body(index)
            return carried

        self.loop(extent, step, within=within)

    def when(self, condition: Size, body: Callable[[], object]) -> None:
        def branch() -> None:
            body()

        if isinstance(condition, Dim):
            self.if_else(self.condition(condition), branch)
        elif condition:
            body()

    def lanes(self, count: int, active: Size | None = None) -> Lanes:
        if count == 1:
            return SCALAR
        numbers = self.constant(tuple(range(count)), with_lanes(I32, count))
        if active is None or active == count:
            return Lanes(count, self.name(numbers, count))
        mask = self.pure("vector.create_mask", [self.size(active)], with_lanes(I1, count))
        known = active if isinstance(active, int) else None
        return Lanes(count, self.name(numbers, count if known is None else known), mask, known)

    # Memory

    def load(self, buffer: Value, offset: Size, lanes: Lanes, *, settled: bool = True) -> Value:
        """A scalar if all lanes read the same. Unless `settled`, this function writes there too."""
        element = _element_in(buffer)

        def read(name: str, operands: list[Value], count: int) -> Value:
            type = with_lanes(element, count)
            if name in ("vector.maskedload", "vector.gather"):
                operands += [self._mask(lanes), self.constant(0, type)]
            if settled:
                return self.pure(name, [buffer, *operands], type, reads=True)
            return self.effect(name, [buffer, *operands], [type])[0]

        def contiguous() -> list[Value]:
            name = "vector.maskedload" if lanes.mask else "vector.load"
            return [read(name, [self.size(start)], lanes.count)]

        def picked(stride: int) -> Value:
            """From two halves, which overlap so as to end at the last lane's element."""
            half, overlap = lanes.count * stride // 2, stride - 1
            starts = start, start + half - overlap
            low, high = (read("vector.load", [self.size(each)], half) for each in starts)
            places = range(0, lanes.count * stride, stride)
            return self.shuffle(low, high, (at + overlap * (at >= half) for at in places))

        def scattered() -> list[Value]:
            return [
                read("vector.gather", [self.size(start), self._offsets(spread, lanes)], lanes.count)
            ]

        start, spread, stride = self._address(offset, lanes)
        if spread == 0:
            return read("memref.load", [self.size(start)], 1)
        if isinstance(stride, Dim):
            unit = self.compare("eq", self.size(stride), 1)
            return self.if_else(unit, contiguous, scattered)[0]
        if stride in _SHORT_STRIDES and not lanes.mask and lanes.count % 2 == 0:
            return picked(stride)
        return (contiguous() if stride == 1 else scattered())[0]

    def store(self, buffer: Value, offset: Size, lanes: Lanes, value: Value) -> None:
        start, spread, stride = self._address(offset, lanes)
        place, value = [buffer, self.size(start)], self.splat(value, lanes.count)
        if lanes.count == 1:
            self.effect("memref.store", [value, *place])
        elif stride != 1:
            self.effect(
                "vector.scatter", [*place, self._offsets(spread, lanes), self._mask(lanes), value]
            )
        elif lanes.known_active == 1:
            first = self.pure("vector.extract", [value], _element_in(buffer), static_position=(0,))
            self.effect("memref.store", [first, *place])
        elif lanes.known_active:  # on AMD, a few short stores are far quicker than a masked one
            active = self.shuffle(value, value, range(lanes.known_active))
            self.effect("vector.store", [active, *place])
        elif lanes.mask:
            self.effect("vector.maskedstore", [*place, lanes.mask, value])
        else:
            self.effect("vector.store", [value, *place])

    def view(self, raw: Value, offset: Size, element: ScalarType, length: Size) -> Value:
        """`length` elements that start `offset` bytes into a buffer of bytes."""
        return self.pure(
            "memref.view", [raw, self.size(offset), self.size(length)], MemRefType(element)
        )

    def offset(self, buffer: Value, start: Size) -> Value:
        """The same buffer from the element `start` on."""
        if start == 0:
            return buffer
        return self.pure("kiln.offset", [buffer, self.size(start)], buffer.type)

    def _address(self, offset: Size, lanes: Lanes) -> tuple[Size, Size, Size | None]:
        """The part that all lanes share, the rest, and its stride if it has one."""
        spread, start = split_terms(offset, self._varying)
        stride = stride_of(spread, lanes.position) if isinstance(lanes.position, Dim) else None
        regular = stride is not None and spread == stride * lanes.position
        return start, spread, stride if regular and not self.varies(stride) else None

    def _offsets(self, spread: Size, lanes: Lanes) -> Value:
        """They do not vary along an axis that has at most one element."""
        element = I32 if max(map(abs, bounds(spread))) < 2**31 else I64
        return self.splat(self.size(spread, element), lanes.count)

    def _mask(self, lanes: Lanes) -> Value:
        return lanes.mask or self.constant(True, with_lanes(I1, lanes.count))


def _element_in(buffer: Value) -> ScalarType:
    assert isinstance(buffer.type, MemRefType)
    return element_of(buffer.type.element)
