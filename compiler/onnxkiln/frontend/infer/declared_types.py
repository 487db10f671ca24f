"""What a model says about its own types: claims, which must hold, and hints, which need not."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import cast

from onnxkiln.diagnostics import ModelError
from onnxkiln.frontend.infer.rank_variants import Build, build_forked
from onnxkiln.frontend.values import Known, Poison, Skipped, type_of
from onnxkiln.ir import Op, TensorType, Type
from onnxkiln.ir.onnx_types import MarkerType, UnrankedType, conflict
from onnxkiln.ops.registry import Unranked, placeholder
from onnxkiln.ops.support.branching import LONGEST_LIST, Branch, join
from onnxkiln.ops.support.forks import Choice, Forked, Outcome
from onnxkiln.prims import Graph, Tensor
from onnxkiln.symbolic import Dim, Size, Symbol, equal, free_symbols, substitute


def apply_claim(graph: Graph, value: Known, claim: Type, sizes: Mapping[Symbol, Size]) -> Known:
    """`value`, refined by `claim` under a check. `sizes` holds the symbols a claim may use."""
    if isinstance(claim, MarkerType) or isinstance(value, Poison) or value is None:
        return value
    inferred = value.type if isinstance(value, Forked) else type_of(value)
    message = f"the result is declared as {claim}, but is {inferred}"
    if code := conflict(claim, inferred):
        raise ModelError(code, message)
    if isinstance(claim, UnrankedType) and isinstance(value, Skipped):
        return Unranked(graph, claim.dtype)
    if not isinstance(claim, TensorType):
        return value
    if isinstance(value, Forked):
        ranks = {len(variant.shape) for variant in value.variants.values()}
        if len(claim.shape) not in ranks:
            raise ModelError(
                "shape-mismatch", f"the result is declared as {claim}, but has another rank"
            )
        if len(ranks) > 1:
            value = value.assume_rank(len(claim.shape), "for a result to have its declared rank")
        if isinstance(value, Forked):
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


def choose_rank(value: Known, hint: Type) -> Known:
    """A hint rules out no rank: exporters write down the one that their example had."""
    return value


def fill_in_rank(graph: Graph, operands: list[Known], op: Op, build: Build) -> list[Known] | None:
    """For a node that needs the length of a list of sizes or axes: its results for each length
    that fits. Where longer lists give ever higher ranks, only the declared ranks are kept, and
    without any there is no answer."""
    declared = [*enumerate(op.attrs.get("onnx.hints", ())), *enumerate(v.type for v in op.results)]
    ranks = {i: len(type.shape) for i, type in declared if isinstance(type, TensorType)}
    longest = max([LONGEST_LIST, *(2 * x.rank for x in operands if isinstance(x, Tensor))])
    for position, x in enumerate(() if op.regions else operands):
        is_open = isinstance(x, Tensor) and x.rank == 1 and isinstance(x.size, Dim)
        if not (is_open and isinstance(x, Tensor) and (position or x.dtype.is_integer)):
            continue
        choice = Choice(graph.from_dim(x.size), graph.loc)
        build_length = partial(_with_length, build, operands, position)
        branches, is_unbounded = _fitting_lengths(choice, longest, build_length, ranks)
        if branches:
            why = "give the result's declared rank" if is_unbounded else "fit the others"
            cases = frozenset(case for branch in branches for case in branch.cases)
            choice.require(cases, f"an input has {{}} elements, which does not {why}", x.size)
            return list(join(choice, branches, keeps_sizes=False))
    return None


def _fitting_lengths(
    choice: Choice, longest: int, build: Callable[[int], list[Outcome]], declared: Mapping[int, int]
) -> tuple[list[Branch], bool]:
    """A branch for each, and whether a longer list gave a higher rank."""
    branches: list[Branch] = []
    is_unbounded = False
    for length in choice.possible(range(longest + 1)):
        try:
            branches.append(Branch.build(choice, frozenset([length]), partial(build, length)))
        except ModelError:
            continue
        first, last = (sum(_ranks(branches[i]).values()) for i in (0, -1))
        is_unbounded = last > first
        if is_unbounded and last >= sum(declared.values()):
            break
    if is_unbounded:
        branches = [b for b in branches if declared and declared.items() <= _ranks(b).items()]
    return branches, is_unbounded


def _with_length(build: Build, operands: list[Known], position: int, length: int) -> list[Outcome]:
    fixed = cast(Tensor, operands[position]).reshape_unchecked([length])
    results = build_forked(build, [*operands[:position], fixed, *operands[position + 1 :]])
    return cast(list[Outcome], results)


def _ranks(branch: Branch) -> dict[int, int]:
    return {i: each.rank for i, each in enumerate(branch.values) if isinstance(each, Tensor)}
