"""Constants, and the operators with subgraphs: If and Loop."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, Protocol

import numpy as np

from onnxkiln.diagnostics import ModelError
from onnxkiln.ir import Array, DType, TensorType, Type
from onnxkiln.ir.onnx_types import Elided
from onnxkiln.ops.registry import Node, op, placeholder
from onnxkiln.ops.support.branching import Branch, Outcome, join
from onnxkiln.ops.support.sequence_values import (
    Data,
    Layout,
    Listed,
    Maybe,
    NothingToRead,
    Packed,
    joint_layout,
    layout_of,
)
from onnxkiln.prims import Graph, Tensor, concat, kiln, stack, while_loop
from onnxkiln.symbolic import equal, size_max

# A short counted loop is unrolled where it reads a compile-time list, so that the list stays one,
# or where a carried value changes its rank.
_MAX_UNROLLED = 128


class Subgraph(Protocol):
    """Each call builds its nodes anew."""

    @property
    def parameters(self) -> Sequence[Type]:
        """As declared."""

    @property
    def result_count(self) -> int: ...

    def captures(self) -> list[Data]: ...

    def __call__(self, *arguments: Data) -> list[Data]: ...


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
    return node.graph.constant(given[0])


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
    branches = {}
    for holds, subgraph in ((True, then_branch), (False, else_branch)):
        with suppress(NothingToRead):
            branches[holds] = Branch.build(condition, subgraph)
    if len(branches) == 2:
        return join(condition, branches[True], branches[False])
    if not branches:
        raise NothingToRead
    ((holds, branch),) = branches.items()
    _rule_out_empty_read(condition.eq(not holds))
    condition.graph.region.ops.extend(branch.region.ops)
    return branch.values


def _rule_out_empty_read(happens: Tensor) -> None:
    happens.graph.require(~happens, NothingToRead().message, code="invalid-value")


@op("Loop")
def loop(
    limit: Tensor | None, condition: Tensor | None, *initial: Data, body: Subgraph, node: Node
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

    count = None if limit is None or limit.const is None else int(limit.const)
    if count is not None and count <= 0 and body.result_count == 1 + carried_count:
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
    enters = start if limit is None else start & (limit > 0)
    try:
        final, stacked = iterate(start, limit, list(map(_expected_to_grow, initial)), step)
    except NothingToRead:
        if body.result_count > 1 + carried_count:
            raise
        _rule_out_empty_read(enters)
        return list(initial)
    except ModelError as error:
        if error.code != "unknown-rank":
            raise
        if results := unrolled():
            return results
        graph.require(enters, "the loop must run at least once, as a carried value changes rank")
        final, stacked = _iterate_after_first_step(graph, limit, list(initial), step)
    if never_stops and limit is not None and stacked:
        trips = graph.as_size(size_max(graph.to_dim(limit), 0), "the trip count")
        stacked = [each.reshape_unchecked((trips, *each.shape[1:])) for each in stacked]
    return [*final, *stacked]


def _expected_to_grow(value: Data) -> Data:
    """Hides the sizes of 0, and those of a sequence. Else a branch that only later iterations take
    would seem to fail."""
    if isinstance(value, Listed | Packed):
        packed = value.packed()
        return Packed(_hidden(packed.data, [0]), _hidden(packed.shapes, [0]), packed.patterns)
    if isinstance(value, Maybe):
        return value
    return _hidden(value, [axis for axis, size in enumerate(value.shape) if size == 0])


def _hidden(x: Tensor, axes: Sequence[int]) -> Tensor:
    graph, shape = x.graph, list(x.shape)
    for axis in axes:
        size, shape[axis] = graph.from_dim(shape[axis]), graph.new_symbol()
        graph.create(kiln.TO_DIM, [size.value], (), {"binds": (shape[axis],)})
    return x.reshape_unchecked(shape)


Step = Callable[[Tensor, list[Data]], tuple[Tensor, list[Data], list[Tensor]]]


class _LayoutsGrew(Exception):
    pass


def iterate(
    start: Tensor, limit: Tensor | None, initial: Sequence[Data], step: Step
) -> tuple[list[Data], list[Tensor]]:
    """`while_loop` with a counter, over values of any kind."""
    layouts = [layout_of(each) for each in initial]
    last: list[Data] = []

    def within_limit(condition: Tensor, index: Tensor) -> Tensor:
        return condition if limit is None else condition & (index < limit)

    def flat_step(state: list[Tensor]) -> tuple[Tensor, list[Tensor], list[Tensor]]:
        before = _rebuild(layouts, state[1:])
        again, last[:], rows = step(state[0], before)
        if (joint := list(map(joint_layout, layouts, last, before))) != layouts:
            layouts[:] = joint
            raise _LayoutsGrew
        following = state[0] + 1
        return within_limit(again, following), [following, *_flatten(layouts, last)], rows

    zero = start.graph.constant(0, DType.i64)
    while True:
        try:
            state = [zero, *_flatten(layouts, initial)]
            (_, *final), stacked = while_loop(within_limit(start, zero), state, flat_step)
            break
        except _LayoutsGrew:
            continue
    # An optional that goes in may come out as a plain value.
    results = [
        result.get() if isinstance(result, Maybe) and not isinstance(yielded, Maybe) else result
        for result, yielded in zip(_rebuild(layouts, final), last, strict=True)
    ]
    return results, stacked


def _iterate_after_first_step(
    graph: Graph, limit: Tensor | None, initial: list[Data], step: Step
) -> tuple[list[Data], list[Tensor]]:
    """For values that get their lasting rank in the first step, as a sum that starts at 0 does."""
    again, carried, rows = step(graph.constant(0, DType.i64), initial)
    rest = None if limit is None else limit - 1
    final, stacked = iterate(again, rest, carried, lambda index, state: step(index + 1, state))
    pairs = zip(rows, stacked, strict=True)
    return final, [concat([row[None], x.reshape([x.shape[0], *row.shape])], 0) for row, x in pairs]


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


def _flatten(layouts: Sequence[Layout], values: Sequence[Data]) -> list[Tensor]:
    return [t for layout, value in zip(layouts, values, strict=True) for t in layout.flatten(value)]


def _rebuild(layouts: Sequence[Layout], tensors: Sequence[Tensor]) -> list[Data]:
    remaining = iter(tensors)
    return [layout.rebuild(remaining) for layout in layouts]
