"""An `inferred` module, failed or not, as JSON for the web page to draw.

graphs     `name`, and `owner`: the index of the node that holds it, or None for the main graph.
           Each call of a function holds a graph of its own
nodes      `kind` (input, output, constant, operator), `graph`, `node` and `path` as in diagnostics,
           `inputs` as (node, port) or None, `outputs` as types or None; and where they apply `op`,
           `attributes`, `subgraphs`, `dims`, `names` (of its outputs), `function` (that it is in),
           `file`, `line`, `source` and `state` (failed, blocked)
operators  ONNX's documentation of each `op`, or None
"""

from __future__ import annotations

import textwrap
from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from onnxkiln.basics.limits import Limits
from onnxkiln.basics.records import record
from onnxkiln.diagnostics import Diagnostic, Location
from onnxkiln.frontend.explain.visits import Calls, Visits, place_of
from onnxkiln.frontend.infer.elaboration import joint_type, revisit
from onnxkiln.frontend.infer.functions import Library
from onnxkiln.frontend.infer.inputs_outputs import port_names
from onnxkiln.frontend.schemas.schema import find_onnx_schema
from onnxkiln.ir import Function, Module, Op, Region, TensorType, Type, Value
from onnxkiln.ir.onnx_types import NONE, POISON, UNKNOWN, Elided

Json = dict[str, Any]

_MAX_ITEMS = 16
_MAX_TEXT = 200
# Beyond these, a call stands for its function.
_MAX_NODES, _MAX_CALLS = 50_000, 16


def describe_graph(module: Module, diagnostics: Sequence[Diagnostic]) -> Json:
    describer = _Describer(module, diagnostics)
    describer.function(module.entries[0], "main graph", _Scope())
    return {"graphs": describer.graphs, "nodes": describer.nodes, "operators": describer.operators}


@record
class _Scope:
    """Where a graph stands."""

    owner: int | None = None
    path: tuple[str, ...] = ()
    calls: tuple[Function, ...] = ()
    call_places: Calls = ()


class _Describer:
    def __init__(self, module: Module, diagnostics: Sequence[Diagnostic]) -> None:
        self.graphs: list[Json] = []
        self.nodes: list[Json] = []
        self.operators: Json = {}
        self._opsets = module.attrs.get("kiln.opsets", {})
        self._library = Library(module.callees, Limits())
        self._ports: dict[Value, tuple[int, int]] = {}
        places = [each.location for each in diagnostics if each.severity == "error"]
        self._blamed = {(place_of(each), each.path) for each in places}
        self._visits = revisit(module, Limits()) if places else Visits()
        self._faulty_calls = {c[: n + 1] for _, c in self._visits.failures for n in range(len(c))}
        self._failures = 0

    def function(self, function: Function, label: str, scope: _Scope) -> int:
        body = function.body
        inputs = port_names(function, "input", len(body.args))
        outputs = port_names(function, "output", len(body.yielded) if body.ops else 0)
        return self._graph(body, label, scope, [*inputs, *outputs])

    def _graph(self, region: Region, label: str, scope: _Scope, names: Sequence[str]) -> int:
        """`names` are those of its inputs, and then of its outputs."""
        graph = len(self.graphs)
        self.graphs.append({"name": _text(label), "owner": scope.owner})
        for position, value in enumerate(region.args):
            place = Location(_nth(names, position, f"input {position}"))
            node = self._add("input", graph, scope, place, (), [value])
            if isinstance(value.type, TensorType):
                node["dims"] = [_text(size) for size in value.type.shape]
        for op in region.ops[:-1]:
            if op.name != "onnx.NoValue":
                self._operation(op, graph, scope)
        for position, value in enumerate(region.yielded if region.ops else ()):
            place = Location(_nth(names, len(region.args) + position, f"output {position}"))
            self._add("output", graph, scope, place, [value], ())
        return graph

    def _operation(self, op: Op, graph: int, scope: _Scope) -> None:
        place, index = op.loc.leaves()[0], len(self.nodes)
        kind = "constant" if op.name == "onnx.Constant" else "operator"
        node = self._add(kind, graph, scope, place, op.operands, op.results)
        failures_before = self._failures
        name = op.name.removeprefix("onnx.")
        if op.name == "kiln.invalid":
            node["op"] = _text(op.attrs.get("code"))
        else:
            node["op"] = self._document(op.attrs.get("onnx.domain", ""), name)
            own = (key for key in op.attrs if not key.startswith(("onnx.", "kiln.")))
            node["attributes"] = {_text(key): _attribute(op.attrs[key]) for key in own}

        def inside(label: str) -> _Scope:
            return replace(scope, owner=index, path=(*scope.path, place.node or "", label))

        usual = ("then_branch", "else_branch") if name == "If" else ()
        for position, region in enumerate(op.regions):
            label = _nth(op.attrs.get("onnx.regions", usual), position, "body")
            names = region.ops[-1].loc.names if region.ops else ()
            node.setdefault("subgraphs", []).append(
                self._graph(region, label, inside(label), names)
            )
        callee = self._library.find(op)
        has_room = len(self.nodes) < _MAX_NODES or self._is_faulty_call(place, scope)
        if callee and callee not in scope.calls and len(scope.calls) < _MAX_CALLS and has_room:
            places = (*scope.call_places, place_of(place))
            call = replace(inside(name), calls=(*scope.calls, callee), call_places=places)
            node.setdefault("subgraphs", []).append(self.function(callee, name, call))
        # An error is also the failure of each call and subgraph around it.
        if self._has_failed(op, scope) or self._failures > failures_before:
            node["state"] = "failed"
            self._failures += 1

    def _has_failed(self, op: Op, scope: _Scope) -> bool:
        if (op, scope.call_places) in self._visits.failures:
            return True
        # Some errors stop no node, and a walk without the model's stored types misses others.
        return not scope.calls and (place_of(op.loc.leaves()[0]), scope.path) in self._blamed

    def _is_faulty_call(self, place: Location, scope: _Scope) -> bool:
        return (*scope.call_places, place_of(place)) in self._faulty_calls

    def _type_of(self, value: Value, scope: _Scope) -> Type:
        """In this call, and as far as it is known after a fault."""
        visited = self._visits.types.get((value, scope.call_places))
        if visited and (scope.calls or value.type is POISON):
            return joint_type(visited)
        return value.type

    def _follows_fault(self, value: Value, scope: _Scope) -> bool:
        return (self._type_of(value, scope) if scope.calls else value.type) is POISON

    def _add(
        self,
        kind: str,
        graph: int,
        scope: _Scope,
        place: Location,
        operands: Sequence[Value],
        results: Sequence[Value],
    ) -> Json:
        node: Json = {
            "kind": kind,
            "graph": graph,
            "node": _text(place.node or ""),
            "path": [_text(step) for step in scope.path],
            "inputs": [self._ports.get(value) for value in operands],
            "outputs": [_spell_type(self._type_of(value, scope)) for value in results],
        }
        if place.names:
            node["names"] = [_text(name) for name in place.names]
        if scope.calls:
            node["function"] = _text(scope.calls[-1].name)
        if place.file:
            node |= {"file": _text(place.file), "line": place.line}
        if place.source:
            node["source"] = asdict(place.source)
        if any(self._follows_fault(value, scope) for value in results or operands):
            node["state"] = "blocked"
        self._ports |= {value: (len(self.nodes), port) for port, value in enumerate(results)}
        self.nodes.append(node)
        return node

    def _document(self, domain: str, name: str) -> str:
        """Gives the operator's full name, under which its documentation is filed."""
        title = _text(f"{domain}.{name}" if domain else name)
        if title not in self.operators:
            schema = find_onnx_schema(str(domain), name, self._opsets.get(domain, 0))
            self.operators[title] = schema and {
                "version": schema.since_version,
                "text": textwrap.dedent(schema.doc or "").strip(),
                "inputs": [(each.name, each.description) for each in schema.inputs],
                "outputs": [(each.name, each.description) for each in schema.outputs],
                "attributes": {key: each.description for key, each in schema.attributes.items()},
            }
        return title


def _nth(names: Sequence[str], position: int, default: str) -> str:
    return names[position] if position < len(names) else default


def _spell_type(type: Type) -> str | None:
    return None if type in (NONE, POISON, UNKNOWN) else _text(type)


def _attribute(value: Any) -> str | None:
    """None for a large tensor."""
    if isinstance(value, Elided) or (isinstance(value, np.ndarray) and value.size > _MAX_ITEMS):
        return None
    if isinstance(value, np.ndarray):
        value = tuple(value.flat) if value.ndim else value[()]
    if isinstance(value, dict):
        return f"@{value.get('ref')}"
    if isinstance(value, tuple):
        rest = f", ... {len(value):,} in all" if len(value) > _MAX_ITEMS else ""
        return f"[{', '.join(_attribute(item) or '...' for item in value[:_MAX_ITEMS])}{rest}]"
    text = f"{value:.7g}" if isinstance(value, float) else _text(value)
    return text if len(text) <= _MAX_TEXT else f"{text[:_MAX_TEXT]}..."


def _text(value: object) -> str:
    """Spells names that are not UTF-8 as diagnostics do, so that the two match."""
    return str(value).encode("utf-8", "backslashreplace").decode()
