"""Finds the launches that derive weights from `kiln.defer`. Only an entry's first run does them.

That suits weights that are several times as large as what they are made from, as Winograd's are.
"""

from __future__ import annotations

from onnxkiln.ir import Op, Region, Value
from onnxkiln.prims import kiln
from onnxkiln.prims.constants import is_constant
from onnxkiln.prims.queries import beneath_reshapes, symbols_in


def deriving_ops(body: Region) -> list[Op]:
    """In order: each `kiln.defer` of a constant, and the launches that need nothing else."""
    found: dict[Op | None, Op] = {}
    for op in body.walk():
        if op.name == kiln.DEFER or (found and op.name in kiln.LAUNCHES):
            sources = [each for each in map(beneath_reshapes, op.operands) if not is_constant(each)]
            is_fixed = all(each.op in found for each in sources)
            if is_fixed and (sources or op.name == kiln.DEFER) and not _has_sizes(op):
                found[op] = op
    return list(found.values())


def derived_weights(body: Region) -> list[Value]:
    return [value for op in deriving_ops(body) if op.name != kiln.DEFER for value in op.results]


def _has_sizes(op: Op) -> bool:
    return any(symbols_in(inner) for region in op.regions for inner in region.walk())
