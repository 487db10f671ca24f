"""Runs a library beside a reference, and reports how far apart they are."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import tee
from typing import Any

import numpy as np

from onnxkiln.basics.records import record
from onnxkiln.reports.amplification import allow_for_rounding
from onnxkiln.reports.comparison import Difference, compare
from onnxkiln.reports.divergence import CompilePart, first_divergence
from onnxkiln.reports.given_inputs import Sample, naming_sample
from onnxkiln.reports.reference import Inputs, InputsRefused, NoReference, Reference, references
from onnxkiln.reports.reference_model import ReferenceModel
from onnxkiln.reports.seeded_inputs import candidate_inputs, first_accepted
from onnxkiln.reports.text import describe_divergence
from onnxkiln.reports.tolerance import default_allowances
from onnxkiln.runtime.loader import Model, RunError


@record
class _Verdict:
    """On one output, for one sample."""

    difference: Difference
    tolerance: float
    sample: str

    @property
    def severity(self) -> tuple[bool, float]:
        error = self.difference.relative_error or 0.0
        return self.difference.problem is not None, error / self.tolerance


@dataclass
class Verification:
    """The comparisons so far, of one library."""

    library: Model
    model: ReferenceModel
    compile_part: CompilePart
    least_tolerance: float  # for the precision that it was compiled in
    tolerance: float | None  # the user's, for every output

    _worst: dict[str, _Verdict] = field(default_factory=dict)
    _references_used: dict[str, None] = field(default_factory=dict)
    _samples: int = 0
    _note: str | None = None
    _problem: str | None = None  # of the first sample that failed
    _first_divergence: dict[str, Any] | None = None

    def __post_init__(self) -> None:
        self._names = [port.name for port in self.library.outputs]
        self._allowances = default_allowances(self.model, self.least_tolerance)
        self._references = references(self.model)

    def report(self, samples: Iterable[Sample] | None) -> dict[str, Any]:
        """With None, compares on seeded inputs.

        Raises RunError for inputs that the library refuses, and NoReference for those that it
        alone runs.
        """
        if samples is None:
            self._compare("", candidate_inputs(self.library))
        for sample in samples or ():
            with naming_sample(sample.name, NoReference, RunError):
                self._compare(sample.name, [sample.inputs])
        return {
            "passed": self._problem is None,
            "problem": self._problem,
            "tolerance": max(each.tolerance for each in self._worst.values()),
            "reference": " and ".join(self._references_used),
            "inputs": "seeded" if samples is None else "given",
            "samples": self._samples,
            "outputs": [_output_report(name, self._worst[name]) for name in self._names],
            "first_divergence": self._first_divergence,
            "note": self._note,
        }

    def _compare(self, sample: str, candidates: Iterable[Inputs]) -> None:
        reference, inputs, expected = self._run_reference(candidates)
        try:
            actual = self.library.run(inputs)
        except RunError as refusal:
            raise RunError(f"it refuses inputs that {reference.name} runs: {refusal}") from None
        self._samples += 1
        self._references_used[reference.name] = None
        tolerances = self._tolerances(reference, inputs, expected)
        wrong = {}
        for name, ours, theirs in zip(self._names, actual, expected, strict=True):
            verdict = _Verdict(compare(ours, theirs, tolerances[name]), tolerances[name], sample)
            self._worst[name] = max(
                self._worst.get(name, verdict), verdict, key=lambda v: v.severity
            )
            if verdict.difference.problem:
                wrong[name] = verdict.tolerance
        if wrong and self._problem is None:
            self._explain(reference, sample, inputs, wrong)

    def _run_reference(self, candidates: Iterable[Inputs]) -> tuple[Reference, Inputs, list[Any]]:
        """The first reference that runs one of them."""
        *copies, spare = tee(candidates, len(self._references) + 1)
        reasons = []
        for reference, offered in zip(self._references, copies, strict=True):
            try:
                return reference, *_first_run(reference, self._names, offered)
            except NoReference as reason:
                reasons.append(str(reason))
        first_accepted(self.library, spare)
        raise NoReference("; ".join(reasons))

    def _tolerances(
        self, reference: Reference, inputs: Inputs, expected: Sequence[Any]
    ) -> dict[str, float]:
        tolerances = {name: self._tolerance_of(name) for name in self._names}
        if quantised := [name for name in self._names if self._allowances[name].is_quantised]:
            allowed, self._note = allow_for_rounding(reference, self._names, inputs, expected)
            for name in [] if self.tolerance else quantised:
                tolerances[name] = max(tolerances[name], allowed[name])
        return tolerances

    def _tolerance_of(self, name: str) -> float:
        return self.tolerance or self._allowances[name].tolerance

    def _explain(
        self, reference: Reference, sample: str, inputs: Inputs, wrong: dict[str, float]
    ) -> None:
        def tolerance_of(name: str) -> float:
            is_amplified = self._allowances[name].is_quantised
            return wrong.get(name) or max(
                self._tolerance_of(name), is_amplified * min(wrong.values())
            )

        first = first_divergence(reference, inputs, list(wrong), tolerance_of, self.compile_part)
        listed = ", ".join(f"'{name}' (tolerance {each:g})" for name, each in wrong.items())
        self._problem = f"{reference.name} disagrees on {listed}"
        self._problem += f" in the sample '{sample}'" if sample else ""
        self._problem += f", first at {describe_divergence(first)}" if first else ""
        self._first_divergence = first


def _first_run(
    reference: Reference, names: Sequence[str], candidates: Iterable[Inputs]
) -> tuple[Inputs, list[Any]]:
    """Inputs that give only NaNs, or no elements, show little, so any others are preferred."""
    refusals, last_resort = [], None
    for inputs in candidates:
        try:
            expected = reference.run(names, inputs)
        except InputsRefused as refusal:
            refusals.append(refusal)
            continue
        is_empty = all(isinstance(each, np.ndarray) and not each.size for each in expected)
        if not (is_empty or any(map(_is_all_nan, expected))):
            return inputs, expected
        last_resort = last_resort or (inputs, expected)
    if last_resort is None:
        raise refusals[0]
    return last_resort


def _is_all_nan(value: Any) -> bool:
    is_float = isinstance(value, np.ndarray) and "float" in value.dtype.name
    return is_float and value.size > 0 and bool(np.isnan(value).all())


def _output_report(name: str, verdict: _Verdict) -> dict[str, Any]:
    difference = verdict.difference
    return {
        "name": name,
        "passed": difference.problem is None,
        "problem": difference.problem,
        "relative_error": difference.relative_error,
        "max_abs_error": difference.max_abs_error,
        "tolerance": verdict.tolerance,
        "sample": verdict.sample or None,
    }
