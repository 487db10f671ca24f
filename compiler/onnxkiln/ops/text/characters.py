"""Sets of characters, and their cases."""

from __future__ import annotations

import unicodedata
from collections.abc import Iterable
from functools import cache
from itertools import groupby

END = 0x110000
_LAST_CASED = 0x1FFFF

# Ascending ranges of code points that do not touch, each without its end.
Characters = tuple[tuple[int, int], ...]

ALL: Characters = ((0, END),)


def union(ranges: Iterable[tuple[int, int]]) -> Characters:
    merged: list[tuple[int, int]] = []
    for start, end in sorted(ranges):
        if merged and start <= merged[-1][1]:
            start, earlier_end = merged.pop()
            end = max(end, earlier_end)
        merged.append((start, end))
    return tuple(merged)


def spans(*ranges: str) -> Characters:
    """From single characters, and from pairs of a first and a last: `spans("az", "_")`."""
    return union((ord(each[0]), ord(each[-1]) + 1) for each in ranges)


def complement(characters: Characters) -> Characters:
    edges = [0, *(edge for each in characters for edge in each), END]
    return tuple((a, b) for a, b in zip(edges[::2], edges[1::2], strict=True) if a < b)


WORD = spans("09", "AZ", "az", "_")
NEWLINE = spans("\n")
WHITESPACE = spans("\t\r", " ")


@cache
def _categories() -> list[tuple[str, int, int]]:
    runs, start = [], 0
    for name, run in groupby(map(unicodedata.category, map(chr, range(END)))):
        end = start + sum(1 for _ in run)
        runs.append((name, start, end))
        start = end
    return runs


def category(name: str) -> Characters:
    """Unicode's general category, such as `L` or `Nd`. Unassigned characters are in none."""
    return union((a, b) for its, a, b in _categories() if name in (its, its[0]) and its != "Cn")


@cache
def case_changes(upper: bool) -> dict[int, int]:
    """Unicode's simple mapping, of one character to one, in ascending order."""
    changes = {}
    for code in range(_LAST_CASED):
        old = chr(code)
        # Where Python's full mapping gives several characters, these hold the simple one.
        candidates = (old.upper(), old.title(), old) if upper else (old.lower()[0],)
        if (new := next(each for each in candidates if len(each) == 1)) != old:
            changes[code] = ord(new)
    return changes


@cache
def _case_families() -> list[set[int]]:
    families: dict[str, set[int]] = {}
    for changes in map(case_changes, (False, True)):
        for code in {*changes, *changes.values()}:
            families.setdefault(chr(code).casefold(), set()).add(code)
    return list(families.values())


def in_any_case(characters: Characters) -> Characters:
    def is_met(family: set[int]) -> bool:
        return any(start <= code < end for code in family for start, end in characters)

    others = ((code, code + 1) for family in filter(is_met, _case_families()) for code in family)
    return union((*characters, *others))
