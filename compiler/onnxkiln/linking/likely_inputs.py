"""Sizes and values that a library is likely to accept, from what it says about its inputs.

`verify`, `profile`, `onnxkiln run`, a bundle's example and the web page's code start from these.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import product

from onnxkiln.basics.records import record
from onnxkiln.ir import DType, Port, Signature
from onnxkiln.symbolic import Size, Symbol, parse_size, substitute
from onnxkiln.symbolic.solving import solve

Dims = Sequence[int | str]

# Sizes for the dimensions that vary, in the order that they are tried.
_TRIED_SIZES = (16, 224, 1, 512)
_UNRANKED_SHAPE = (16,)
_LENGTH = re.compile(r"len(gth)?s?(_|$)")


@record
class LikelyInput:
    shape: tuple[int, ...]  # of the tensor, or of each element of a sequence
    values: tuple[int | str, ...] = ()  # to repeat over it; none where any are likely to do
    is_length: bool = False  # whether its value follows from the sizes


@record
class Guess:
    sizes: dict[str, int]  # of the dimensions that vary, by name
    inputs: list[LikelyInput]


def likely_inputs(signature: Signature, given: Mapping[str, int] | None = None) -> Iterator[Guess]:
    """The likeliest first. `given` settles some of the sizes."""
    for sizes in _likely_sizes(signature, given or {}):
        longest = max(sizes.values(), default=1)
        yield Guess(sizes, [_likely_input(port, sizes, longest) for port in signature.inputs])


def _likely_input(port: Port, sizes: Mapping[str, int], longest: int) -> LikelyInput:
    dims = _UNRANKED_SHAPE if port.dims is None else port.dims
    shape = tuple(dim if isinstance(dim, int) else sizes[dim] for dim in dims)
    name, dtype = port.name.lower(), port.element_type
    if port.example:
        return LikelyInput(shape, port.example)
    if port.kind == "tensor" and dtype in (DType.i32, DType.i64) and _LENGTH.search(name):
        # GroupQueryAttention's `seqlens_k` is the position of the last token.
        return LikelyInput(shape, (longest - (name == "seqlens_k"),), is_length=True)
    if "mask" in name and (dtype.is_integer or dtype is DType.bool):
        return LikelyInput(shape, (1,))  # zeros would hide everything
    return LikelyInput(shape)


def _likely_sizes(signature: Signature, given: Mapping[str, int]) -> Iterator[dict[str, int]]:
    conditions, settled = [], {Symbol(name): size for name, size in given.items()}
    for text in signature.conditions:
        with suppress(ValueError):  # it only guides the choice
            conditions.append(substitute(parse_size(text), settled))
    shapes = [port.dims or () for port in signature.inputs]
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
