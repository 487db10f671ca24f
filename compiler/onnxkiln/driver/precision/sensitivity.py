"""The error that each precision of each node causes, when no other node is rounded."""

from __future__ import annotations

import math
import statistics
from collections.abc import Sequence
from functools import cache, partial
from typing import Any

from onnxkiln.driver.precision.candidates import Candidate
from onnxkiln.driver.precision.knapsack import Option
from onnxkiln.driver.precision.samples import arrays_in
from onnxkiln.driver.precision.trials import Switchable, errors_of
from onnxkiln.reports.deviation import is_float
from onnxkiln.reports.given_inputs import Sample

# What one product loses, about. It ranks the nodes that flip no label when they are rounded alone.
USUAL_ERRORS = {"i16": 1e-4, "bf16": 2e-3, "i8": 1e-2}
# A node is measured on a few samples: enough to see so many elements of each output, unless all
# nodes would then take more multiply-adds than this.
_LEAST_PROBES, _PROBED_ELEMENTS, _PROBING_WORK = 2, 1000, 1e12


class Sensitivity:
    def __init__(
        self, library: Switchable, nodes: Sequence[Candidate], samples: Sequence[Sample]
    ) -> None:
        self.library, self.nodes, self.samples = library, nodes, samples
        # Errors are against this same library, which differs from the real one in its last bits.
        self.plain = cache(self._run_in_f32)
        outputs = list(arrays_in(self.plain(0)))
        self.has_labels = not all(is_float(each.dtype) for each in outputs)
        trials = sum(len(node.precisions) - 1 for node in nodes)
        affordable = int(_PROBING_WORK / max(trials * sum(each.cost("f32") for each in nodes), 1))
        fewest = min((each.size for each in outputs if each.size), default=1)
        self.probes = max(min(max(_LEAST_PROBES, _PROBED_ELEMENTS // fewest), affordable), 1)

    def options(self, position: int) -> list[Option]:
        node = self.nodes[position]
        options = [
            Option(node.cost(precision), self._square(position, switch) if switch else 0.0)
            for switch, precision in enumerate(node.precisions)
        ]
        if node.is_pinned:  # whether that keeps to the tolerance, the real library will show
            cost, square = options[-1]
            return [Option(cost, square if math.isfinite(square) else 0.0)]
        return options

    def _square(self, position: int, switch: int) -> float:
        """Infinite if the samples never show it."""
        node, switches = self.nodes[position], [0] * len(self.nodes)
        switches[position] = switch
        squares: list[float] = []
        for number, sample in enumerate(self.samples):
            error = max(errors_of(partial(self.library.run, sample, switches), self.plain(number)))
            if error or not node.is_nested:
                squares.append(error * error)
            if len(squares) == self.probes:
                break
        if any(squares):
            return statistics.fmean(squares)
        return (
            USUAL_ERRORS[node.precisions[switch]] ** 2 if squares and self.has_labels else math.inf
        )

    def _run_in_f32(self, number: int) -> list[Any]:
        return self.library.run(self.samples[number], [0] * len(self.nodes))
