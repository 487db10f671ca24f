"""Sizes and values that a library is likely to accept, from what it says about its inputs."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import product
from typing import Any

from onnxkiln.symbolic import Size, Symbol, parse_size, substitute
from onnxkiln.symbolic.solving import solve

Dims = Sequence[int | str]

# Sizes for the dimensions that vary, in the order that they are tried.
_TRIED_SIZES = (16, 224, 1, 512)
_LENGTH = re.compile(r"len(gth)?s?(_|$)")


def likely_sizes(info: Mapping[str, Any], given: Mapping[str, int]) -> Iterator[dict[str, int]]:
    """Sizes by name, the likeliest first. `info` is the answer of omCompilationInfo."""
    conditions = []
    for text in info.get("conditions", ()):
        with suppress(ValueError):  # it only guides the choice
            condition = parse_size(text)
            conditions.append(substitute(condition, {Symbol(k): n for k, n in given.items()}))
    shapes = [port["dims"] or () for port in info["inputs"]]
    tried: list[dict[str, int]] = []
    # A recurrent state has its batch in the middle, often under no name that ties it to the others.
    inner = {each: 1 for dims in shapes for each in dims[:-1] if isinstance(each, str)}
    for fixed, size in product((given, {**inner, **given}), _TRIED_SIZES):
        sizes = _wished_sizes(shapes, size, fixed)
        if solved := solve(conditions, {Symbol(name): n for name, n in sizes.items()}):
            sizes = {name.name: n for name, n in solved.items()}
        if sizes not in tried:
            tried.append(sizes)
            yield sizes


def likely_length(name: str, sizes: Mapping[str, int]) -> int | None:
    """The value for an input of integers whose name says that it holds lengths."""
    if not _LENGTH.search(name.lower()):
        return None
    # GroupQueryAttention's `seqlens_k` is the position of the last token.
    return max(sizes.values(), default=1) - (name == "seqlens_k")


def _wished_sizes(shapes: Sequence[Dims], size: int, given: Mapping[str, int]) -> dict[str, int]:
    """A size that leads an input is 1. One named as a sum of others is that, and comes last."""
    names = [each for dims in shapes for each in dims if isinstance(each, str)]
    leading = {dims[0] for dims in shapes if len(dims) > 1}
    sizes = {name: given.get(name, 1 if name in leading else size) for name in names}
    past = [n for name, n in sizes.items() if name.isidentifier() and "past" in name]
    new = next((dims[1] for dims in shapes if len(dims) > 1), 0)
    for name in [name for name in sizes if name not in given]:
        derived: Size | None = None
        if not name.isidentifier():
            with suppress(ValueError):  # such as "past_sequence_length + 1"
                derived = substitute(parse_size(name), {Symbol(k): n for k, n in sizes.items()})
        elif past and "total" in name:  # a decoder's mask covers its cache and its new tokens
            derived = past[0] + (new if isinstance(new, int) else sizes[new])
        if isinstance(derived, int) and derived > 0:
            del sizes[name]
            sizes[name] = derived
    return sizes
