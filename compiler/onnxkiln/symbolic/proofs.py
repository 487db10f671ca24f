"""Proves inequalities between sizes. False only means that no proof was found."""

from __future__ import annotations

import math
import operator
import zlib
from collections.abc import Callable, Sequence
from functools import lru_cache

from onnxkiln.symbolic.dim import (
    Apply,
    Atom,
    Dim,
    Monomial,
    Size,
    Symbol,
    Terms,
    bounds,
    of_terms,
    terms_of,
)

_PROOF_DEPTH = 4
_TRIALS = 6
_ON_INTEGERS: dict[str, Callable[[int, int], int]] = {
    "floordiv": lambda a, b: a // b if b else 0,
    "min": min,
    "max": max,
    "lt": operator.lt,
    "eq": operator.eq,
    "broadcast": lambda a, b: b if a == 1 else a,
}


def at_most(left: Size, right: Size, gap: int = 0) -> bool:
    """Of `left + gap`. Most claims are settled before any new size is made."""
    if bounds(left)[1] + gap <= bounds(right)[0]:
        return True
    if min(map(operator.sub, _samples(right), _samples(left))) < gap:
        return False
    return _is_natural(right - left - gap if gap else right - left, _PROOF_DEPTH)


@lru_cache(maxsize=1 << 16)
def _is_natural(size: Size, depth: int) -> bool:
    """Tries to prove `size >= 0`, replacing one atom at a time by a symbolic bound on it."""
    low, high = bounds(size)
    if low >= 0 or high < 0 or depth == 0 or not isinstance(size, Dim):
        return low >= 0
    if min(_samples(size)) < 0:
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
    return of_terms(slope), of_terms({m: f for m, f in size.terms.items() if atom not in m})


@lru_cache(maxsize=1 << 16)
def _samples(size: Size) -> Sequence[int]:
    """Its values for some valid choices of the symbols. Most false claims fail on one, quickly."""
    totals = [0] * _TRIALS
    for atoms, factor in terms_of(size).items():
        totals = [t + n * factor for t, n in zip(totals, _monomial_samples(atoms), strict=True)]
    return totals


@lru_cache(maxsize=1 << 16)
def _monomial_samples(atoms: Monomial) -> tuple[int, ...]:
    return tuple(map(math.prod, zip([1] * _TRIALS, *map(_atom_samples, atoms), strict=True)))


@lru_cache(maxsize=1 << 16)
def _atom_samples(atom: Atom) -> tuple[int, ...]:
    if isinstance(atom, Apply):
        return tuple(map(_ON_INTEGERS[atom.function], _samples(atom.left), _samples(atom.right)))
    assert isinstance(atom, Symbol)
    extents = _samples(atom.extent if atom.extent is not None else 0)
    return tuple(_sample(atom, trial, extent) for trial, extent in enumerate(extents))


def _sample(symbol: Symbol, trial: int, extent: int) -> int:
    chance = zlib.crc32(f"{trial}{symbol.name}".encode(errors="replace"))
    if symbol.extent is not None:
        return max(extent - 1, 0) * (trial % 2 if trial < 4 else chance % 2)
    magnitude = 1 + chance % (1009 if trial < 2 else 67)
    return -magnitude if symbol.signed and trial % 2 else magnitude


def _limits(atom: Atom, *, lower: bool) -> tuple[tuple[Size, ...], bool, int]:
    """Bounds on `atom * scale`: (candidates, whether only their worst is one, scale)."""
    if isinstance(atom, Symbol):
        if atom.extent is not None:
            return (0 if lower else atom.extent - 1,), False, 1
    elif isinstance(atom, Apply):
        if atom.function in ("min", "max"):
            return (atom.left, atom.right), lower == (atom.function == "min"), 1
        if atom.function == "floordiv" and isinstance(atom.right, int):
            return (atom.left - (atom.right - 1) * lower,), False, atom.right
    return (), False, 1
