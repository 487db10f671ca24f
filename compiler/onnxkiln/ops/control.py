"""Constants, and the operators with subgraphs: If and Loop."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from onnxkiln.diagnostics import ModelError
from onnxkiln.ir import Array, DType, TensorType, Type
from onnxkiln.ir.onnx_types import Elided
from onnxkiln.ops.registry import Node, op, placeholder
from onnxkiln.ops.support.appending import iterate_appending
from onnxkiln.ops.support.branching import Branch, branch_or_misfit, join
from onnxkiln.ops.support.forks import Choice, Outcome
from onnxkiln.ops.support.iteration import iterate_after_first_step
from onnxkiln.ops.support.sequence_values import (
    Data,
    Listed,
    NothingToRead,
    Packed,
)
from onnxkiln.ops.support.subgraphs import Body, Subgraph, with_steady_ranks
from onnxkiln.prims import Tensor, stack
from onnxkiln.symbolic import equal, size_max

# A short counted loop is unrolled where it reads a compile-time list, so that the list stays one,
# or where a carried value changes its rank.
_MAX_UNROLLED = 128


@op("Constant")
def constant(
    *,
    node: Node,
    value: Array | Elided | None,
    value_float: float | None,
    value_floats: list[float] | None,
    value_int: int | None,
    value_ints: list[int] | None,
    value_string: str | None,
    value_strings: list[str] | None,
) -> Tensor:
    literals: list[tuple[Any, type]] = [
        *((each, np.float32) for each in (value_float, value_floats)),
        *((each, np.int64) for each in (value_int, value_ints)),
        *((each, object) for each in (value_string, value_strings)),
    ]
    given: list[Array | Elided] = [np.array(v, kind) for v, kind in literals if v is not None]
    given += [] if value is None else [value]
    if len(given) != 1:
        raise ModelError("invalid-attribute", f"Constant needs one value, but has {len(given)}")
    if isinstance(given[0], Elided):
        return placeholder(node.graph, given[0].type.dtype, given[0].type.shape)
    loc = node.graph.loc
    return node.graph.weight("/".join((*loc.path, loc.node or "")), given[0])


@op("Identity", accepts_unranked=True)
def identity(x: Data) -> Data:
    return x


@op("If")
def if_(condition: Tensor, *, then_branch: Subgraph, else_branch: Subgraph) -> Sequence[Outcome]:
    condition = _scalar(condition, "the condition")
    if then_branch.result_count != else_branch.result_count:
        counts = f"{then_branch.result_count} and {else_branch.result_count}"
        raise ModelError("invalid-operands", f"the branches have {counts} outputs")
    if condition.const is not None:
        return then_branch() if condition.const else else_branch()
    choice = Choice(condition, condition.graph.loc)
    built: list[Branch | ModelError] = []
    for case in choice.possible([1, 0]):
        try:
            subgraph = then_branch if case else else_branch
            built.append(branch_or_misfit(choice, frozenset([case]), subgraph))
        except NothingToRead as fault:
            built.append(fault)
    branches = [each for each in built if isinstance(each, Branch)]
    for misfit in (each for each in built if isinstance(each, ModelError)):
        if not branches:
            raise misfit
        condition.graph.require(choice.among(branches[0].cases), misfit.message, code=misfit.code)
    return join(choice, branches, keeps_sizes=False)


@op("Loop")
@with_steady_ranks
def loop(
    limit: Tensor | None, condition: Tensor | None, *initial: Data, body: Body, node: Node
) -> list[Data]:
    graph, carried_count = node.graph, len(initial)
    if body.result_count <= carried_count:
        message = f"the body has {body.result_count} outputs, too few for a condition and "
        raise ModelError("invalid-operands", f"{message}{carried_count} carried values")
    true = graph.constant(True)
    start = true if condition is None else _scalar(condition, "the condition")
    limit = None if limit is None else _scalar(limit, "the trip count")
    never_stops = start.uniform == 1

    def step(index: Tensor, carried: list[Data]) -> tuple[Tensor, list[Data], list[Tensor]]:
        nonlocal never_stops
        header = map(_as_declared, (index, true), body.parameters)
        again, *results = body(*header, *carried)
        # ONNX Runtime heeds the body's condition even where the node has none, and so do we.
        again = _scalar(as_tensor(again), "the body's condition")
        never_stops = never_stops and again.uniform == 1
        return again, results[:carried_count], [as_tensor(row) for row in results[carried_count:]]

    has_rows = body.result_count > 1 + carried_count
    count = None if limit is None or limit.const is None else int(limit.const)
    if count is not None and count <= 0 and not has_rows:
        return list(initial)

    def unrolled() -> list[Data] | None:
        if count is None or not 0 < count <= _MAX_UNROLLED:
            return None
        carried = list(initial)
        steps: list[list[Tensor]] = []
        while never_stops and len(steps) < count:
            _, carried, rows = step(graph.constant(len(steps), DType.i64), carried)
            steps.append(rows)
        if len(steps) < count:
            return None
        return [*carried, *(stack(rows) for rows in zip(*steps, strict=True))]

    reads_list = any(isinstance(x, Listed) and x.items for x in (*initial, *body.captures()))
    if reads_list and (results := unrolled()):
        return results
    sequences = (i for i, x in enumerate(initial) if isinstance(x, Listed | Packed))
    has_all = len(body.parameters) == 2 + carried_count  # or else the first step says so
    appended = [i for i in sequences if has_all and body.only_appends(2 + i, 1 + i)]
    enters = start if limit is None else start & (limit > 0)
    try:
        final, stacked = iterate_appending(start, limit, initial, step, appended)
    except NothingToRead as fault:
        if has_rows:
            raise
        graph.require(~enters, fault.message, code=fault.code)
        return list(initial)
    except ModelError as error:
        if error.code != "unknown-rank":
            raise
        if results := unrolled():
            return results
        graph.require(enters, "the loop must run at least once, as a carried value changes rank")
        final, stacked = iterate_after_first_step(graph, limit, list(initial), step)
    if never_stops and limit is not None and stacked:
        trips = graph.as_size(size_max(graph.to_dim(limit), 0), "the trip count")
        stacked = [each.reshape_unchecked((trips, *each.shape[1:])) for each in stacked]
    return [*final, *stacked]


def _scalar(x: Tensor, what: str) -> Tensor:
    message = f"{what} must be one value, but has {{}}"
    x.graph.require(equal(x.size, 1), message, x.size, culprits=[(x, i) for i in range(x.rank)])
    return x.reshape_unchecked(())


def _as_declared(scalar: Tensor, type: Type) -> Tensor:
    """Some exporters declare the counter and the condition with the shape [1]."""
    return scalar.with_rank(len(type.shape)) if isinstance(type, TensorType) else scalar


def as_tensor(value: Data) -> Tensor:
    if not isinstance(value, Tensor):
        raise ModelError("type-mismatch", "the body gives a sequence or optional for a tensor")
    return value
