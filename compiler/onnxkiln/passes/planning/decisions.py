"""Finds the products that decide how much other products compute, as a phoneme's length does."""

from __future__ import annotations

from collections.abc import Collection

from onnxkiln.ir import Op, Region, Value
from onnxkiln.prims import kiln
from onnxkiln.prims.queries import inputs_of, symbols_in
from onnxkiln.symbolic import Symbol


def deciding_sizes(body: Region, products: Collection[Op]) -> set[Op]:
    """Rounding one seldom changes that size, so samples would miss it. When it does, all shifts."""
    ops = list(body.walk())
    makers: dict[Value | Symbol, Op] = {}
    for op in ops:
        arguments = (value for region in op.regions for value in region.args)
        makers |= dict.fromkeys((*op.results, *arguments), op)
        if op.name == kiln.TO_DIM:
            makers |= dict.fromkeys(op.attrs["binds"][0].symbols, op)
    pending: list[Value | Symbol] = [symbol for op in products for symbol in symbols_in(op)]
    found: set[Op] = set()
    while pending:
        if (maker := makers.get(pending.pop())) and maker not in found:
            found.add(maker)
            pending += [*inputs_of(maker), *symbols_in(maker)]
    return found.intersection(products)
