"""Finds what is still known about a faulty node's results, so that later nodes can be checked.

The node is built again with the sizes in conflict left open. A result is then open wherever it
depends on them, so no later error can be an echo of this one.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from onnxkiln.diagnostics import ModelError
from onnxkiln.frontend.explain.origins import Explanation
from onnxkiln.frontend.explain.size_origins import conflicting_axes
from onnxkiln.frontend.explain.value_origins import short_list
from onnxkiln.frontend.values import Known
from onnxkiln.ir import TensorType, Type
from onnxkiln.ir.onnx_types import NONE
from onnxkiln.ops.registry import placeholder
from onnxkiln.prims import Graph, Tensor
from onnxkiln.symbolic import free_symbols

# Builds the node on other operands, and leaves no trace in the graph. It raises ModelError.
Rebuild = Callable[[list[Known]], list[Known]]

_MOST_TRIES = 4


def declared_results(graph: Graph, hints: Sequence[Type], is_stale: bool) -> list[Known] | None:
    """The types that the model stores for the results. Of stale ones only the ranks still hold."""
    if not hints or not all(isinstance(hint, TensorType) or hint is NONE for hint in hints):
        return None
    return [
        placeholder(
            graph, h.dtype, [n if isinstance(n, int) and not is_stale else None for n in h.shape]
        )
        if isinstance(h, TensorType)
        else None
        for h in hints
    ]


def open_results(
    error: ModelError, found: Explanation, operands: list[Known], rebuild: Rebuild
) -> list[Known] | None:
    known = {s for x in operands if isinstance(x, Tensor) for n in x.shape for s in free_symbols(n)}
    for _ in range(_MOST_TRIES):
        opened = [_opened(error, found, position, operands) for position in range(len(operands))]
        if all(new is old for new, old in zip(opened, operands, strict=True)):
            return None
        try:
            results = rebuild(opened)
        except ModelError as again:
            error, operands = again, opened
            continue
        if not all(each is None or isinstance(each, Tensor) for each in results):
            return None
        return [
            placeholder(
                x.graph, x.dtype, [n if free_symbols(n) <= known else None for n in x.shape]
            )
            if isinstance(x, Tensor)
            else x
            for x in results
        ]
    return None


def _opened(error: ModelError, found: Explanation, position: int, operands: list[Known]) -> Known:
    x = operands[position]
    if not isinstance(x, Tensor):
        return x
    if error.code == "type-mismatch":
        usual = found.usual_type
        is_odd = x.dtype.is_float and x.dtype is not usual
        return placeholder(x.graph, usual, x.shape) if usual and is_odd else x
    axes = {axis for tensor, axis in conflicting_axes(error, operands) if tensor is x}
    if x in found.rearranged:
        axes = set(range(x.rank))
    if not axes and not (position and error.culprits and x.dtype.is_integer and short_list(x)):
        return x
    shape = [None if axis in axes else size for axis, size in enumerate(x.shape)]
    return placeholder(x.graph, x.dtype, shape)


def misplaced_weight(
    found: Explanation, operands: list[Known], rebuild: Rebuild
) -> tuple[Tensor, Tensor] | None:
    """A vector that broadcasts along the last axis, and the form in which it fits another."""
    for x in (x for x, _ in found.axes if x.rank == 1):
        for other in (other for other, _ in found.axes if other.rank > 1):
            for axis in (axis for axis in range(other.rank - 1) if other.shape[axis] == x.size):
                column = placeholder(x.graph, x.dtype, [x.size, *[1] * (other.rank - axis - 1)])
                try:
                    rebuild([column if each is x else each for each in operands])
                except ModelError:
                    continue
                return x, column
    return None
