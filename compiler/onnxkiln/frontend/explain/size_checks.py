"""Finds out now what the checks of every run say about the sizes of the model's inputs."""

from __future__ import annotations

from collections.abc import Set
from dataclasses import replace

from onnxkiln.diagnostics import Diagnostic, Location, ModelError
from onnxkiln.frontend.explain.error_log import ErrorLog
from onnxkiln.symbolic import Size, Symbol, free_symbols, substitute
from onnxkiln.symbolic.solving import equations, only_values, when_positive

_MOST_SYMBOLS = 12  # in a check that is looked into, which is done once for each of them


class SizeChecks:
    def __init__(self, inputs: Set[Symbol]) -> None:
        self._inputs = inputs
        self._allowed: dict[Symbol, tuple[set[int], Location]] = {}

    def judge(self, condition: Size, error: ModelError, loc: Location, log: ErrorLog) -> None:
        """Raises `error` if only empty inputs pass, and warns if a size is not really free."""
        symbols = free_symbols(condition)
        if not 0 < len(symbols) <= _MOST_SYMBOLS or not symbols <= self._inputs:
            return
        pins = {s: values for s in sorted(symbols) if (values := only_values(condition, s))}
        if when_positive(condition, symbols) == 0:
            # A cache may have to be empty on purpose. A check that passes as 0 = 0 is a fault.
            pins = {s: values for s, values in pins.items() if not _is_vacuous(condition, s)}
            if not pins and not any(_may_be_empty(condition, s) for s in symbols):
                raise _worded(error, "; only an empty input could pass")
        for name, values in pins.items():
            before, where = self._allowed.get(name, (None, loc))
            allowed = values if before is None else values & before
            if before is not None and not allowed:
                other = f"{where.op_type} '{where.node}'"
                raise _worded(error, f"; {other} needs {_title(name)} to be {_either(before)}")
            if allowed != before:
                self._allowed[name] = allowed, loc
                if not name.name.startswith("?"):
                    log.add(_pinned(name, allowed, error, loc), (name, *sorted(allowed)))


def _may_be_empty(condition: Size, name: Symbol) -> bool:
    """Whether the check can pass in earnest while this size alone is 0."""
    rest = substitute(condition, {name: 0})
    return when_positive(rest, free_symbols(rest)) != 0 and not _is_vacuous(condition, name)


def _is_vacuous(condition: Size, name: Symbol) -> bool:
    sides = [side for each in equations(condition) for side in (each.left, each.right)]
    return all(side != 0 and substitute(side, {name: 0}) == 0 for side in sides)


def _pinned(name: Symbol, values: set[int], check: ModelError, loc: Location) -> Diagnostic:
    message = f"{_title(name)} can only be {_either(values)}, because of this {loc.op_type}"
    help = "if it should vary, a size was fixed when the model was exported, as tracing does"
    return replace(
        check.at(loc), severity="warning", code="pinned-size", message=message, help=help
    )


def _worded(error: ModelError, addition: str) -> ModelError:
    return ModelError(
        error.code, error.message + addition, help=error.help, culprits=error.culprits
    )


def _title(name: Symbol) -> str:
    return "an unnamed size" if name.name.startswith("?") else f"`{name.name}`"


def _either(values: set[int]) -> str:
    return " or ".join(map(str, sorted(values)))
