"""Builds `kiln.if` and `kiln.while`.

An op that gives symbols their values lists them in its `binds` attribute. Here they stand, alone,
as sizes in the result types, and take the size that the result has at run time.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

from onnxkiln.diagnostics import ModelError
from onnxkiln.ir import DType, Region, TensorType
from onnxkiln.prims import kiln
from onnxkiln.prims.tensor import Graph, Tensor
from onnxkiln.symbolic import Dim, Size, Symbol, free_symbols

Branch = Callable[[], Sequence[Tensor]]
# Takes the carried values. Gives whether to go on, the next carried values, and values to stack.
LoopBody = Callable[[list[Tensor]], tuple[Tensor, Sequence[Tensor], Sequence[Tensor]]]

# While a loop is being built: for each loop in it, the carried sizes that are known to change.
_CHANGING: ContextVar[dict[Hashable, set[tuple[int, int]]]] = ContextVar("changing")


def bound_symbols(region: Region) -> set[Symbol]:
    return {s for op in region.walk() for size in op.attrs.get("binds", ()) for s in size.symbols}


def if_else(condition: Tensor, then: Branch, otherwise: Branch) -> list[Tensor]:
    """With a known condition, only the chosen branch is built."""
    graph, condition = condition.graph, condition.reshape(())
    if condition.const is not None:
        return list(then() if condition.const else otherwise())
    regions, outcomes = (Region(), Region()), []
    for region, branch in zip(regions, (then, otherwise), strict=True):
        with graph.inside(region):
            outcomes.append(branch())
            graph.create(kiln.YIELD, [tensor.value for tensor in outcomes[-1]])
    local = bound_symbols(regions[0]) | bound_symbols(regions[1])
    binds: list[Dim] = []
    types = []
    for a, b in zip(*outcomes, strict=True):
        _require_alike(a, b, "the branches give")
        pairs = zip(a.shape, b.shape, strict=True)
        shape = [m if m == n and not free_symbols(m) & local else None for m, n in pairs]
        types.append(_with_new_symbols(graph, a.dtype, shape, binds))
    op = graph.create(kiln.IF, [condition.value], types, {"binds": tuple(binds)}, regions)
    return [graph.tensor(result) for result in op.results]


def while_loop(
    condition: Tensor, initial: Sequence[Tensor], body: LoopBody
) -> tuple[list[Tensor], list[Tensor]]:
    """Gives the last carried values, and the stacked ones with a new first axis.

    `body` is built again whenever a carried size turns out to change between iterations.
    """
    graph, condition = condition.graph, condition.reshape(())
    with _changing_sizes(graph, initial) as changing:
        while True:
            binds: list[Dim] = []
            types = []
            for position, x in enumerate(initial):
                shape = [None if (position, i) in changing else n for i, n in enumerate(x.shape)]
                types.append(_with_new_symbols(graph, x.dtype, shape, binds))
            with graph.inside(Region()) as region:
                arguments = [graph.argument(type.dtype, type.shape) for type in types]
                again, carried, rows = body(list(arguments))
                graph.create(kiln.YIELD, [t.value for t in (again.reshape(()), *carried, *rows)])
            changed = set()
            for position, (before, after) in enumerate(zip(arguments, carried, strict=True)):
                _require_alike(before, after, "a loop-carried value changes between")
                sizes = enumerate(zip(before.shape, after.shape, strict=True))
                changed |= {(position, i) for i, (m, n) in sizes if m != n and m not in binds}
            if not changed:
                break
            changing |= changed
    local = bound_symbols(region) | {each for size in binds for each in size.symbols}
    binds.append(trips := graph.new_symbol())
    for row in rows:
        shape = [trips, *(None if free_symbols(size) & local else size for size in row.shape)]
        types.append(_with_new_symbols(graph, row.dtype, shape, binds))
    operands = [tensor.value for tensor in (condition, *initial)]
    op = graph.create(kiln.WHILE, operands, types, {"binds": tuple(binds)}, [region])
    results = [graph.tensor(result) for result in op.results]
    return results[: len(initial)], results[len(initial) :]


@contextmanager
def _changing_sizes(graph: Graph, initial: Sequence[Tensor]) -> Iterator[set[tuple[int, int]]]:
    """As (position, axis). A loop keeps them when one around it is built again, or else each level
    of nesting would double the builds."""
    known = _CHANGING.get({})
    token = _CHANGING.set(known)
    try:
        yield known.setdefault((graph.loc, *((x.dtype, x.rank) for x in initial)), set())
    finally:
        _CHANGING.reset(token)


def repeat(
    graph: Graph,
    count: Size,
    initial: Sequence[Tensor],
    body: Callable[[Tensor, list[Tensor]], tuple[Sequence[Tensor], Sequence[Tensor]]],
) -> tuple[list[Tensor], list[Tensor]]:
    """A loop of `count` (at least 0) steps. `body` takes the step, an i64 scalar, and the carried
    values, and gives the next ones and the values to stack."""

    def step(state: list[Tensor]) -> tuple[Tensor, Sequence[Tensor], Sequence[Tensor]]:
        carried, rows = body(state[0], state[1:])
        following = state[0] + 1
        return following < count, [following, *carried], rows

    zero = graph.constant(0, DType.i64)
    (_, *final), stacked = while_loop(zero < count, [zero, *initial], step)
    return final, [each.reshape_unchecked((count, *each.shape[1:])) for each in stacked]


def _require_alike(a: Tensor, b: Tensor, what: str) -> None:
    if a.dtype is not b.dtype:
        raise ModelError("type-mismatch", f"{what} different element types: {a} and {b}")
    if a.rank != b.rank:
        raise ModelError("unknown-rank", f"{what} different ranks: {a} and {b}")


def _with_new_symbols(
    graph: Graph, dtype: DType, shape: Sequence[Size | None], binds: list[Dim]
) -> TensorType:
    sizes = []
    for size in shape:
        if size is None:
            binds.append(size := graph.new_symbol())
        sizes.append(size)
    return TensorType(dtype, tuple(sizes))
