"""`Dim`: a canonical integer polynomial over symbols and a few irreducible functions.

Arithmetic returns a plain `int` whenever the result is constant, so `isinstance(size, int)` asks
whether a size is static. `==` compares forms: True proves equality, False proves nothing.
Conditions are sizes that are 0 or 1. Division rounds down; x // 0 is 0 and x % 0 is x.

Equal forms are one object, so that comparing and hashing them runs no Python code.
"""

from __future__ import annotations

import math
import operator
import threading
import weakref
from collections.abc import Iterable, Set
from functools import cached_property, lru_cache
from typing import Any, TypeAlias, TypeVar

from onnxkiln import symbolic  # division and printing build on this module, so they are found late

Bound: TypeAlias = int | float  # a float only for the infinities
Interval: TypeAlias = tuple[Bound, Bound]

# No axis is longer. This lets `min(N, INT64_MAX)`, the usual "to the end", simplify to N.
MAX_SIZE = 2**48

_T = TypeVar("_T")
_LEAST_SWEPT = 1 << 15


class _Interned:
    """Like a `WeakValueDictionary`, but several times as fast: the dead are dropped in sweeps."""

    def __init__(self) -> None:
        self._references: dict[object, weakref.ref[Any]] = {}
        self._lock, self._sweep_at = threading.Lock(), _LEAST_SWEPT

    def get(self, form: object) -> Any:
        reference = self._references.get(form)
        return reference and reference()

    def add(self, form: object, made: _T) -> _T:
        """`made`, unless another thread was first."""
        with self._lock:
            first: _T | None = self.get(form)
            if first is not None:
                return first
            if len(self._references) >= self._sweep_at:
                self._references = {k: r for k, r in self._references.items() if r() is not None}
                self._sweep_at = max(2 * len(self._references), _LEAST_SWEPT)
            self._references[form] = weakref.ref(made)
        return made


_INTERNED = _Interned()


class Atom:
    """A factor that polynomial arithmetic cannot look into. `key` identifies and orders it."""

    __slots__ = ("__weakref__", "interval", "key", "symbols")
    key: str
    interval: Interval
    symbols: frozenset[Symbol]

    def __lt__(self, other: Atom) -> bool:
        return self.key < other.key


class Symbol(Atom):
    """A size (at least 0), any integer if `signed`, or a loop index below `extent`."""

    __slots__ = ("extent", "name", "signed")
    name: str
    signed: bool
    extent: Size | None

    def __new__(cls, name: str, *, signed: bool = False, extent: Size | None = None) -> Symbol:
        self: Symbol | None = _INTERNED.get(form := (cls, name, signed, extent))
        if self is not None:
            return self
        self = super().__new__(cls)
        self.name, self.signed, self.extent = name, signed, extent
        self.key = f"{name!r}{'s' * signed}{'' if extent is None else f'<{key_of(extent)}>'}"
        self.symbols = frozenset((self,))
        if signed:
            self.interval = (-math.inf, math.inf)
        else:
            self.interval = (0, MAX_SIZE if extent is None else max(bounds(extent)[1] - 1, 0))
        return _INTERNED.add(form, self)

    def __repr__(self) -> str:
        return f"Symbol({self.key})"


class Apply(Atom):
    """One of `FUNCTIONS` on two sizes. `interval` must follow from those alone."""

    __slots__ = ("function", "left", "right")
    function: str
    left: Size
    right: Size

    def __new__(cls, function: str, left: Size, right: Size, interval: Interval) -> Apply:
        self = super().__new__(cls)
        self.function, self.left, self.right, self.interval = function, left, right, interval
        self.key = f"{function}({key_of(left)},{key_of(right)})"
        self.symbols = free_symbols(left) | free_symbols(right)
        return _INTERNED.add((cls, function, left, right), self)


Monomial: TypeAlias = tuple[Atom, ...]
Terms: TypeAlias = dict[Monomial, int]
_KEY = operator.attrgetter("key")


@lru_cache(maxsize=1 << 14)
def _monomial_key(atoms: Monomial) -> str:
    return "*".join(map(_KEY, atoms))


class Dim:
    """A size that is not constant. Build one with `symbol` and arithmetic."""

    terms: Terms
    atom: Atom | None  # that this size consists of, if it is no more than that

    def __new__(cls, terms: Terms) -> Dim:
        self: Dim | None = _INTERNED.get(form := frozenset(terms.items()))
        if self is not None:
            return self
        self = super().__new__(cls)
        if len(terms) == 1:
            ((atoms, factor),) = terms.items()
            self.terms, self.atom = terms, atoms[0] if len(atoms) == factor == 1 else None
        else:
            self.terms = {atoms: terms[atoms] for atoms in sorted(terms, key=_monomial_key)}
            self.atom = None
        return _INTERNED.add(form, self)

    @cached_property
    def key(self) -> str:
        return "+".join([f"{n}*{_monomial_key(atoms)}" for atoms, n in self.terms.items()])

    @cached_property
    def symbols(self) -> frozenset[Symbol]:
        return frozenset().union(*[atom.symbols for atoms in self.terms for atom in atoms])

    @cached_property
    def interval(self) -> Interval:
        low: Bound = 0
        high: Bound = 0
        for atoms, factor in self.terms.items():
            least, most = _monomial_interval(atoms)[:: 1 if factor > 0 else -1]
            low, high = low + least * factor, high + most * factor
        return low, high

    def __bool__(self) -> bool:
        raise TypeError(f"the value of {self} is not known until run time")

    def __repr__(self) -> str:
        return self._text

    @cached_property
    def _text(self) -> str:
        return symbolic.format_size(self)

    def __add__(self, other: Size) -> Size:
        return _add(self, other) if isinstance(other, _SIZES) else NotImplemented

    def __mul__(self, other: Size) -> Size:
        return _multiply(self, other) if isinstance(other, _SIZES) else NotImplemented

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Size:
        return _multiply(self, -1)

    def __sub__(self, other: Size) -> Size:
        return _subtract(self, other) if isinstance(other, _SIZES) else self + -other

    def __rsub__(self, other: Size) -> Size:
        return _subtract(other, self) if isinstance(other, _SIZES) else -self + other

    def __floordiv__(self, other: Size) -> Size:
        return symbolic.floor_div(self, other)

    def __rfloordiv__(self, other: Size) -> Size:
        return symbolic.floor_div(other, self)

    def __mod__(self, other: Size) -> Size:
        return symbolic.modulo(self, other)

    def __rmod__(self, other: Size) -> Size:
        return symbolic.modulo(other, self)


Size: TypeAlias = int | Dim
_SIZES = (int, Dim)


@lru_cache(maxsize=1 << 12)
def symbol(name: str, *, signed: bool = False, extent: Size | None = None) -> Dim:
    return of_atom(Symbol(name, signed=signed, extent=extent))


def bounds(size: Size) -> Interval:
    """The least and the greatest value that `size` may have."""
    return size.interval if isinstance(size, Dim) else (size, size)


def free_symbols(size: Size) -> frozenset[Symbol]:
    return size.symbols if isinstance(size, Dim) else frozenset()


def split_terms(size: Size, symbols: Set[Symbol]) -> tuple[Size, Size]:
    """The sum of the terms that mention any of `symbols`, and the sum of the others."""
    mentioned = free_symbols(size) & symbols
    return _split_terms(size, mentioned) if mentioned else (0, size)


@lru_cache(maxsize=1 << 14)
def _split_terms(size: Size, symbols: frozenset[Symbol]) -> tuple[Size, Size]:
    chosen: Terms = {}
    others: Terms = {}
    for atoms, factor in terms_of(size).items():
        is_other = all(symbols.isdisjoint(atom.symbols) for atom in atoms)
        (others if is_other else chosen)[atoms] = factor
    return of_terms(chosen), of_terms(others)


@lru_cache(maxsize=1 << 14)
def stride_of(size: Size, index: Dim) -> Size | None:
    """How much `size` grows with each step of the symbol `index`; None if that is irregular."""
    stride = exact_quotient(split_terms(size, index.symbols)[0], index)
    return stride if stride is not None and index.symbols.isdisjoint(free_symbols(stride)) else None


def exact_quotient(size: Size, divisor: Size) -> Size | None:
    """The polynomial q with q * divisor == size, if there is one."""
    if divisor == 0:
        return None
    quotient, rest = long_division(size, divisor)
    return quotient if rest == 0 else None


def key_of(size: Size) -> str:
    return size.key if isinstance(size, Dim) else str(size)


def terms_of(size: Size) -> Terms:
    return size.terms if isinstance(size, Dim) else {(): size} if size else {}


def of_terms(terms: Terms) -> Size:
    if 0 in terms.values():
        terms = {atoms: factor for atoms, factor in terms.items() if factor}
    return Dim(terms) if any(terms) else terms.get((), 0)


def of_atom(atom: Atom) -> Dim:
    return Dim({(atom,): 1})


def total(sizes: Iterable[Size]) -> Size:
    terms: Terms = {}
    for size in sizes:
        for atoms, factor in terms_of(size).items():
            terms[atoms] = terms.get(atoms, 0) + factor
    return of_terms(terms)


def total_of_products(pairs: Iterable[tuple[Size, Size]]) -> Size:
    """All at once, as each product and partial sum would be a `Dim` to make."""
    terms: Terms = {}
    for left, right in pairs:
        for right_atoms, right_factor in terms_of(right).items():
            for atoms, factor in terms_of(left).items():
                atoms = _joined(atoms, right_atoms) if right_atoms else atoms
                terms[atoms] = terms.get(atoms, 0) + factor * right_factor
    return of_terms(terms)


@lru_cache(maxsize=1 << 14)
def _joined(left: Monomial, right: Monomial) -> Monomial:
    """A condition is its own square."""
    new = (atom for atom in right if atom.interval != (0, 1) or atom not in left)
    return tuple(sorted((*left, *new), key=_KEY))


@lru_cache(maxsize=1 << 16)
def _add(left: Dim, right: Size) -> Size:
    return _add_multiple(left, right, 1)


@lru_cache(maxsize=1 << 16)
def _subtract(left: Size, right: Size) -> Size:
    return _add_multiple(left, right, -1)


def _add_multiple(left: Size, right: Size, times: int) -> Size:
    terms = terms_of(left).copy()
    for atoms, factor in terms_of(right).items():
        terms[atoms] = terms.get(atoms, 0) + factor * times
    return of_terms(terms)


@lru_cache(maxsize=1 << 16)
def _multiply(left: Dim, right: Size) -> Size:
    return total_of_products([(left, right)])


@lru_cache(maxsize=1 << 14)
def _monomial_interval(atoms: Monomial) -> Interval:
    interval: Interval = (1, 1)
    for atom in atoms:
        corners = [a * b if a and b else 0 for a in interval for b in atom.interval]
        interval = min(corners), max(corners)
    return interval


@lru_cache(maxsize=1 << 14)
def long_division(size: Size, divisor: Size) -> tuple[Size, Size]:
    """(q, r) with size == q * divisor + r, moving into q each term that divides without rest."""
    if isinstance(divisor, int):
        terms = terms_of(size).items()
        whole = {atoms: factor // divisor for atoms, factor in terms if factor % divisor == 0}
        return of_terms(whole), of_terms({atoms: f for atoms, f in terms if atoms not in whole})
    leading, leading_factor = max(terms_of(divisor).items(), key=lambda t: (len(t[0]), t[0]))
    quotient: Size = 0
    rest: Terms = {}
    while size != 0:
        atoms, factor = max(terms_of(size).items(), key=lambda t: (len(t[0]), t[0]))
        others = list(atoms)
        for atom in leading:
            if atom in others:
                others.remove(atom)
        if len(others) + len(leading) == len(atoms) and factor % leading_factor == 0:
            step = of_terms({tuple(others): factor // leading_factor})
            if atoms not in terms_of(reduced := size - step * divisor):
                quotient, size = quotient + step, reduced
                continue
        rest[atoms] = rest.get(atoms, 0) + factor
        size = size - of_terms({atoms: factor})
    return quotient, of_terms(rest)
