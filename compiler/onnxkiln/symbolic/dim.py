"""`Dim`: a canonical integer polynomial over symbols and a few irreducible functions.

Arithmetic returns a plain `int` whenever the result is constant, so `isinstance(size, int)` asks
whether a size is static. `==` compares forms: True proves equality, False proves nothing.
Conditions are sizes that are 0 or 1. Division rounds down; x // 0 is 0 and x % 0 is x.
"""

from __future__ import annotations

import math
import zlib
from collections.abc import Callable, Iterable, Mapping, Set
from functools import cached_property, lru_cache
from typing import TypeAlias

Bound: TypeAlias = int | float  # a float only for the infinities
Interval: TypeAlias = tuple[Bound, Bound]

# No axis is longer. This lets `min(N, INT64_MAX)`, the usual "to the end", simplify to N.
MAX_SIZE = 2**48


class Atom:
    """A factor that polynomial arithmetic cannot look into. `key` identifies and orders it."""

    __slots__ = ("interval", "key", "symbols")
    key: str
    interval: Interval
    symbols: frozenset[Symbol]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Atom) and self.key == other.key

    def __hash__(self) -> int:
        return hash(self.key)

    def __lt__(self, other: Atom) -> bool:
        return self.key < other.key


class Symbol(Atom):
    """A size (at least 0), any integer if `signed`, or a loop index below `extent`."""

    __slots__ = ("extent", "name", "signed")

    def __init__(self, name: str, *, signed: bool = False, extent: Size | None = None) -> None:
        self.name, self.signed, self.extent = name, signed, extent
        self.key = f"{name!r}{'s' * signed}{'' if extent is None else f'<{_key(extent)}>'}"
        self.symbols = frozenset((self,))
        if signed:
            self.interval = (-math.inf, math.inf)
        else:
            self.interval = (0, MAX_SIZE if extent is None else max(bounds(extent)[1] - 1, 0))

    def __repr__(self) -> str:
        return f"Symbol({self.key})"


class Apply(Atom):
    """One of `FUNCTIONS` on two sizes."""

    __slots__ = ("function", "left", "right")

    def __init__(self, function: str, left: Size, right: Size, interval: Interval) -> None:
        self.function, self.left, self.right, self.interval = function, left, right, interval
        self.key = f"{function}({_key(left)},{_key(right)})"
        self.symbols = free_symbols(left) | free_symbols(right)


Monomial: TypeAlias = tuple[Atom, ...]
Terms: TypeAlias = dict[Monomial, int]


class Dim:
    """A size that is not constant. Build one with `symbol` and arithmetic."""

    def __init__(self, terms: Terms) -> None:
        named = sorted(("*".join([atom.key for atom in atoms]), atoms) for atoms in terms)
        self.terms: Terms = {atoms: terms[atoms] for _, atoms in named}
        self.key: str = "+".join([f"{terms[atoms]}*{name}" for name, atoms in named])

    @cached_property
    def symbols(self) -> frozenset[Symbol]:
        return frozenset().union(*(atom.symbols for atoms in self.terms for atom in atoms))

    @cached_property
    def interval(self) -> Interval:
        low: Bound = 0
        high: Bound = 0
        for atoms, factor in self.terms.items():
            interval: Interval = (factor, factor)
            for atom in atoms:
                interval = _interval_product(interval, atom.interval)
            low, high = low + interval[0], high + interval[1]
        return low, high

    @property
    def atom(self) -> Atom | None:
        """The atom that this size consists of, if it is no more than that."""
        (atoms, factor), *others = self.terms.items()
        return atoms[0] if not others and factor == 1 and len(atoms) == 1 else None

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Dim) and self.key == other.key

    def __hash__(self) -> int:
        return hash(self.key)

    def __bool__(self) -> bool:
        raise TypeError(f"the value of {self} is not known until run time")

    def __repr__(self) -> str:
        return self._text

    @cached_property
    def _text(self) -> str:
        from onnxkiln.symbolic.text import format_size

        return format_size(self)

    def __add__(self, other: Size) -> Size:
        return _add(self, other) if isinstance(other, int | Dim) else NotImplemented

    def __mul__(self, other: Size) -> Size:
        return _multiply(self, other) if isinstance(other, int | Dim) else NotImplemented

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Size:
        return self * -1

    def __sub__(self, other: Size) -> Size:
        return self + -other

    def __rsub__(self, other: Size) -> Size:
        return -self + other

    def __floordiv__(self, other: Size) -> Size:
        return floor_div(self, other)

    def __rfloordiv__(self, other: Size) -> Size:
        return floor_div(other, self)

    def __mod__(self, other: Size) -> Size:
        return modulo(self, other)

    def __rmod__(self, other: Size) -> Size:
        return modulo(other, self)


Size: TypeAlias = int | Dim


def symbol(name: str, *, signed: bool = False, extent: Size | None = None) -> Dim:
    return _of_atom(Symbol(name, signed=signed, extent=extent))


def bounds(size: Size) -> Interval:
    """The least and the greatest value that `size` may have."""
    return size.interval if isinstance(size, Dim) else (size, size)


def free_symbols(size: Size) -> frozenset[Symbol]:
    return size.symbols if isinstance(size, Dim) else frozenset()


def substitute(size: Size, values: Mapping[Symbol, Size]) -> Size:
    """`size` with symbols replaced, simplified again."""
    if not isinstance(size, Dim) or not any(each in values for each in size.symbols):
        return size

    def replace(atom: Atom) -> Size:
        if isinstance(atom, Apply):
            left, right = substitute(atom.left, values), substitute(atom.right, values)
            return FUNCTIONS[atom.function](left, right)
        assert isinstance(atom, Symbol)
        return values[atom] if atom in values else _of_atom(atom)

    return _sum(_product(map(replace, atoms)) * factor for atoms, factor in size.terms.items())


def split_terms(size: Size, symbols: Set[Symbol]) -> tuple[Size, Size]:
    """The sum of the terms that mention any of `symbols`, and the sum of the others."""
    if symbols.isdisjoint(free_symbols(size)):
        return 0, size
    terms = _terms(size).items()
    chosen = _of_terms(
        {m: f for m, f in terms if any(not symbols.isdisjoint(a.symbols) for a in m)}
    )
    return chosen, size - chosen


def stride_of(size: Size, index: Dim) -> Size | None:
    """How much `size` grows with each step of the symbol `index`; None if that is irregular."""
    stride = exact_quotient(split_terms(size, index.symbols)[0], index)
    return stride if stride is not None and index.symbols.isdisjoint(free_symbols(stride)) else None


def exact_quotient(size: Size, divisor: Size) -> Size | None:
    """The polynomial q with q * divisor == size, if there is one."""
    if divisor == 0:
        return None
    quotient, rest = _long_division(size, divisor)
    return quotient if rest == 0 else None


@lru_cache(maxsize=1 << 14)
def floor_div(size: Size, divisor: Size) -> Size:
    if divisor == 0 or size == 0:
        return 0
    if isinstance(size, int) and isinstance(divisor, int):
        return size // divisor
    if isinstance(divisor, int) and divisor < 0:
        return floor_div(-size, -divisor)
    if not _is_positive(divisor, given=size):
        low, high = bounds(size)
        natural = low >= 0 and bounds(divisor)[0] >= 0
        return _apply("floordiv", size, divisor, (0, high) if natural else (-math.inf, math.inf))
    quotient, rest = _long_division(size, divisor)
    return quotient + _divide_rest(rest, divisor)


@lru_cache(maxsize=1 << 14)
def modulo(size: Size, divisor: Size) -> Size:
    """Spelt with floordiv, so that `(i // n) * n + i % n` is `i` by plain arithmetic."""
    return size - floor_div(size, divisor) * divisor


def ceil_div(size: Size, divisor: Size) -> Size:
    """For a positive divisor."""
    return floor_div(size + divisor - 1, divisor)


def size_min(left: Size, right: Size) -> Size:
    if _at_most(left, right):
        return left
    if _at_most(right, left):
        return right
    (a, b), (c, d) = bounds(left), bounds(right)
    return _apply("min", *_ordered(left, right), (min(a, c), min(b, d)))


def size_max(left: Size, right: Size) -> Size:
    if _at_most(left, right):
        return right
    if _at_most(right, left):
        return left
    (a, b), (c, d) = bounds(left), bounds(right)
    return _apply("max", *_ordered(left, right), (max(a, c), max(b, d)))


def less(left: Size, right: Size) -> Size:
    if _at_most(left + 1, right):
        return 1
    return 0 if _at_most(right, left) else _apply("lt", left, right, (0, 1))


def less_equal(left: Size, right: Size) -> Size:
    return 1 - less(right, left)


def equal(left: Size, right: Size) -> Size:
    if left == right:
        return 1
    if _at_most(left + 1, right) or _at_most(right + 1, left):
        return 0
    difference = _terms(left - right)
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
        if isinstance(atom, Apply) and atom.function == "broadcast" and other in _operands(atom):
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


def _key(size: Size) -> str:
    return size.key if isinstance(size, Dim) else str(size)


def _ordered(left: Size, right: Size) -> tuple[Size, Size]:
    first, second = sorted((left, right), key=lambda size: (isinstance(size, int), _key(size)))
    return first, second


def _operands(atom: Apply) -> tuple[Size, Size]:
    return atom.left, atom.right


def _terms(size: Size) -> Terms:
    return size.terms if isinstance(size, Dim) else {(): size} if size else {}


def _of_terms(terms: Terms) -> Size:
    terms = {atoms: factor for atoms, factor in terms.items() if factor}
    return Dim(terms) if any(terms) else terms.get((), 0)


def _of_atom(atom: Atom) -> Dim:
    return Dim({(atom,): 1})


def _apply(function: str, left: Size, right: Size, interval: Interval) -> Size:
    if interval[0] == interval[1]:
        return int(interval[0])
    return _of_atom(Apply(function, left, right, interval))


def _sum(sizes: Iterable[Size]) -> Size:
    terms: Terms = {}
    for size in sizes:
        for atoms, factor in _terms(size).items():
            terms[atoms] = terms.get(atoms, 0) + factor
    return _of_terms(terms)


def _product(sizes: Iterable[Size]) -> Size:
    result: Size = 1
    for size in sizes:
        result = result * size
    return result


@lru_cache(maxsize=1 << 16)
def _add(left: Dim, right: Size) -> Size:
    return left if right == 0 else _sum((left, right))


@lru_cache(maxsize=1 << 16)
def _multiply(left: Dim, right: Size) -> Size:
    terms: Terms = {}
    for left_atoms, left_factor in left.terms.items():
        for right_atoms, right_factor in _terms(right).items():
            # A condition is its own square.
            new = (a for a in right_atoms if a.interval != (0, 1) or a not in left_atoms)
            atoms = tuple(sorted((*left_atoms, *new)))
            terms[atoms] = terms.get(atoms, 0) + left_factor * right_factor
    return _of_terms(terms)


def _interval_product(left: Interval, right: Interval) -> Interval:
    corners = [a * b if a and b else 0 for a in left for b in right]
    return min(corners), max(corners)


def _long_division(size: Size, divisor: Size) -> tuple[Size, Size]:
    """(q, r) with size == q * divisor + r, moving into q each term that divides without rest."""
    if isinstance(divisor, int):
        terms = _terms(size).items()
        whole = {atoms: factor // divisor for atoms, factor in terms if factor % divisor == 0}
        return _of_terms(whole), _of_terms({atoms: f for atoms, f in terms if atoms not in whole})
    leading, leading_factor = max(_terms(divisor).items(), key=lambda t: (len(t[0]), t[0]))
    quotient: Size = 0
    rest: Terms = {}
    while size != 0:
        atoms, factor = max(_terms(size).items(), key=lambda t: (len(t[0]), t[0]))
        others = list(atoms)
        for atom in leading:
            if atom in others:
                others.remove(atom)
        if len(others) + len(leading) == len(atoms) and factor % leading_factor == 0:
            step = _of_terms({tuple(others): factor // leading_factor})
            if atoms not in _terms(reduced := size - step * divisor):
                quotient, size = quotient + step, reduced
                continue
        rest[atoms] = rest.get(atoms, 0) + factor
        size = size - _of_terms({atoms: factor})
    return quotient, _of_terms(rest)


def _divide_rest(size: Size, divisor: Size) -> Size:
    """`size // divisor` for a positive divisor that divides none of the terms."""
    if _at_most(0, size) and _at_most(size + 1, divisor):
        return 0
    low, high = bounds(size)
    if not isinstance(divisor, int):
        interval = (0, high) if _at_most(0, size) else (-math.inf, math.inf)
        return _apply("floordiv", size, divisor, interval)
    if isinstance(size, int):
        return size // divisor
    if carried := size.terms.get((), 0) // divisor:
        return carried + _divide_rest(size - carried * divisor, divisor)
    # (g*a + b) // (g*d) is a // d when 0 <= b < g.
    for common in sorted({math.gcd(f, divisor) for f in size.terms.values()} - {1}, reverse=True):
        multiple, small = _long_division(size, common)
        if isinstance(carry := _divide_rest(small, common), int):
            return floor_div(multiple + carry, divisor // common)
    # (a // d + b) // e is (a + b*d) // (d*e).
    for atoms, factor in size.terms.items():
        inner = atoms[0] if len(atoms) == 1 and factor == 1 else None
        if _is_static_quotient(inner):
            assert isinstance(inner, Apply)
            merged = inner.left + (size - _of_atom(inner)) * inner.right
            return floor_div(merged, inner.right * divisor)
    if low < 0 and _at_most(0, size):
        low = 0
    ends = [end if isinstance(end, float) else end // divisor for end in (low, high)]
    return _apply("floordiv", size, divisor, (ends[0], ends[1]))


def _is_static_quotient(atom: Atom | None) -> bool:
    return isinstance(atom, Apply) and atom.function == "floordiv" and isinstance(atom.right, int)


def _is_positive(divisor: Size, *, given: Size) -> bool:
    """An index only exists while its extent is positive, and so are that extent's factors."""
    if bounds(divisor)[0] > 0:
        return True
    extents = _product(s.extent for s in sorted(free_symbols(given)) if s.extent is not None)
    return _at_most(0, divisor) and exact_quotient(extents, divisor) is not None


def _at_most(left: Size, right: Size) -> bool:
    if isinstance(left, int) and isinstance(right, int):
        return left <= right
    return _is_natural(right - left, _PROOF_DEPTH)


_PROOF_DEPTH = 4
_TRIALS = 6


@lru_cache(maxsize=1 << 16)
def _is_natural(size: Size, depth: int) -> bool:
    """Tries to prove `size >= 0`, replacing one atom at a time by a symbolic bound on it."""
    low, high = bounds(size)
    if low >= 0 or high < 0 or depth == 0 or not isinstance(size, Dim):
        return low >= 0
    if any(_sample(size, trial) < 0 for trial in range(_TRIALS)):
        return False
    for atom in dict.fromkeys(atom for atoms in size.terms for atom in atoms):
        if not _limits(atom, lower=True)[0]:
            continue
        slope, rest = _factor_out(size, atom)
        rising = bounds(slope)[0] >= 0
        if not rising and not _is_natural(-slope, depth - 1):
            continue
        limits, needs_all, scale = _limits(atom, lower=rising)
        # Scaling by a positive number keeps the sign; the slack accounts for rounding.
        proofs = (
            _is_natural(slope * limit + rest * scale + scale - 1, depth - 1) for limit in limits
        )
        if limits and (all(proofs) if needs_all else any(proofs)):
            return True
    return False


def _factor_out(size: Dim, atom: Atom) -> tuple[Size, Size]:
    """(a, b) with size == a * atom + b."""
    slope: Terms = {}
    for atoms, factor in size.terms.items():
        if atom in atoms:
            slope[atoms[: atoms.index(atom)] + atoms[atoms.index(atom) + 1 :]] = factor
    return _of_terms(slope), _of_terms({m: f for m, f in size.terms.items() if atom not in m})


def _sample(size: Size, trial: int) -> int:
    """Its value for some valid choice of the symbols. Most false claims fail on one, quickly."""
    terms = _terms(size).items()
    return sum(math.prod([_sample_atom(atom, trial) for atom in atoms]) * f for atoms, f in terms)


@lru_cache(maxsize=1 << 16)
def _sample_atom(atom: Atom, trial: int) -> int:
    if isinstance(atom, Apply):
        value = FUNCTIONS[atom.function](_sample(atom.left, trial), _sample(atom.right, trial))
        assert isinstance(value, int)
        return value
    assert isinstance(atom, Symbol)
    chance = zlib.crc32(f"{trial}{atom.name}".encode(errors="replace"))
    if atom.extent is not None:
        return max(_sample(atom.extent, trial) - 1, 0) * (trial % 2 if trial < 4 else chance % 2)
    magnitude = 1 + chance % (1009 if trial < 2 else 67)
    return -magnitude if atom.signed and trial % 2 else magnitude


def _limits(atom: Atom, *, lower: bool) -> tuple[tuple[Size, ...], bool, int]:
    """Bounds on `atom * scale`: (candidates, whether only their worst is one, scale)."""
    if isinstance(atom, Symbol):
        if atom.extent is not None:
            return (0 if lower else atom.extent - 1,), False, 1
    elif isinstance(atom, Apply):
        if atom.function in ("min", "max"):
            return _operands(atom), lower == (atom.function == "min"), 1
        if atom.function == "floordiv" and isinstance(atom.right, int):
            return (atom.left - (atom.right - 1) * lower,), False, atom.right
    return (), False, 1
