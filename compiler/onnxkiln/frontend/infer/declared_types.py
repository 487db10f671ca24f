"""What a model says about its own types: claims, which must hold, and hints, which need not."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import product

from onnxkiln.diagnostics import ModelError
from onnxkiln.frontend.infer.rank_variants import Build
from onnxkiln.frontend.values import Known, Poison, Skipped, type_of
from onnxkiln.ir import Op, Region, TensorType, Type
from onnxkiln.ir.onnx_types import MarkerType, UnrankedType, conflict
from onnxkiln.ops.registry import Unranked, placeholder
from onnxkiln.ops.support.branching import Forked
from onnxkiln.prims import Graph, Tensor
from onnxkiln.symbolic import Dim, Size, Symbol, equal, free_symbols, substitute

_LONGEST_LIST = 8


def apply_claim(graph: Graph, value: Known, claim: Type, sizes: Mapping[Symbol, Size]) -> Known:
    """`value`, refined by `claim` under a check. `sizes` holds the symbols a claim may use."""
    if isinstance(claim, MarkerType) or isinstance(value, Poison) or value is None:
        return value
    value = choose_rank(value, claim)
    inferred = type_of(value)
    message = f"the result is declared as {claim}, but is {inferred}"
    if code := conflict(claim, inferred):
        raise ModelError(code, message)
    if isinstance(claim, UnrankedType) and isinstance(value, Skipped):
        return Unranked(graph, claim.dtype)
    if not isinstance(claim, TensorType) or isinstance(value, Forked):
        return value
    claimed = [
        substitute(n, sizes) if free_symbols(n) <= sizes.keys() else None for n in claim.shape
    ]
    if not isinstance(value, Tensor):
        return placeholder(graph, claim.dtype, claimed)
    shape = list(value.shape)
    for axis, (size, actual) in enumerate(zip(claimed, value.shape, strict=True)):
        if size is not None and size != actual:
            message = f"dimension {axis} of the result is declared as {{}}, but is {{}}"
            graph.require(equal(size, actual), message, size, actual)
            shape[axis] = actual if isinstance(actual, int) else size
    return value if tuple(shape) == value.shape else value.reshape_unchecked(shape)


def choose_rank(value: Known, declared: Type) -> Known:
    """Of a tensor with two possible ranks, the one that is declared."""
    if isinstance(value, Forked) and isinstance(declared, TensorType):
        fits = [side.rank == len(declared.shape) for side in (value.then, value.otherwise)]
        if fits[0] != fits[1]:
            return value.assume(fits[0], "for a result to have its declared rank")
    return value


def fill_in_rank(graph: Graph, operands: list[Known], op: Op, build: Build) -> list[Known] | None:
    """For a node whose rank hangs on the length of a list of sizes or axes: its results, under a
    check that the list has the length that gives the declared ranks. None if there is none."""
    declared = [*enumerate(op.attrs.get("onnx.hints", ())), *enumerate(v.type for v in op.results)]
    ranks = {i: len(type.shape) for i, type in declared if isinstance(type, TensorType)}
    lists = [
        (position, x)
        for position, x in enumerate(operands)
        if isinstance(x, Tensor) and x.dtype.is_integer and x.rank == 1 and isinstance(x.size, Dim)
    ]
    for (position, x), length in product(lists if ranks else (), range(_LONGEST_LIST, -1, -1)):
        with graph.inside(Region()) as trial:
            try:
                message = "an input needs {} elements for the result's declared rank, but has {}"
                graph.require(equal(x.size, length), message, length, x.size)
                fixed = x.reshape_unchecked([length])
                results = build([*operands[:position], fixed, *operands[position + 1 :]])
            except ModelError:
                continue
        found = {i: each.rank for i, each in enumerate(results) if isinstance(each, Tensor)}
        if ranks.items() <= found.items():
            graph.region.ops.extend(trial.ops)
            return results
    return None
