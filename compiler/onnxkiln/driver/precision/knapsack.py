"""Spends an allowance of error where it saves the most time.

The errors of separate nodes are nearly independent, so their squares add.
"""

from __future__ import annotations

import math
import statistics
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

Choice = tuple[int, ...]  # for each node, the position of one of its options

_MOST_TRIALS = 7
_AIM, _CLOSE_ENOUGH = 0.97, 0.93  # of the allowed error
_LEAST_MARGIN = 1.25  # over the worst sample
_MOST_TAIL = 3  # times the worst, as a confident softmax has errors of every order below that
# Standard deviations above the mean. The second of each pair is divided by the number of samples.
_OF_ERRORS, _OF_LOGARITHMS = (3.5, 8), (2.8, 4)


class Option(NamedTuple):
    """One precision of one node. A node's first option is f32, or what the user has pinned."""

    cost: float
    square: float  # of the error, when no other node is rounded


class _Step(NamedTuple):
    price: float  # the squared error for each unit of cost that it saves
    node: int
    start: int
    end: int


def likely_worst(errors: Sequence[float]) -> float:
    """What samples of the same kind will hardly pass. Few of them earn a wider margin."""
    if not all(map(math.isfinite, errors)):
        return math.inf
    bounds = [_LEAST_MARGIN * max(errors), _far_above(errors, *_OF_ERRORS)]
    if min(errors) > 0:  # errors that vary much have a long tail
        shares = [math.log(each / max(errors)) for each in errors]
        tail = min(_far_above(shares, *_OF_LOGARITHMS), math.log(_MOST_TAIL))
        bounds.append(max(errors) * math.exp(tail))
    return max(bounds)


def _far_above(values: Sequence[float], deviations: float, for_few: float) -> float:
    count = deviations + for_few / len(values)
    return statistics.fmean(values) + count * statistics.stdev(values)


class Knapsack:
    def __init__(self, nodes: Sequence[Sequence[Option]]) -> None:
        self.nodes = nodes
        self.steps = sorted(step for pair in enumerate(nodes) for step in _steps(*pair))

    def cost(self, choice: Choice) -> float:
        return sum(options[n].cost for options, n in zip(self.nodes, choice, strict=True))

    def square(self, choice: Choice) -> float:
        return sum(options[n].square for options, n in zip(self.nodes, choice, strict=True))

    def within(self, square: float) -> Choice:
        """The best bargains first."""
        choice = [0] * len(self.nodes)
        spent = self.square(tuple(choice))
        for _, node, start, end in self.steps:
            added = self.nodes[node][end].square - self.nodes[node][start].square
            if choice[node] == start and spent + added <= square:
                choice[node], spent = end, spent + added
        return tuple(choice)

    def ladder(self) -> Iterator[Choice]:
        """From the most exact choice to the fastest."""
        choice = [0] * len(self.nodes)
        yield tuple(choice)
        for step in self.steps:
            choice[step.node] = step.end
            yield tuple(choice)

    def fastest(self, allowed: float, measure: Callable[[Choice], float]) -> Choice:
        """Of those measured to be within `allowed`. Each measurement corrects the next guess."""
        best, square = self.within(0), allowed**2
        passed, failed = 0.0, math.inf  # the nearest allowances on each side
        for _ in range(_MOST_TRIALS):
            choice = self.within(square)
            if self.cost(choice) >= self.cost(best):
                break
            if (error := measure(choice)) <= allowed:
                best, passed = choice, square
                if error > _CLOSE_ENOUGH * allowed:
                    break
            else:
                failed = square = self.square(choice)
            square *= (_AIM * max(allowed / max(error, allowed / 10), 0.1)) ** 2
            if not passed < square < failed:
                square = math.sqrt(passed * failed)
        return best


def _steps(node: int, options: Sequence[Option]) -> Iterator[_Step]:
    """Along the convex hull, where each step has a higher price than the one before."""

    def price(start: int, end: int) -> float:
        added = max(options[end].square - options[start].square, 0)
        return added / (options[start].cost - options[end].cost)

    hull = [0]
    for end in (n for n, each in enumerate(options) if n and math.isfinite(each.square)):
        while hull[1:] and price(hull[-2], hull[-1]) >= price(hull[-1], end):
            hull.pop()
        hull.append(end)
    return (_Step(price(*pair), node, *pair) for pair in pairwise(hull))
