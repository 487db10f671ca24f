"""Adds to each diagnostic what a person needs to find its node: their own code, and a quotation."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from onnxkiln.diagnostics import Diagnostic, Location, Note
from onnxkiln.diagnostics.report import IMPORTED_DUMP
from onnxkiln.diagnostics.wording import describe_source, source_note
from onnxkiln.frontend.infer.inputs_outputs import port_names
from onnxkiln.ir import Module, Op, Value
from onnxkiln.ir.onnx_types import NONE, MarkerType

_MOST_ITEMS = 8


def with_places(module: Module, diagnostics: Sequence[Diagnostic]) -> list[Diagnostic]:
    if not diagnostics:
        return []
    quoter = _Quoter(module)
    placed = []
    for each in diagnostics:
        notes = [replace(n, location=n.location and quoter.quoted(n.location)) for n in each.notes]
        if source := each.location.source:
            callers = [f"called from {describe_source(source.caller)}"] if source.caller else []
            notes += map(Note, [source_note(source), *callers])
        placed.append(replace(each, location=quoter.quoted(each.location), notes=tuple(notes)))
    return placed


def attributes_of(op: Op) -> str:
    """Those that the model gives, as in ONNX's text."""
    own = (name for name in op.attrs if not name.startswith(("onnx.", "kiln.", "_")))
    return ", ".join(f"{name} = {_spell(op.attrs[name])}" for name in own)


class _Quoter:
    """A binary model has no text to quote, so its nodes are written out, with operands by name."""

    def __init__(self, module: Module) -> None:
        self._ops: dict[int, Op] = {}
        self._names: dict[Value, str] = {}
        for function in module.functions:
            arguments = function.body.args
            self._names |= zip(
                arguments, port_names(function, "input", len(arguments)), strict=True
            )
            self._ops |= {
                o.loc.line: o for o in function.body.walk() if o.loc.file == IMPORTED_DUMP
            }
        (self._entry,) = module.entries

    def quoted(self, location: Location) -> Location:
        if location.file != IMPORTED_DUMP:
            return location
        if (op := self._ops.get(location.line)) and op.name.startswith("onnx."):
            return replace(location, quote=self._node(op))
        for argument in self._entry.body.args if location.line == self._entry.loc.line else ():
            if self._names[argument] == location.node and not isinstance(argument.type, MarkerType):
                return replace(location, quote=f"input {location.node}: {argument.type}")
        return location

    def _node(self, op: Op) -> str:
        if op.name == "onnx.Constant" and "value" in op.attrs:
            stated = op.results[0].type
            type = "" if isinstance(stated, MarkerType) else f": {stated}"
            return f"Constant {op.loc.node}{type} = {_spell(op.attrs['value'])}"
        attributes = f" <{listed}>" if (listed := attributes_of(op)) else ""
        operands = _listed([self._name(each) for each in op.operands])
        return f"{op.name.removeprefix('onnx.')}{attributes} ({operands})"

    def _name(self, value: Value) -> str:
        if value.type is NONE:
            return '""'
        return self._names.get(value) or (value.op and value.op.loc.node) or "?"


def _spell(value: Any) -> str:
    if isinstance(value, tuple):
        return f"[{_listed([_spell(each) for each in value[: _MOST_ITEMS + 1]])}]"
    if hasattr(value, "flat"):
        elements = tuple(value.flat[: _MOST_ITEMS + 1].tolist())
        return _spell(elements if value.ndim else elements[0])
    if isinstance(value, dict):
        return f"@{value.get('ref')}"
    if isinstance(value, float):
        return f"{value:.6g}"
    return repr(value)[:60] if isinstance(value, int | str) else "..."


def _listed(items: Sequence[str]) -> str:
    return ", ".join([*items[:_MOST_ITEMS], *["..."] * (len(items) > _MOST_ITEMS)])
