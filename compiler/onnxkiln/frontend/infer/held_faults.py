"""A subgraph that is walked once for each rank of an operand need not fit them all."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from onnxkiln.frontend.explain.node_faults import NodeFaults
from onnxkiln.frontend.infer.node_builder import NodeBuilder
from onnxkiln.frontend.infer.scopes import Stopped
from onnxkiln.ops.support.branching import SubgraphFault


@contextmanager
def holding_faults(builder: NodeBuilder) -> Iterator[None]:
    """Raises the first error that is reported inside, and then keeps nothing of that walk."""
    outer = builder.faults, builder.types, builder.ifs_around
    held = NodeFaults(builder.graph, builder.origins, trusts_hints=False)
    builder.faults, builder.types, builder.ifs_around = held, {}, {}
    try:
        yield
    except Stopped:
        if not held.log.error_count:
            raise
    finally:
        types = builder.types
        builder.faults, builder.types, builder.ifs_around = outer
    diagnostics = held.log.diagnostics()
    if error := next((each for each in diagnostics if each.severity == "error"), None):
        raise SubgraphFault(error.code, error.message)
    for value, found in types.items():
        builder.types.setdefault(value, []).extend(found)
    for each in diagnostics:
        if each.code != "stale-type":  # a hint speaks of one of the ranks only
            builder.log.add(each, (each.code, each.message))
