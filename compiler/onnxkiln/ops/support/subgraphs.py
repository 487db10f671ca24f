"""Subgraphs as operators receive them, and the bodies of loops, whose results need one rank."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from functools import wraps
from typing import Any, Protocol

from onnxkiln.ir import Type
from onnxkiln.ops.support.branching import by_case, merged, of_one_rank
from onnxkiln.ops.support.forks import Choice, Forked, Outcome, describe
from onnxkiln.ops.support.sequence_values import Data
from onnxkiln.prims import Tensor
from onnxkiln.symbolic import Symbol, free_symbols


class Subgraph(Protocol):
    """Each call builds its nodes anew."""

    @property
    def parameters(self) -> Sequence[Type]:
        """As declared."""

    @property
    def result_count(self) -> int: ...

    def captures(self) -> list[Outcome]: ...

    def only_appends(self, parameter: int, result: int) -> bool:
        """Whether all that it does with this sequence is to add to its end, for that result."""

    def __call__(self, *arguments: Outcome) -> list[Outcome]: ...


class _RankVaries(Exception):
    """With a choice that falls alike in every step of the loop."""

    def __init__(self, result: Forked) -> None:
        self.choice, self.groups = result.choice, list(result.possible())


class Body:
    """A subgraph that is run for each step of a loop. `operands` are the loop's."""

    def __init__(self, subgraph: Subgraph, operands: Sequence[Data | None]) -> None:
        self._subgraph, self._operands = subgraph, operands
        self.parameters, self.result_count = subgraph.parameters, subgraph.result_count
        self.captures, self.only_appends = subgraph.captures, subgraph.only_appends

    def __call__(self, *arguments: Outcome) -> list[Data]:
        results = [merged(x) if isinstance(x, Forked) else x for x in self._subgraph(*arguments)]
        for each in results:
            if isinstance(each, Forked) and self._is_steady(each.choice):
                raise _RankVaries(each)
        return [of_one_rank(each, "at the end of a loop's body") for each in results]

    def _is_steady(self, choice: Choice) -> bool:
        keys: set[Hashable] = set()
        symbols: set[Symbol] = set()
        for x in (*self._operands, *self.captures()):
            if isinstance(x, Forked):
                keys.add(x.choice.key)
            elif isinstance(x, Tensor):
                keys.add(x.value)
                symbols.update(*map(free_symbols, x.shape))
        size = choice.size
        return choice.key in keys or (size is not None and free_symbols(size) <= symbols)


def with_steady_ranks(loop: Callable[..., Sequence[Data]]) -> Callable[..., Sequence[Outcome]]:
    """Gives an operator its `body` as a `Body`. Where a result's rank is decided before the loop,
    the whole loop is built for each rank."""

    @wraps(loop)
    def build(*operands: Data | None, body: Subgraph, **attributes: Any) -> Sequence[Outcome]:
        try:
            return loop(*operands, body=Body(body, operands), **attributes)
        except _RankVaries as varies:
            choice, groups = varies.choice, varies.groups
        if choice.size is not None:  # its tensor was made inside the body
            choice = Choice(choice.graph.from_dim(choice.size), choice.origin)
        message = f"the loop's body cannot take what {describe(choice)} gives in this run"
        choice.require(frozenset().union(*groups), message)
        return by_case(choice, groups, lambda _: build(*operands, body=body, **attributes))

    return build
