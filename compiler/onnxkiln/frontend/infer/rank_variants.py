"""Builds a node for each of the ranks that its operands may have."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import cast

from onnxkiln.diagnostics import ModelError
from onnxkiln.frontend.values import Known
from onnxkiln.ops.support.branching import Branch, Forked, Outcome, join

Build = Callable[[list[Known]], list[Known]]


def build_forked(build: Build, operands: list[Known]) -> list[Known]:
    """Where the node fits only one rank, a check at run time rules out the other."""
    fork = next((each for each in operands if isinstance(each, Forked)), None)
    if fork is None:
        return build(operands)

    def build_side(holds: bool) -> list[Outcome]:
        chosen = [_choose(each, fork, holds) for each in operands]
        return cast(list[Outcome], build_forked(build, chosen))

    branches, errors = {}, []
    for holds in (True, False):
        try:
            branches[holds] = Branch.build(fork.condition, partial(build_side, holds))
        except ModelError as error:
            errors.append(error)
    if not errors:
        return list(join(fork.condition, branches[True], branches[False], fork.origin))
    if not branches or errors[0].code in ("unknown-rank", "unsupported"):
        raise errors[0]
    ((holds, branch),) = branches.items()
    fork.assume(holds, "for the rank that this node needs")
    fork.condition.graph.region.ops.extend(branch.region.ops)
    return list(branch.values)


def _choose(value: Known, fork: Forked, holds: bool) -> Known:
    if isinstance(value, Forked) and value.condition.value is fork.condition.value:
        return value.then if holds else value.otherwise
    return value
