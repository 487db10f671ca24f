"""The report `precision`."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from onnxkiln.driver.precision.candidates import Candidate
from onnxkiln.driver.precision.knapsack import Choice, Knapsack
from onnxkiln.driver.precision.plans import Plan
from onnxkiln.reports.deviation import is_float
from onnxkiln.runtime.loader import Port

_MOST_POINTS = 40


class Check(NamedTuple):
    """Of the real library."""

    errors: Sequence[Sequence[float]]  # for each sample and output
    speedup: float | None


@dataclass(frozen=True)
class Finding:
    plan: Plan
    nodes: Sequence[Candidate]
    varied: Sequence[Candidate]  # those that `knapsack` and `choice` are about
    knapsack: Knapsack
    choice: Choice
    outputs: Sequence[Port]
    check: Check
    samples: tuple[int, int]  # how many it chose on, and how many more it checked on
    reason: str | None  # why all stayed f32


def precision_report(found: Finding) -> dict[str, Any]:
    worst = list(map(max, zip(*found.check.errors, strict=True)))
    shares = _shares(found)
    return {
        "tolerance": found.plan.tolerance,
        "error": max(worst),
        "outputs": [
            {
                "name": port.name,
                "error": error,
                "measure": "relative_l2" if is_float(port.dtype) else "differing_share",
            }
            for port, error in zip(found.outputs, worst, strict=True)
        ],
        "samples": dict(zip(("chosen_on", "checked_on"), found.samples, strict=True)),
        "speedup": found.check.speedup,
        "reason": found.reason,
        "nodes": [
            {
                "name": node.name,
                "precision": found.plan.nodes[node.name],
                "error_share": shares.get(node.name, 0.0),
                "pinned": node.is_pinned,
            }
            for node in found.nodes
        ],
        "curve": _curve(found, max(worst)),
        "plan": found.plan.to_dict(),
    }


def _shares(found: Finding) -> dict[str, float]:
    """Of the squared error."""
    if not (total := found.knapsack.square(found.choice)):
        return {}
    chosen = zip(found.varied, found.knapsack.nodes, found.choice, strict=True)
    return {node.name: options[n].square / total for node, options, n in chosen}


def _curve(found: Finding, error: float) -> list[dict[str, float]]:
    """Predicted for other tolerances, and scaled to pass through what was measured."""
    knapsack, whole = found.knapsack, sum(node.cost("f32") for node in found.nodes)
    varied = sum(node.cost("f32") for node in found.varied)
    saved, square = varied - knapsack.cost(found.choice), knapsack.square(found.choice)
    share = 1 / max(whole, 1)  # of the time in f32, for a unit of cost
    if found.check.speedup and saved > 0:
        share = min(max(1 - 1 / found.check.speedup, 0) / saved, share)
    scale = error / math.sqrt(square) if error and square else 1.0
    last, step = len(knapsack.steps), len(knapsack.steps) // _MOST_POINTS + 1
    return [
        {
            "error": scale * math.sqrt(knapsack.square(choice)),
            "speedup": 1 / (1 - share * (varied - knapsack.cost(choice))),
        }
        for number, choice in enumerate(knapsack.ladder())
        if number % step == 0 or number == last
    ]
