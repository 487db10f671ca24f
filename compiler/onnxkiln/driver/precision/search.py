"""`precision=auto`: the fastest plan whose outputs stay within the tolerance of f32's.

It chooses from costs and errors, and never from timings, so the same samples give the same plan.
"""

from __future__ import annotations

import math
import statistics
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import cache, partial
from typing import Any

import numpy as np

from onnxkiln.diagnostics import CompileError, Diagnostic
from onnxkiln.driver.precision.candidates import candidates
from onnxkiln.driver.precision.knapsack import Choice, Knapsack, Option, likely_worst
from onnxkiln.driver.precision.plans import Plan, check_plan
from onnxkiln.driver.precision.report import Finding, precision_report
from onnxkiln.driver.precision.samples import arrays_in, split_samples, unusable
from onnxkiln.driver.precision.trials import Build, Trials, errors_of
from onnxkiln.driver.request import Request
from onnxkiln.ir import Module
from onnxkiln.reports.comparison import TOLERANCE
from onnxkiln.reports.deviation import is_float
from onnxkiln.reports.given_inputs import Sample, given_samples
from onnxkiln.runtime.loader import Model, RunError
from onnxkiln.target import Target

# What one product loses, about. It ranks the nodes that flip no label when they are rounded alone.
_USUAL_ERRORS = {"i16": 1e-4, "bf16": 2e-3, "i8": 1e-2}
_FIRST_AIM = 0.92  # of the tolerance, so that the check on other samples seldom fails
_MOST_CHECKS = 3
# Each node is measured on a few samples: enough to see so many elements of each output, unless
# that would take more multiply-adds than this.
_LEAST_PROBES, _PROBED_ELEMENTS, _PROBING_WORK = 2, 1000, 1e12
_PROGRESS_STEPS = 10


class Search:
    """`module` is at the `tensor` stage, and stays as it is."""

    def __init__(self, request: Request, module: Module, target: Target, build: Build) -> None:
        if request.inputs is None:
            raise unusable("it has no samples")
        self.request, self.tolerance = request, request.options.tolerance or TOLERANCE
        self.tell("running f32")
        self.trials = trials = Trials(module, target, build)
        try:
            samples = given_samples(request.inputs, trials.exact.inputs, request.limits)
            self.chosen_on, self.checked_on = split_samples(samples)
        except RunError as error:
            raise unusable(str(error)) from None
        self.expected = list(map(trials.expected, self.chosen_on))
        if not any(map(_shows_something, arrays_in(v for run in self.expected for v in run))):
            raise unusable("on these samples, the outputs are all empty, zero or NaN")

    def run(self, pins: Plan | None, names: Collection[str]) -> tuple[Plan, dict[str, Any]]:
        """Gives the plan and its report. The nodes in `pins` keep their precision."""
        pins = pins or Plan(nodes={})
        check_plan(pins, self.trials.module, names, self.trials.target)
        self.nodes = candidates(self.trials.planner, self.offered(), pins.nodes)
        self.varied = [node for node in self.nodes if node.precisions[1:]]
        self.activations = dict(pins.activations)
        if not self.varied:
            return self.conclude(None, (), "no product would be faster in another precision")
        self.tell("building a library for trials")
        in_bytes = {node.name for node in self.varied if "i8" in node.methods}
        unknown = sorted(in_bytes - self.activations.keys())
        self.activations |= self.trials.statistics(unknown, self.chosen_on)
        self.switchable = self.trials.switchable(self.varied, self.activations)
        knapsack = Knapsack(list(self.options()))
        measure, aim = cache(self.measure), _FIRST_AIM * self.tolerance
        for _ in range(_MOST_CHECKS):
            self.tell("choosing")
            if not any(choice := knapsack.fastest(aim, measure)):
                break
            self.tell("checking on the other samples")
            library = self.trials.library(self.plan(choice))
            errors = self.errors(library)
            if (bound := _bound(errors)) <= self.tolerance:
                return self.conclude(knapsack, choice, None, (library, errors))
            aim = min(aim, measure(choice)) * max(_FIRST_AIM * self.tolerance / bound, 0.1)
        reason = "rounding any product missed the tolerance, or left too little margin"
        return self.conclude(knapsack, knapsack.within(0), reason)

    def offered(self) -> list[str]:
        """Bytes flip some labels, which too few would not show."""
        ports, count = self.trials.exact.outputs, len(self.chosen_on) + len(self.checked_on)
        for position in (n for n, port in enumerate(ports) if not is_float(port.dtype)):
            seen = sum(each.size for each in arrays_in(run[position] for run in self.expected))
            if 0 < seen * count / len(self.chosen_on) < 1 / self.tolerance:
                return ["i16"]
        return list(_USUAL_ERRORS)

    # Each node alone

    def probe_count(self) -> int:
        trials = sum(len(node.precisions) - 1 for node in self.varied)
        affordable = int(_PROBING_WORK / max(trials * sum(n.cost("f32") for n in self.nodes), 1))
        fewest = min(filter(None, (each.size for each in arrays_in(self.expected[0]))), default=1)
        wanted = max(_LEAST_PROBES, _PROBED_ELEMENTS // fewest)
        return max(min(wanted, affordable), 1)

    def options(self) -> Iterator[list[Option]]:
        probes = self.probe_count()
        # Against the same library, which differs from the real one in its last bits.
        plain = cache(lambda n: self.switchable.run(self.chosen_on[n], [0] * len(self.varied)))
        for position, node in enumerate(self.varied):
            done = position * _PROGRESS_STEPS // len(self.varied) / _PROGRESS_STEPS
            self.tell(f"measuring each node, {done:.0%}")
            options = [
                Option(node.cost(each), self.square(position, n, probes, plain) if n else 0.0)
                for n, each in enumerate(node.precisions)
            ]
            if node.is_pinned:
                options = [Option(options[-1].cost, min(options[-1].square, 1.0))]
            yield options

    def square(
        self, position: int, switch: int, probes: int, plain: Callable[[int], list[Any]]
    ) -> float:
        """Of the error when only this node is rounded. Infinite if the samples never show it."""
        node, switches = self.varied[position], [0] * len(self.varied)
        switches[position] = switch
        squares: list[float] = []
        for number, sample in enumerate(
            self.chosen_on if node.is_nested else self.chosen_on[:probes]
        ):
            error = max(errors_of(partial(self.switchable.run, sample, switches), plain(number)))
            squares += [error * error] if error or not node.is_nested else []
            if len(squares) == probes:
                break
        if any(squares):
            return statistics.fmean(squares)
        has_labels = not all(is_float(port.dtype) for port in self.trials.exact.outputs)
        return _USUAL_ERRORS[node.precisions[switch]] ** 2 if squares and has_labels else math.inf

    # All nodes together

    def switches(self, choice: Choice) -> list[int]:
        return [1 if node.is_pinned else n for node, n in zip(self.varied, choice, strict=True)]

    def measure(self, choice: Choice) -> float:
        runs = (
            partial(self.switchable.run, each, self.switches(choice)) for each in self.chosen_on
        )
        return _bound(list(map(errors_of, runs, self.expected)))

    def errors(self, library: Model) -> list[list[float]]:
        """For each sample and output."""

        def on(sample: Sample, expected: Sequence[Any]) -> list[float]:
            return errors_of(partial(library.run, sample.inputs), expected)

        unseen = (on(each, self.trials.expected(each)) for each in self.checked_on)
        return [*map(on, self.chosen_on, self.expected), *unseen]

    def plan(self, choice: Choice) -> Plan:
        nodes = dict.fromkeys((node.name for node in self.nodes), "f32")
        for node, switch in zip(self.varied, self.switches(choice), strict=True):
            nodes[node.name] = node.precisions[switch]
        activations = {n: self.activations[n] for n in nodes if n in self.activations}
        used = {name: text for name, text in activations.items() if nodes[name] == "i8"}
        return Plan.model_validate(
            {"tolerance": self.tolerance, "nodes": nodes, "activations": used}
        )

    def conclude(
        self,
        knapsack: Knapsack | None,
        choice: Choice,
        reason: str | None,
        checked: tuple[Model, list[list[float]]] | None = None,
    ) -> tuple[Plan, dict[str, Any]]:
        plan, exact = self.plan(choice), self.trials.exact
        if checked is None and set(plan.nodes.values()) - {"f32"}:
            checked = (library := self.trials.library(plan)), self.errors(library)
            if (bound := _bound(checked[1])) > self.tolerance:
                raise CompileError([_pins_too_coarse(bound, self.tolerance)])
        finding = Finding(
            plan,
            self.nodes,
            self.varied,
            knapsack,
            choice,
            exact.outputs,
            checked[1] if checked else [[0.0] * len(exact.outputs)],
            (len(self.chosen_on), len(self.checked_on)),
            self.trials.speedup(checked[0], self.checked_on) if checked else 1.0,
            None if checked else reason,
        )
        return plan, precision_report(finding)

    def tell(self, step: str) -> None:
        if self.request.on_stage:
            self.request.on_stage(f"precision: {step}")


def _bound(errors: Sequence[Sequence[float]]) -> float:
    return max(map(likely_worst, zip(*errors, strict=True)))


def _shows_something(array: Any) -> bool:
    return bool((np.isfinite(array) & (array != 0)).any() if is_float(array.dtype) else array.size)


def _pins_too_coarse(bound: float, tolerance: float) -> Diagnostic:
    message = f"the nodes that the plan pins may alone cause an error of {bound:.2g},"
    message += f" and the tolerance is {tolerance:g}"
    help = "raise `tolerance`, or take those nodes out of the plan, for `auto` to choose"
    return Diagnostic("error", "invalid-plan", message, help=help)
