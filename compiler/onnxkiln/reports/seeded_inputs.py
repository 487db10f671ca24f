"""Inputs for a library, made from a seed."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from onnxkiln.runtime.loader import Model, Port, RunError
from onnxkiln.symbolic import Size, Symbol, parse_size, substitute
from onnxkiln.symbolic.solving import solve

# Sizes for the dimensions that vary, in the order that they are tried.
_TRIED_SIZES = (16, 224, 1, 512)
_LENGTH = re.compile(r"len(gth)?s?(_|$)")


def candidate_inputs(
    model: Model, checks: Sequence[Size] = (), dim: Mapping[str, int] | None = None
) -> Iterator[dict[str, Any]]:
    """Sets of inputs, the likeliest first. `checks` are the model's conditions on its sizes."""
    for is_plain in (True, False):
        tried: list[dict[str, int]] = []
        for size in _TRIED_SIZES:
            sizes = _wished_sizes(model.inputs, size, dim or {})
            if solved := solve(checks, {Symbol(name): n for name, n in sizes.items()}):
                sizes = {name.name: n for name, n in solved.items()}
            if sizes not in tried:
                tried.append(sizes)
                yield _seeded_inputs(model.inputs, sizes, size, is_plain)


def first_accepted(model: Model, candidates: Iterable[Mapping[str, Any]]) -> Mapping[str, Any]:
    """Raises RunError if the model takes none of them."""
    refusals = []
    for inputs in candidates:
        try:
            model.run(inputs)
        except RunError as refusal:
            refusals.append(refusal)
        else:
            return inputs
    raise refusals[0]


def _wished_sizes(ports: Sequence[Port], size: int, given: Mapping[str, int]) -> dict[str, int]:
    """A size that leads an input is 1. One named as a sum of others is that, and comes last."""
    names = [each for port in ports for each in port.dims or () if isinstance(each, str)]
    leading = {port.dims[0] for port in ports if port.dims and len(port.dims) > 1}
    sizes = {name: given.get(name, 1 if name in leading else size) for name in names}
    past = [n for name, n in sizes.items() if name.isidentifier() and "past" in name]
    new = next((port.dims[1] for port in ports if port.dims and len(port.dims) > 1), 0)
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


def _seeded_inputs(
    ports: Sequence[Port], sizes: Mapping[str, int], size: int, is_plain: bool
) -> dict[str, Any]:
    random = np.random.default_rng(0)
    inputs = {}
    for port in ports:
        dims = (size,) if port.dims is None else port.dims
        shape = [each if isinstance(each, int) else sizes[each] for each in dims]
        is_sequence = port.kind.endswith("sequence")
        count = 2 if is_sequence else 1
        arrays = [_seeded_array(port, shape, random, is_plain) for _ in range(count)]
        if is_plain and port.dtype.kind == "i" and _LENGTH.search(port.name.lower()):
            # GroupQueryAttention's `seqlens_k` is the position of the last token.
            length = max(sizes.values(), default=1) - (port.name == "seqlens_k")
            arrays = [np.full(shape, length).astype(port.dtype)] * count
        inputs[port.name] = arrays if is_sequence else arrays[0]
    return inputs


def _seeded_array(port: Port, shape: list[int], random: np.random.Generator, is_plain: bool) -> Any:
    """Those that are not plain are near 1, for a model that takes them as scales or divisors."""
    if port.dtype.kind == "O":
        return np.asarray(random.choice(["", "a", "b"], shape), object)
    if "float" in port.dtype.name:
        values = random.standard_normal(shape, np.float32)
        return np.asarray(values if is_plain else 1 + np.tanh(values) / 2).astype(port.dtype)
    # 0 and 1 are valid as almost any index or count. A mask of zeros would hide everything.
    least = 0 if is_plain and "mask" not in port.name.lower() else 1
    return np.asarray(random.integers(least, 2, shape)).astype(port.dtype)
