"""Builds the libraries that `precision=auto` runs, and measures with them."""

from __future__ import annotations

import math
import statistics
import tempfile
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from onnxkiln import passes
from onnxkiln.driver.precision.candidates import Candidate
from onnxkiln.driver.precision.plans import Plan
from onnxkiln.driver.precision.samples import unusable
from onnxkiln.ir import Function, Module
from onnxkiln.passes.planning.products import Planner
from onnxkiln.passes.planning.trials import SWITCHES, with_moments, with_switches
from onnxkiln.passes.quantization.balance import Statistics
from onnxkiln.prims import kiln
from onnxkiln.reports.deviation import deviation
from onnxkiln.reports.given_inputs import Sample
from onnxkiln.reports.refusals import raise_if_out_of_memory
from onnxkiln.runtime.loader import Model, RunError, load
from onnxkiln.target import Target, resolve_target

# Finishes the compile of a module whose products are planned, into that file.
Build = Callable[[Module, Target, Path], None]

_TIMED_SECONDS, _LEAST_ROUNDS, _MOST_ROUNDS = 1.0, 3, 200


class Trials:
    """Products are always planned for `target`, so one that cannot run here has its arithmetic."""

    def __init__(self, module: Module, target: Target, build: Build) -> None:
        self.target, self._build, self._host = target, build, resolve_target("host")
        for name in (*passes.TO_TENSOR, *passes.BEFORE_PLANNING):  # the first makes a copy
            module = passes.run_pass(name, module, target)
        self.module, (self._entry,) = module, module.entries
        for op in self._entry.body.walk():
            if op.name == kiln.NONCE:  # or a model's own noise would count as error
                op.attrs = {"reproducible": True}
        self.planner = Planner(self._entry.body, passes.settings_of(module, target))
        self.runs_target = target.is_native
        self.exact = self.library(Plan(nodes={}))
        if self.exact.cpu is None:
            self.runs_target = False
            self.exact = self.library(Plan(nodes={}))

    def library(self, plan: Plan) -> Model:
        """As the user gets it, but for its random numbers."""
        target = self.target if self.runs_target else self._host
        return self._load(self._planned(self._entry, plan), target)

    def expected(self, sample: Sample) -> list[Any]:
        try:
            return self.exact.run(sample.inputs)
        except RunError as refusal:
            raise_if_out_of_memory(refusal)
            where = f"the sample '{sample.name}'" if sample.name else "a sample"
            raise unusable(f"the model refuses {where}: {refusal}", "correct it") from None

    def statistics(self, nodes: Iterable[str], samples: Sequence[Sample]) -> dict[str, str]:
        """Of what each node multiplies by weights, if it does so once and on every run."""
        outermost = set(self._entry.body.ops)
        found = {node: self.planner.weight_products(node) for node in nodes}
        products = {n: ops[0] for n, ops in found.items() if len(ops) == 1 and ops[0] in outermost}
        if not products:
            return {}
        entry = with_moments(self._entry, list(products.values()))
        model = self._load(self._planned(entry, Plan(nodes={})), self._host)
        runs = [model.run(each.inputs)[-len(products) :] for each in samples]
        encoded = {}
        for position, node in enumerate(products):
            if finite := [run[position] for run in runs if np.isfinite(run[position]).all()]:
                moments: Any = np.mean(finite, 0, np.float64)
                encoded[node] = Statistics.of_moments(*moments).encode()
        return encoded

    def switchable(self, nodes: Sequence[Candidate], activations: Mapping[str, str]) -> Switchable:
        def variants(node: Candidate) -> list[Any]:
            text = activations.get(node.name)
            return [self.planner.balanced(each, text) for each in node.methods.values()]

        entry = with_switches(self._entry, list(map(variants, nodes)))
        return Switchable(self._load(Module([entry], dict(self.module.attrs)), self._host))

    def speedup(self, library: Model, samples: Sequence[Sample]) -> float | None:
        """Against f32, in turns, as the machine's speed drifts."""
        if not self.runs_target:
            return None
        ratios: list[float] = []
        end = time.perf_counter() + _TIMED_SECONDS
        while len(ratios) < (_MOST_ROUNDS if time.perf_counter() < end else _LEAST_ROUNDS):
            sample = samples[len(ratios) % len(samples)]
            ratios.append(_seconds(self.exact, sample) / _seconds(library, sample))
        return statistics.median(ratios)

    def _load(self, module: Module, target: Target) -> Model:
        with tempfile.TemporaryDirectory(prefix="onnxkiln-") as folder:
            self._build(module, target, path := Path(folder, "trial.so"))
            return load(path)

    def _planned(self, entry: Function, plan: Plan) -> Module:
        module = Module([entry], self.module.attrs | plan.attributes())
        for name in (*passes.TO_TENSOR, passes.PLANNING):
            module = passes.run_pass(name, module, self.target)
        return module


class Switchable:
    """A library in which each node takes any of its precisions, by its position among them."""

    def __init__(self, model: Model) -> None:
        self._model = model

    def run(self, sample: Sample, switches: Sequence[int]) -> list[Any]:
        return self._model.run({**sample.inputs, SWITCHES: np.array(switches, np.int32)})


def errors_of(run: Callable[[], list[Any]], expected: Sequence[Any]) -> list[float]:
    """For each output. Rounding can also make a model fail, as through an index."""
    try:
        return list(map(deviation, run(), expected))
    except RunError as refusal:
        raise_if_out_of_memory(refusal)
        return [math.inf] * len(expected)


def _seconds(model: Model, sample: Sample) -> float:
    start = time.perf_counter()
    model.run(sample.inputs)
    return time.perf_counter() - start
