"""Division, extremes and comparisons of sizes: simplified where provable, else a new atom."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from functools import lru_cache

from onnxkiln.symbolic.dim import (
    Apply,
    Atom,
    Dim,
    Interval,
    Size,
    Symbol,
    bounds,
    exact_quotient,
    free_symbols,
    key_of,
    long_division,
    of_atom,
    terms_of,
    total_of_products,
)
from onnxkiln.symbolic.proofs import at_most


def substitute(size: Size, values: Mapping[Symbol, Size]) -> Size:
    """`size` with symbols replaced, simplified again."""
    if not isinstance(size, Dim) or values.keys().isdisjoint(size.symbols):
        return size
    return _substitute(size, frozenset([(s, values[s]) for s in size.symbols if s in values]))


@lru_cache(maxsize=1 << 14)
def _substitute(size: Dim, pairs: frozenset[tuple[Symbol, Size]]) -> Size:
    values = dict(pairs)

    def replace(atom: Atom) -> Size:
        if isinstance(atom, Apply):
            left, right = substitute(atom.left, values), substitute(atom.right, values)
            return FUNCTIONS[atom.function](left, right)
        assert isinstance(atom, Symbol)
        return values[atom] if atom in values else of_atom(atom)

    terms = size.terms.items()
    return total_of_products((math.prod(map(replace, atoms)), factor) for atoms, factor in terms)


@lru_cache(maxsize=1 << 14)
def floor_div(size: Size, divisor: Size) -> Size:
    if divisor == 0 or size == 0:
        return 0
    if isinstance(size, int) and isinstance(divisor, int):
        return size // divisor
    if isinstance(divisor, int) and divisor < 0:
        return floor_div(-size, -divisor)
    if not _is_positive(divisor, given=size):
        return _divide_by_unknown(size, divisor)
    quotient, rest = long_division(size, divisor)
    return quotient + _divide_rest(rest, divisor)


@lru_cache(maxsize=1 << 14)
def modulo(size: Size, divisor: Size) -> Size:
    """Spelt with floordiv, so that `(i // n) * n + i % n` is `i` by plain arithmetic."""
    return size - floor_div(size, divisor) * divisor


def ceil_div(size: Size, divisor: Size) -> Size:
    """For a positive divisor."""
    return floor_div(size + divisor - 1, divisor)


@lru_cache(maxsize=1 << 14)
def size_min(left: Size, right: Size) -> Size:
    if at_most(left, right):
        return left
    if at_most(right, left):
        return right
    (a, b), (c, d) = bounds(left), bounds(right)
    return _apply("min", *_ordered(left, right), (min(a, c), min(b, d)))


@lru_cache(maxsize=1 << 14)
def size_max(left: Size, right: Size) -> Size:
    if at_most(left, right):
        return right
    if at_most(right, left):
        return left
    (a, b), (c, d) = bounds(left), bounds(right)
    return _apply("max", *_ordered(left, right), (max(a, c), max(b, d)))


@lru_cache(maxsize=1 << 14)
def less(left: Size, right: Size) -> Size:
    if at_most(left, right, 1):
        return 1
    return 0 if at_most(right, left) else _apply("lt", left, right, (0, 1))


def less_equal(left: Size, right: Size) -> Size:
    return 1 - less(right, left)


@lru_cache(maxsize=1 << 14)
def equal(left: Size, right: Size) -> Size:
    if left == right:
        return 1
    if at_most(left, right, 1) or at_most(right, left, 1):
        return 0
    difference = terms_of(left - right)
    if difference.get((), 0) % math.gcd(*(f for atoms, f in difference.items() if atoms)):
        return 0
    return _apply("eq", *_ordered(left, right), (0, 1))


def size_select(condition: Size, if_true: Size, if_false: Size) -> Size:
    return if_false + condition * (if_true - if_false)


def broadcast_size(left: Size, right: Size) -> Size:
    """What two sizes broadcast to, provided that they do."""
    for size, other in ((left, right), (right, left)):
        if other in (1, size):
            return size
    for size, other in sorted(((left, right), (right, left)), key=lambda p: isinstance(p[0], Dim)):
        atom = size.atom if isinstance(size, Dim) else None
        if equal(size, 1) == 0 or (isinstance(atom, Symbol) and substitute(other, {atom: 1}) == 1):
            return size
        if (
            isinstance(atom, Apply)
            and atom.function == "broadcast"
            and other in (atom.left, atom.right)
        ):
            return size
    (a, b), (c, d) = bounds(left), bounds(right)
    return _apply("broadcast", *_ordered(left, right), (min(a, c), max(b, d)))


FUNCTIONS: dict[str, Callable[[Size, Size], Size]] = {
    "floordiv": floor_div,
    "min": size_min,
    "max": size_max,
    "lt": less,
    "eq": equal,
    "broadcast": broadcast_size,
}


def _ordered(left: Size, right: Size) -> tuple[Size, Size]:
    first, second = sorted((left, right), key=lambda size: (isinstance(size, int), key_of(size)))
    return first, second


def _apply(function: str, left: Size, right: Size, interval: Interval) -> Size:
    if interval[0] == interval[1]:
        return int(interval[0])
    return of_atom(Apply(function, left, right, interval))


def _divide_rest(size: Size, divisor: Size) -> Size:
    """`size // divisor` for a positive divisor that divides none of the terms."""
    if at_most(0, size) and at_most(size, divisor, 1):
        return 0
    if not isinstance(divisor, int):
        return _divide_by_unknown(size, divisor)
    if isinstance(size, int):
        return size // divisor
    if carried := size.terms.get((), 0) // divisor:
        return carried + _divide_rest(size - carried * divisor, divisor)
    # (g*a + b) // (g*d) is a // d when 0 <= b < g.
    for common in sorted({math.gcd(f, divisor) for f in size.terms.values()} - {1}, reverse=True):
        multiple, small = long_division(size, common)
        if isinstance(carry := _divide_rest(small, common), int):
            return floor_div(multiple + carry, divisor // common)
    # (a // d + b) // e is (a + b*d) // (d*e).
    for atoms, factor in size.terms.items():
        inner = atoms[0] if len(atoms) == 1 and factor == 1 else None
        if _is_static_quotient(inner):
            assert isinstance(inner, Apply)
            merged = inner.left + (size - of_atom(inner)) * inner.right
            return floor_div(merged, inner.right * divisor)
    low, high = bounds(size)
    if low < 0 and at_most(0, size):
        low = 0
    ends = [end if isinstance(end, float) else end // divisor for end in (low, high)]
    return _apply("floordiv", size, divisor, (ends[0], ends[1]))


def _divide_by_unknown(size: Size, divisor: Size) -> Size:
    is_natural = at_most(0, size) and at_most(0, divisor)
    interval = (0, bounds(size)[1]) if is_natural else (-math.inf, math.inf)
    return _apply("floordiv", size, divisor, interval)


def _is_static_quotient(atom: Atom | None) -> bool:
    return isinstance(atom, Apply) and atom.function == "floordiv" and isinstance(atom.right, int)


def _is_positive(divisor: Size, *, given: Size) -> bool:
    """An index only exists while its extent is positive, and so are that extent's factors."""
    if bounds(divisor)[0] > 0:
        return True
    extents = math.prod(s.extent for s in sorted(free_symbols(given)) if s.extent is not None)
    return at_most(0, divisor) and exact_quotient(extents, divisor) is not None
