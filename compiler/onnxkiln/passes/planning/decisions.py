"""Finds the products that decide how much other products compute, as a phoneme's length does."""

from __future__ import annotations

from collections.abc import Collection

from onnxkiln.ir import Op, Region, Value
from onnxkiln.prims import kiln
from onnxkiln.prims.queries import inputs_of, symbols_in


def deciding_sizes(body: Region, products: Collection[Op]) -> set[Op]:
    """Rounding one seldom changes that size, so samples would miss it. When it does, all shifts."""
    ops = list(body.walk())
    needed = {symbol for op in products for symbol in symbols_in(op)}
    owners = {value: op for op in ops for region in op.regions for value in region.args}
    pending = [
        op.operands[0]
        for op in ops
        if op.name == kiln.TO_DIM and not needed.isdisjoint(op.attrs["binds"][0].symbols)
    ]
    seen: set[Value] = set()
    makers: set[Op] = set()
    while pending:
        if (value := pending.pop()) not in seen:
            seen.add(value)
            if (maker := value.op or owners.get(value)) and maker not in makers:
                makers.add(maker)
                pending += inputs_of(maker)
    return makers.intersection(products)
