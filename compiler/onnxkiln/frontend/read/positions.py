"""Finds where nodes stand in ONNX text and JSON, which the parsers of both do not tell."""

from __future__ import annotations

import bisect
import re
from collections.abc import Iterable
from dataclasses import dataclass, replace

from onnx import FunctionProto, ModelProto, NodeProto

from onnxkiln.basics.limits import Limits
from onnxkiln.diagnostics import Location
from onnxkiln.frontend.read.ordering import all_nodes
from onnxkiln.frontend.read.proto_types import text_of
from onnxkiln.frontend.read.stack_traces import source_of

# A run of numbers is one token, so that weights are skipped quickly.
_TOKEN = re.compile(r'"(?:[^"\\]|\\.)*+"?|#.*|=>|[A-Za-z_]\w*|[-\d][-+\d.eE,\s]*|\S')
_CLOSING = frozenset(")]}>")
_OPENING = frozenset("([{<")
# The brackets that one level of subgraph takes, and those that types and values add at most.
_BRACKETS_PER_LEVEL, _OTHER_BRACKETS = 5, 20


@dataclass
class _Bracket:
    mark: str
    key: str  # the token that says what it holds
    statement: int | None = None  # where the statement now being read began


class Positions:
    """Without a text, locations have no line: they get that of the `imported` dump later."""

    def __init__(self, text: str = "", file: str | None = None) -> None:
        self._text, self._file = text, file
        self._lines = [0, *(match.end() for match in re.finditer("\n", text))]
        self._names: dict[str, int] = {}
        self._starts: dict[str, list[int]] = {"graph": [], "functions": []}
        self._nodes: dict[int, tuple[NodeProto, int]] = {}  # a kept proto keeps its `id`

    def scan(self, limits: Limits, syntax: str) -> None:
        """Runs before the parser, which recurses as deep as the text nests."""
        stack = [_Bracket("", "")]
        deepest = limits.max_nesting * _BRACKETS_PER_LEVEL + _OTHER_BRACKETS
        previous = ""
        for match in _TOKEN.finditer(self._text):
            token, inner = match[0], stack[-1]
            if token[0] == "#":
                continue
            # A function's name is best shown where it is defined, outside all brackets.
            if token[0] not in "-0123456789" and (len(stack) == 1 or token not in self._names):
                self._names[token] = match.start()
            if syntax != "onnx":
                key = inner.key if syntax == "json" and inner.mark == "[" else previous
                if token == "{" and key.strip('"') == "node":
                    is_function = any(each.key.strip('"') == "functions" for each in stack[1:3])
                    self._starts["functions" if is_function else "graph"].append(match.start())
            elif inner.mark == "{":
                if inner.statement is None and token not in "(<":
                    inner.statement = match.start()
                if token == "=" and inner.statement is not None:
                    self._starts["graph"].append(inner.statement)
            if token in _OPENING:
                stack.append(_Bracket(token, previous))
                if len(stack) > deepest:
                    loc = self._at(match.start(), Location())
                    limits.enforce("max_nesting", len(stack), "the nesting of the text", loc)
            elif token in _CLOSING and len(stack) > 1 and stack.pop().mark in "(<":
                stack[-1].statement = None
            previous = previous if token == ":" else token

    def attach(self, model: ModelProto) -> None:
        """Pairs the statements found with the nodes parsed, which come in the same order."""
        functions: Iterable[FunctionProto] = model.functions
        bodies = [model.graph.node, *(function.node for function in functions)]
        nodes = [node for body in bodies for node, _ in all_nodes(body)]
        starts = self._starts["graph"] + self._starts["functions"]
        if len(nodes) == len(starts):
            self._nodes = {id(n): (n, start) for n, start in zip(nodes, starts, strict=True)}

    def of_node(self, node: NodeProto, name: str, path: tuple[str, ...]) -> Location:
        loc = Location(name, text_of(node.op_type), path, source=source_of(node))
        if id(node) in self._nodes:
            return self._at(self._nodes[id(node)][1], loc)
        return self._at_name(name, loc)

    def of_name(self, name: str, path: tuple[str, ...]) -> Location:
        """Where an input, an output, a weight or a function is first mentioned."""
        loc = Location(name, None, path)
        return self._at_name(name, loc)

    def _at_name(self, name: str, loc: Location) -> Location:
        offset = self._names.get(name) or self._names.get(f'"{name}"', 0)
        return self._at(offset, loc) if self._text else loc

    def _at(self, offset: int, loc: Location) -> Location:
        line = bisect.bisect_right(self._lines, offset)
        column = offset - self._lines[line - 1] + 1
        return replace(loc, file=self._file, line=line, column=column)
