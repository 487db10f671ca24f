"""The routines of the C runtime that `kiln.routine` can call, each with its meaning in NumPy.

They are for work that does not suit loops over dense tensors. In C, the routine `name` is

    int64_t kiln_routine_name(KilnRun *run, const KilnWord *words);

whose words are the result's buffer, the operands' buffers and then `sizes`. It returns 0, or sets
the run's error. A result whose size depends on data takes two routines: one counts, one fills.

The first of `sizes` is the number of elements of the first operand. Tables are i64.
"""

from __future__ import annotations

import math
import re
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from onnxkiln.diagnostics import ModelError
from onnxkiln.ir import Array
from onnxkiln.prims.tree_routine import tree_scores

Ints = Sequence[int]

# How the routines that read and write numbers take their 64 bits.
SIGNED, UNSIGNED, REAL = range(3)

_NUMBER = re.compile(r"\s*[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf|infinity|nan)\s*", re.A | re.I)
_WHOLE_NUMBER = re.compile(r"\s*([+-]?)0*(\d{1,20})\s*", re.A)


def _each(function: Callable[..., Any], *operands: Array) -> Array:
    results = map(function, *(each.ravel().tolist() for each in operands))
    return np.fromiter(results, object).reshape(operands[0].shape)


def _find(sought: Array, keys: Array, *, sizes: Ints, shape: Ints) -> Array:
    """The place of each element among the ascending, constant `keys`, or -1."""
    places = {key: place for place, key in enumerate(keys.tolist())}
    return _each(lambda key: places.get(key, -1), sought)


def _join(left: Array, right: Array, *, sizes: Ints, shape: Ints) -> Array:
    return _each(str.__add__, left, right)


def _translate(texts: Array, old: Array, new: Array, *, sizes: Ints, shape: Ints) -> Array:
    """Replaces characters. `old` holds code points, ascending."""
    table = dict(zip(old.tolist(), new.tolist(), strict=True))
    return _each(lambda text: text.translate(table), texts)


def _pieces(texts: Array, *tables: Array, sizes: Ints) -> Iterator[list[str]]:
    """Cuts each text at the leftmost longest matches of an automaton, at most `most_cuts` times.

    The pieces are the matches, or what lies `between` them, if they have `least` characters.
    ops/text/automata.py describes the tables.
    """
    edges, classes, moves = (each.tolist() for each in tables)
    between, least, most_cuts = sizes[3:]
    for text in texts.flat:
        symbols = [*(classes[bisect_right(edges, ord(each))] for each in text), 0]
        cuts: list[tuple[int, int]] = []
        at = 0
        while at <= len(text) and len(cuts) != most_cuts:
            end = _match_end(moves, symbols, at)
            if end is not None and (between or end - at >= least):
                cuts.append((at, end))
                at = max(at, end - 1)
            at += 1
        if between and text:
            limits = [0, *(place for cut in cuts for place in cut), len(text)]
            cuts = list(zip(limits[::2], limits[1::2], strict=True))
        yield [text[start:end] for start, end in cuts if end - start >= least]


def _match_end(moves: list[list[int]], symbols: list[int], at: int) -> int | None:
    state, end = moves[0][symbols[at - 1]] // 2, None
    while state:
        state, accepts = divmod(moves[state][symbols[at]], 2)
        end, at = at if accepts else end, at + 1
    return end


def _count_pieces(texts: Array, *tables: Array, sizes: Ints, shape: Ints) -> Array:
    """Where the pieces of each text begin among all, and then how many there are."""
    return np.cumsum([0, *map(len, _pieces(texts, *tables, sizes=sizes))])


def _split(texts: Array, *tables: Array, sizes: Ints, shape: Ints) -> Array:
    return np.array([each for row in _pieces(texts, *tables, sizes=sizes) for each in row], object)


def _write_numbers(numbers: Array, *, sizes: Ints, shape: Ints) -> Array:
    def write_real(number: float) -> str:
        text = f"{number:.8g}"
        return {"nan": "NaN", "inf": "INF", "-inf": "-INF"}.get(text, text)

    return _each(write_real if sizes[1] == REAL else str, numbers)


def _read_numbers(texts: Array, *, sizes: Ints, shape: Ints) -> Array:
    """An integer may be written with a fraction, which is dropped."""
    kind = sizes[1]
    low = -(2**63) if kind == SIGNED else 0

    def read(text: str) -> float:
        if _NUMBER.fullmatch(text):
            if kind == REAL:
                return float(text)
            whole = _WHOLE_NUMBER.fullmatch(text)
            number = int(whole[1] + whole[2]) if whole else float(text)
            if math.isfinite(number) and low <= int(number) < low + 2**64:
                return int(number)
        message = f"Cast cannot read {text[:60]!r} as a number of the type that it casts to"
        raise ModelError("invalid-value", message)

    return _each(read, texts)


# Each takes the operands, and `sizes` and the result's `shape` by keyword.
ROUTINES: dict[str, Callable[..., Array]] = {
    "find_number": _find,  # sizes: count, keys
    "find_string": _find,
    "join": _join,  # count
    "translate": _translate,  # count, pairs
    "count_pieces": _count_pieces,  # count, edges, classes, between, least, most_cuts
    "split": _split,
    "write_numbers": _write_numbers,  # count, kind
    "read_numbers": _read_numbers,
    "tree_scores": tree_scores,
}
