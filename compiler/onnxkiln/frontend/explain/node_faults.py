"""Turns the fault in a node into one error for its cause, and into results to go on from."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import replace

from onnxkiln.diagnostics import ModelError
from onnxkiln.frontend.explain import node_messages, recovery
from onnxkiln.frontend.explain.error_log import ErrorLog
from onnxkiln.frontend.explain.origins import Explanation
from onnxkiln.frontend.explain.size_origins import SizeOrigins, conflicting_axes
from onnxkiln.frontend.infer.scopes import Scope
from onnxkiln.frontend.values import Known, Poison
from onnxkiln.ir import Op, Value
from onnxkiln.prims import Graph

# These are faults of the whole model, or of a definition, wherever they show.
_SHARED = ("unknown-operator", "invalid-opset", "recursive-function")
# A size that an earlier fault left open can cause these.
_ECHOES = ("unknown-rank", "unsupported", "internal-error")
# Tracing an error may pass every node before it. After this many with one message and one cause,
# the next with that message are taken to have that cause too.
_MOST_TRACED = 16


class NodeFaults:
    def __init__(self, graph: Graph, origins: SizeOrigins, trusts_hints: bool) -> None:
        self._graph, self._origins, self.trusts_hints = graph, origins, trusts_hints
        self.log = ErrorLog()
        self._explained: dict[tuple[str, ...], list[tuple[Hashable, Explanation]]] = {}
        self._causes_by_message: dict[tuple[tuple[str, ...], str], list[Hashable]] = {}
        self._after_fault: dict[Value, Poison] = {}

    def inherit(self, op: Op, operands: list[Known]) -> list[Known]:
        """Notes which faults `op` comes after. A condition or a count that one of them left open
        would have us check subgraphs that never run, so those stop at it."""
        if not (earlier := [self._after_fault[v] for v in op.operands if v in self._after_fault]):
            return operands
        causes = Poison(frozenset().union(*(each.causes for each in earlier)))
        self._after_fault |= dict.fromkeys(op.results, causes)
        if not op.regions:
            return operands
        return [self._after_fault.get(v, x) for v, x in zip(op.operands, operands, strict=True)]

    def follows_fault(self, value: Value) -> bool:
        """Then its type is good enough to check others with, but not to be shown."""
        if value.op and value not in self._after_fault:
            yielded = (each for region in value.op.regions for each in region.yielded)
            if cause := next(filter(None, map(self._after_fault.get, yielded)), None):
                self._after_fault[value] = cause
        return value in self._after_fault

    def report(
        self,
        error: ModelError,
        op: Op,
        operands: list[Known],
        scope: Scope,
        rebuild: recovery.Rebuild | None,
    ) -> Sequence[Known]:
        loc = self._graph.loc
        reachable = self._after_fault if scope.calls or loc.path else op.results
        earlier = [self._after_fault[v] for v in reachable if v in self._after_fault]
        if earlier and error.code in _ECHOES:
            return [self.log.block(loc, earlier)] * len(op.results)
        alike = self._causes_by_message.setdefault((loc.path, error.message), [])
        if alike and alike[-_MOST_TRACED:].count(alike[-1]) == _MOST_TRACED:
            axes = conflicting_axes(error, operands)
            found = Explanation(axes=axes, rearranged=[x for x, _ in axes])
            poison = self.log.add(error.at(loc), alike[-1])
        else:
            found = self._origins.explain(error, loc, operands)
            diagnostic = error.at(loc, node_messages.context(op, operands, scope) + found.notes)
            if rebuild and (misplaced := recovery.misplaced_weight(found, operands, rebuild)):
                diagnostic = replace(diagnostic, help=node_messages.misplaced_weight(*misplaced))
            alike.append(self._cause(error, op, scope, found))
            poison = self.log.add(diagnostic, alike[-1])
        results = self._still_known(error, found, op, operands, rebuild)
        if results is None:
            return [poison] * len(op.results)
        self._after_fault |= dict.fromkeys(op.results, poison)
        return [self._origins.record(each, loc, operands, found.axes) for each in results]

    def _cause(self, error: ModelError, op: Op, scope: Scope, found: Explanation) -> Hashable:
        if error.code in _SHARED:
            return error.message
        own = (op, error.message if scope.calls else None)
        earlier = self._explained.setdefault(self._graph.loc.path, [])
        cause = next((key for key, each in earlier if found.shares_cause_with(each)), own)
        if cause is own:
            earlier.append((cause, found))
        return cause

    def _still_known(
        self,
        error: ModelError,
        found: Explanation,
        op: Op,
        operands: list[Known],
        rebuild: recovery.Rebuild | None,
    ) -> list[Known] | None:
        hints = op.attrs.get("onnx.hints", ())
        if self.trusts_hints and (declared := recovery.declared_results(self._graph, hints, False)):
            return declared
        if rebuild and (results := recovery.open_results(error, found, operands, rebuild)):
            return results
        is_about_sizes = error.code != "type-mismatch"
        return recovery.declared_results(self._graph, hints, True) if is_about_sizes else None
