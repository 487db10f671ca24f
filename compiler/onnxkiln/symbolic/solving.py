"""Which values of their symbols let conditions on sizes hold."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain

from onnxkiln.symbolic.dim import (
    Apply,
    Atom,
    Dim,
    Size,
    Symbol,
    exact_quotient,
    free_symbols,
    key_of,
    of_atom,
    split_terms,
    stride_of,
    terms_of,
    total,
)
from onnxkiln.symbolic.functions import FUNCTIONS, substitute

_LARGEST_SOUGHT = 1024
_MOST_SOUGHT = 200  # symbols
_MOST_EFFORT = 3_000_000  # the characters of all the conditions that are evaluated


def solve(conditions: Iterable[Size], wishes: Mapping[Symbol, int]) -> dict[Symbol, int] | None:
    """Positive values that pass the conditions. Earlier symbols keep their wished value first.

    None only means that a bounded search found none. Conditions on other symbols are ignored.
    """
    effort = 0

    def settle(own: Sequence[Size], name: Symbol, value: int) -> list[Size] | None:
        nonlocal effort
        settled = []
        for condition in own:
            effort += max(len(key_of(condition)), 100)
            settled.append(substitute(condition, {name: value}))
            if settled[-1] == 0:
                return None
        return settled

    def extend(pending: Sequence[Symbol], left: Sequence[Size]) -> dict[Symbol, int] | None:
        nonlocal effort
        if not pending:
            return {}
        name, effort = pending[0], effort + len(left)
        own = [each for each in left if name in free_symbols(each)]
        others = [each for each in left if name not in free_symbols(each)]
        roots = (root for each in own for root in _roots(each, name).values() if root > 0)
        rest = chain(roots, range(1, _LARGEST_SOUGHT + 1)) if own else ()
        for value in chain([wishes[name]], rest):
            if effort > _MOST_EFFORT:
                break
            settled = settle(own, name, value)
            if settled is not None and (found := extend(pending[1:], others + settled)) is not None:
                return {name: value, **found}
        return None

    known = [each for each in dict.fromkeys(conditions) if free_symbols(each) <= wishes.keys()]
    bound = {name for each in known for name in free_symbols(each)}
    if len(bound) > _MOST_SOUGHT:
        return None
    found = extend([name for name in wishes if name in bound], known)
    return None if found is None else {**wishes, **found}


def when_positive(size: Size, symbols: Iterable[Symbol]) -> Size:
    """A size that takes the values which `size` takes while none of `symbols` is 0."""
    return substitute(size, {each: of_atom(each) + 1 for each in symbols})


def only_values(condition: Size, name: Symbol) -> set[int] | None:
    """The values of `name` that can pass, if they are provably few while no other size is 0."""
    condition = when_positive(condition, free_symbols(condition) - {name})
    roots = _roots(condition, name)
    if not roots or _without(condition, roots) != 0:
        return None
    return {n for n in roots.values() if n >= 0 and substitute(condition, {name: n}) != 0}


def equations(size: Size) -> Iterator[Apply]:
    for atom in dict.fromkeys(atom for atoms in terms_of(size) for atom in atoms):
        if isinstance(atom, Apply) and atom.function == "eq":
            yield atom
        elif isinstance(atom, Apply):
            yield from chain(equations(atom.left), equations(atom.right))


def _roots(condition: Size, name: Symbol) -> dict[Atom, int]:
    """For each equation in `condition` that holds at just one value of `name`, that value."""
    roots: dict[Atom, int] = {}
    for equation in equations(condition):
        difference = equation.left - equation.right
        slope = stride_of(difference, of_atom(name))
        if slope is None or FUNCTIONS["eq"](slope, 0) != 0:
            continue
        root = exact_quotient(-split_terms(difference, {name})[1], slope)
        if isinstance(root, int):
            roots[equation] = root
    return roots


def _without(size: Size, false: Mapping[Atom, int]) -> Size:
    """`size` where these equations do not hold."""
    if not isinstance(size, Dim):
        return size
    terms = []
    for atoms, factor in size.terms.items():
        term: Size = factor
        for atom in atoms:
            if atom in false:
                term = 0
            elif isinstance(atom, Apply):
                sides = (_without(side, false) for side in (atom.left, atom.right))
                term = term * FUNCTIONS[atom.function](*sides)
            else:
                term = term * of_atom(atom)
        terms.append(term)
    return total(terms)
