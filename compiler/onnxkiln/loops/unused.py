"""Drops what a schedule computed in case it was needed, so that a dump shows only real work."""

from __future__ import annotations

from onnxkiln.ir import Region, Value

_PURE = ("arith.", "math.", "memref.view", "vector.splat", "vector.create_mask", "kiln.opaque")


def remove_unused(region: Region, used: set[Value]) -> None:
    """In place. `used` holds the values that later ops read."""
    kept = []
    for op in reversed(region.ops):
        if not op.name.startswith(_PURE) or op.results[0] in used:
            kept.append(op)
            used.update(op.operands)
            for inner in op.regions:
                remove_unused(inner, used)
    region.ops[:] = reversed(kept)
