"""Builds a node for each of the ranks that its operands may have."""

from __future__ import annotations

from collections.abc import Callable
from typing import cast

from onnxkiln.frontend.values import Known
from onnxkiln.ops.support.branching import by_case, of_one_rank
from onnxkiln.ops.support.forks import Cases, Forked, Outcome, group_cases

Build = Callable[[list[Known]], list[Known]]

# Operands whose ranks vary independently multiply the builds of a node.
_MOST_BUILDS = 64


def build_forked(build: Build, operands: list[Known], builds: int = 1) -> list[Known]:
    """Where the node does not fit a rank, a check at run time rules that one out."""
    forks = [each for each in operands if isinstance(each, Forked)]
    if not forks:
        return build(operands)
    choice = forks[0].choice
    together = [each for each in forks if each.choice.key == choice.key]
    groups = group_cases(choice, together)
    if not groups or builds * len(groups) > _MOST_BUILDS:
        reason = "where so many ranks vary at once"
        fewer = [
            of_one_rank(x, reason) if x is forks[0] else x for x in cast(list[Outcome], operands)
        ]
        return build_forked(build, list(fewer), builds)

    def build_cases(cases: Cases) -> list[Outcome]:
        tensors = {id(x): x.variants[min(cases)].tensor() for x in together}
        chosen = [tensors.get(id(x), x) for x in operands]
        return cast(list[Outcome], build_forked(build, chosen, builds * len(groups)))

    return list(by_case(choice, groups, build_cases))
