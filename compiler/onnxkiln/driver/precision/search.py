"""`precision=auto`: the fastest plan whose outputs stay within the tolerance of f32's.

It chooses from costs and errors, and never from timings, so the same samples give the same plan.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import cache, partial
from typing import Any

import numpy as np

from onnxkiln.diagnostics import CompileError, Diagnostic
from onnxkiln.driver.precision.candidates import Candidate, candidates
from onnxkiln.driver.precision.knapsack import Choice, Knapsack, Option, likely_worst
from onnxkiln.driver.precision.plans import Plan, check_plan
from onnxkiln.driver.precision.report import Check, Finding
from onnxkiln.driver.precision.samples import arrays_in, split_samples, unusable
from onnxkiln.driver.precision.sensitivity import USUAL_ERRORS, Sensitivity
from onnxkiln.driver.precision.trials import Build, Trials, errors_of
from onnxkiln.driver.request import Request
from onnxkiln.ir import Module
from onnxkiln.reports.comparison import TOLERANCE
from onnxkiln.reports.deviation import is_float
from onnxkiln.reports.given_inputs import Sample, given_samples
from onnxkiln.runtime.loader import RunError
from onnxkiln.target import Target

_FIRST_AIM = 0.92  # of the tolerance, so that the check on other samples seldom fails
_MOST_CHECKS = 3
_COARSE_GAIN = 0.92  # of the cost with only i16, for bytes and bf16 to be used at all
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

    def run(self, pins: Plan | None, names: Collection[str]) -> Finding:
        """The nodes in `pins` keep their precision."""
        pins = pins or Plan(nodes={})
        check_plan(pins, self.trials.module, names, self.trials.target)
        self.nodes = candidates(self.trials.planner, self.offered(), pins.nodes)
        self.varied = [node for node in self.nodes if node.precisions[1:]]
        self.activations = dict(pins.activations)
        if not self.varied:
            return self.give_up(Knapsack([]), "no product would be faster in another precision")
        self.tell("building a library for trials")
        in_bytes = {node.name for node in self.varied if "i8" in node.methods}
        unknown = sorted(in_bytes - self.activations.keys())
        self.activations |= self.trials.statistics(unknown, self.chosen_on)
        self.switchable = self.trials.switchable(self.varied, self.activations)
        knapsack = Knapsack(list(self.options()))
        measure, aim = cache(self.measure), _FIRST_AIM * self.tolerance
        for _ in range(_MOST_CHECKS):
            self.tell("choosing")
            if not any(choice := self.choose(knapsack, aim, measure)):
                break
            check = self.check(choice)
            if (bound := _bound(check.errors)) <= self.tolerance:
                return self.finding(knapsack, choice, check)
            aim = min(aim, measure(choice)) * max(_FIRST_AIM * self.tolerance / bound, 0.1)
        return self.give_up(knapsack, "rounding missed the tolerance, or left too little margin")

    def offered(self) -> list[str]:
        """Bytes flip some labels, which too few would not show."""
        ports, count = self.trials.exact.outputs, len(self.chosen_on) + len(self.checked_on)
        for position in (n for n, port in enumerate(ports) if not is_float(port.dtype)):
            seen = sum(each.size for each in arrays_in(run[position] for run in self.expected))
            if 0 < seen * count / len(self.chosen_on) < 1 / self.tolerance:
                return ["i16"]
        return list(USUAL_ERRORS)

    def options(self) -> Iterator[list[Option]]:
        sensitivity = Sensitivity(self.switchable, self.varied, self.chosen_on)
        for position in range(len(self.varied)):
            done = position * _PROGRESS_STEPS // len(self.varied) / _PROGRESS_STEPS
            self.tell(f"measuring each node, {done:.0%}")
            yield sensitivity.options(position)

    def choose(self, knapsack: Knapsack, aim: float, measure: Callable[[Choice], float]) -> Choice:
        """A few coarse nodes gain little, and their error jumps on inputs that samples miss."""
        in_16_bits = Knapsack(list(map(_only_i16, self.varied, knapsack.nodes)))
        fine, coarse = (each.fastest(aim, measure) for each in (in_16_bits, knapsack))
        return coarse if knapsack.cost(coarse) < _COARSE_GAIN * knapsack.cost(fine) else fine

    def switches(self, choice: Choice) -> list[int]:
        return [1 if node.is_pinned else n for node, n in zip(self.varied, choice, strict=True)]

    def measure(self, choice: Choice) -> float:
        switches = self.switches(choice)
        runs = (partial(self.switchable.run, each, switches) for each in self.chosen_on)
        return _bound(list(map(errors_of, runs, self.expected)))

    def plan(self, choice: Choice) -> Plan:
        nodes: dict[str, Any] = {node.name: "f32" for node in self.nodes}
        for node, switch in zip(self.varied, self.switches(choice), strict=True):
            nodes[node.name] = node.precisions[switch]
        activations = {
            name: self.activations[name]
            for name, precision in nodes.items()
            if precision == "i8" and name in self.activations
        }
        return Plan(tolerance=self.tolerance, nodes=nodes, activations=activations)

    def check(self, choice: Choice) -> Check:
        """Runs the real library on every sample."""
        self.tell("checking on the other samples")
        library = self.trials.library(self.plan(choice))

        def on(sample: Sample, expected: Sequence[Any]) -> list[float]:
            return errors_of(partial(library.run, sample.inputs), expected)

        errors = list(map(on, self.chosen_on, self.expected))
        errors += [on(each, self.trials.expected(each)) for each in self.checked_on]
        return Check(errors, self.trials.speedup(library, self.checked_on))

    def give_up(self, knapsack: Knapsack, reason: str) -> Finding:
        """Only what the user has pinned is rounded."""
        choice = knapsack.within(0)
        if not any(self.switches(choice)):
            exact = Check([[0.0] * len(self.trials.exact.outputs)], 1.0)
            return self.finding(knapsack, choice, exact, reason)
        check = self.check(choice)
        if (bound := _bound(check.errors)) > self.tolerance:
            raise CompileError([_pins_too_coarse(bound, self.tolerance)])
        return self.finding(knapsack, choice, check)

    def finding(
        self, knapsack: Knapsack, choice: Choice, check: Check, reason: str | None = None
    ) -> Finding:
        return Finding(
            plan=self.plan(choice),
            nodes=self.nodes,
            varied=self.varied,
            knapsack=knapsack,
            choice=choice,
            outputs=self.trials.exact.outputs,
            check=check,
            samples=(len(self.chosen_on), len(self.checked_on)),
            reason=reason,
        )

    def tell(self, step: str) -> None:
        if self.request.on_stage:
            self.request.on_stage(f"precision: {step}")


def _only_i16(node: Candidate, options: Sequence[Option]) -> list[Option]:
    others = zip(options[1:], node.precisions[1:], strict=False)
    return [
        options[0],
        *(o if name == "i16" else o._replace(square=math.inf) for o, name in others),
    ]


def _bound(errors: Sequence[Sequence[float]]) -> float:
    return max(map(likely_worst, zip(*errors, strict=True)))


def _shows_something(array: Any) -> bool:
    return bool((np.isfinite(array) & (array != 0)).any() if is_float(array.dtype) else array.size)


def _pins_too_coarse(bound: float, tolerance: float) -> Diagnostic:
    message = f"the nodes that the plan pins may alone cause an error of {bound:.2g},"
    message += f" and the tolerance is {tolerance:g}"
    help = "raise `tolerance`, or take those nodes out of the plan, for `auto` to choose"
    return Diagnostic("error", "invalid-plan", message, help=help)
