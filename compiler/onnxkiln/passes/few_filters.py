"""Convolutions with too few filters to fill a vector, as in the last layer of an image network.

Each tap then counts as filters of its own, and the products are shifted and added afterwards.
"""

from __future__ import annotations

import itertools
import math
import operator
from functools import reduce
from typing import cast

from onnxkiln.ir import Op
from onnxkiln.passes.patches import channels_first, channels_last
from onnxkiln.passes.products import gemm
from onnxkiln.prims import Tensor
from onnxkiln.prims.index_maps import shape_of, typical_count
from onnxkiln.prims.type_rules import Ints
from onnxkiln.target import Cpu

_MOST_TERMS = 25  # which one kernel adds
_TERM_COST = 4  # of a vector that is stored, read and added, in multiply-adds
_LEAST_GAIN = 0.8


def spread_axes(op: Op, cpu: Cpu) -> int:
    """How many of its last axes had best have their taps side by side."""
    shape, steps = shape_of(op.operands[1]), (op.attrs["groups"], *op.attrs["strides"])
    if set(steps) != {1} or not all(isinstance(size, int) and size for size in shape):
        return 0
    filters, channels, *taps = cast(Ints, shape)
    # The products are taken of the padding too.
    lengths = ([typical_count([n]) for n in shape_of(v)[2:]] for v in (op.operands[0], op.result))
    borders = [given / max(made, 1) for given, made in zip(*lengths, strict=True)]

    def cost(count: int) -> float:
        terms = math.prod(taps[len(taps) - count :])
        depth = channels * math.prod(taps) // terms
        products: float = depth * math.ceil(terms * filters / cpu.lanes)
        if terms == 1:
            return _LEAST_GAIN * products
        products *= math.prod(borders[len(taps) - count :])
        sums = _TERM_COST * terms * math.ceil(filters / cpu.lanes)
        return products + sums if terms <= _MOST_TERMS else math.inf

    return min(range(len(taps) + 1), key=cost)


def spread_conv(op: Op, x: Tensor, w: Tensor, count: int) -> Tensor:
    (filters, _, *taps), dilations = cast(Ints, w.shape), op.attrs["dilations"]
    rank, kept = len(taps), len(taps) - count
    image = channels_last(x)
    for axis in range(kept):
        image = image.window(1 + axis, taps[axis], 1, dilations[axis])
    kernel = w.transpose([*range(2, 2 + kept), 1, *range(2 + kept, w.rank), 0])
    products = gemm(image.moveaxis(1 + rank, -1), kernel.merge_axes(kept + 1, count + 1), 0)

    def term(number: int, tap: Ints) -> Tensor:
        part = products.slice(-1, number * filters, filters)
        for axis, position in enumerate(tap, kept):
            part = part.slice(1 + axis, position * dilations[axis], shape_of(op.result)[2 + axis])
        return part

    places = itertools.product(*map(range, taps[kept:]))
    return channels_first(reduce(operator.add, itertools.starmap(term, enumerate(places))))
