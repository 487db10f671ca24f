"""`loc(...)`: the node that an op comes from.

A dump names nodes, and the Python that they were exported from. It holds no lines of the model's
text, since a diagnostic about a dump points into the dump itself.
"""

from __future__ import annotations

import re
from dataclasses import replace
from typing import TypeAlias

from onnxkiln.diagnostics import Location
from onnxkiln.diagnostics.model import Source, valid_text
from onnxkiln.ir.text.scanner import Scanner, quote

ALIAS = re.compile(r"#[A-Za-z_][\w$-]*(?![\w$.<-])", re.ASCII)
_POSITION = re.compile(r":\s*[0-9]+(?::[0-9]+)?(?:\s+to\s+[0-9]*:[0-9]+)?")
_METADATA = re.compile(r'<(?:[^<>"]|"[^"]*+")*+>')
_MAX_ALIAS_STEPS = 1 << 14

# The nodes that a location names. An alias stays a `str`, as it may be defined after its use.
# A source belongs to the node before it.
Nodes: TypeAlias = tuple[Location | Source | str, ...]
_PYTHON = '<"python">'


def _implied_op_type(op_name: str) -> str | None:
    return valid_text(op_name.removeprefix("onnx.")) if op_name.startswith("onnx.") else None


class LocationPrinter:
    """Prints one node in place, and several as an alias that `definitions` spells out."""

    def __init__(self) -> None:
        self._aliases: dict[str, str] = {}
        self._fused: dict[int, tuple[Location, str]] = {}  # by id, as hashing visits every part

    def format(self, location: Location, op_name: str) -> str:
        if not location.parts:
            return f"loc({self._with_source(location, _implied_op_type(op_name))})"
        if id(location) not in self._fused:
            text, *others = dict.fromkeys(self._with_source(part, None) for part in location.parts)
            if others:
                text = self._alias(f"fused[{', '.join((text, *others))}]")
            self._fused[id(location)] = (location, f"loc({text})")
        return self._fused[id(location)][1]

    def _with_source(self, location: Location, implied_op_type: str | None) -> str:
        text = _format_node(location, implied_op_type)
        if (source := location.source) is None or location.node is None:
            return text
        frames = (
            f"{quote(each.text or '')}({quote(each.file)}:{each.line}:0)"
            for each in (source, source.caller)
            if each
        )
        parts = ", ".join((quote(source.module or ""), *frames))
        return f"fused[{text}, {self._alias(f'fused{_PYTHON}[{parts}]')}]"

    def _alias(self, text: str) -> str:
        return self._aliases.setdefault(text, f"#loc{len(self._aliases) + 1}")

    def definitions(self) -> list[str]:
        return [f"{alias} = loc({fused})" for fused, alias in self._aliases.items()]


def _format_node(location: Location, implied_op_type: str | None) -> str:
    text = "unknown" if location.node is None else quote(location.node)
    if location.op_type not in (None, implied_op_type):
        text = f"{quote(location.node or '')}({quote(location.op_type or '')})"
    for step in reversed(location.path):
        text = f"callsite({text} at {quote(step)})"
    return text


class LocationParser:
    def __init__(self, scanner: Scanner) -> None:
        self._scanner = scanner
        self.aliases: dict[str, Nodes] = {}
        self._resolved: dict[Nodes, tuple[Location, ...]] = {}

    def parse_optional(self) -> Nodes:
        return self._parenthesised() if self._scanner.keyword("loc") else ()

    def _parenthesised(self) -> Nodes:
        self._scanner.expect("(")
        nodes = self._parse()
        self._scanner.expect(")")
        return nodes

    def _parse(self) -> Nodes:
        scanner = self._scanner
        with scanner.nested():
            if scanner.sees('"'):
                return self._named(valid_text(scanner.string()))
            if alias := scanner.match(ALIAS):
                return (alias[0],)
            if scanner.keyword("fused"):
                if (metadata := scanner.match(_METADATA)) and metadata[0] == _PYTHON:
                    return (self._source(),)
                return tuple(node for part in scanner.items("[", self._parse, "]") for node in part)
            if scanner.keyword("callsite"):
                return self._callsite()
            if scanner.keyword("unknown"):
                return ()
            raise scanner.unexpected("a location")

    def _source(self) -> Source:
        scanner = self._scanner
        scanner.expect("[")
        module = valid_text(scanner.string())
        scanner.expect(",")
        source = self._frame()
        caller = None
        if scanner.sees(","):
            scanner.expect(",")
            caller = self._frame()
        scanner.expect("]")
        return replace(source, module=module or None, caller=caller)

    def _frame(self) -> Source:
        scanner = self._scanner
        text = " ".join(valid_text(scanner.string()).split())
        scanner.expect("(")
        file = valid_text(scanner.string())
        scanner.expect(":")
        line = scanner.integer()
        scanner.expect(":")
        scanner.integer()
        scanner.expect(")")
        return Source(file, line, text or None)

    def _named(self, name: str) -> Nodes:
        if self._scanner.match(_POSITION):
            return ()
        inner = self._first(self._parenthesised() if self._scanner.sees("(") else ())
        return (Location(name or None, inner.node) if inner.node else Location(name),)

    def _callsite(self) -> Nodes:
        self._scanner.expect("(")
        callee = self._first(self._parse())
        self._scanner.expect_keyword("at")
        caller = self._first(self._parse())
        self._scanner.expect(")")
        around = () if caller.node is None else (*caller.path, caller.node)
        return (replace(callee, path=(*around, *callee.path)),)

    def _first(self, nodes: Nodes) -> Location:
        """MLIR defines an alias that is part of another location before that one."""
        return next(iter(self._expand(nodes)), Location())

    def resolve(self, nodes: Nodes, place: Location, op_name: str) -> Location:
        """The location of the op at `place` in the text. Call this once all of the text is read."""
        if nodes not in self._resolved:
            self._resolved[nodes] = tuple(self._expand(nodes))
        first, *others = self._resolved[nodes] or (Location(),)
        op_type = first.op_type or _implied_op_type(op_name)
        at = place.file, place.line, place.column
        first = Location(first.node, op_type, first.path, *at, source=first.source)
        return Location(parts=(first, *others)) if others else first

    def _expand(self, nodes: Nodes) -> list[Location]:
        """An alias that is undefined, or part of a cycle, names nothing."""
        seen: set[Location | str] = set()
        found: list[Location] = []
        pending = list(reversed(nodes))
        while pending and len(seen) < _MAX_ALIAS_STEPS:
            node = pending.pop()
            meaning = self.aliases.get(node, ()) if isinstance(node, str) else (node,)
            if len(meaning) == 1 and isinstance(meaning[0], Source):
                found[-1:] = [
                    replace(each, source=each.source or meaning[0]) for each in found[-1:]
                ]
            elif not isinstance(node, Source) and node not in seen:
                seen.add(node)
                if isinstance(node, str):
                    pending.extend(reversed(meaning))
                else:
                    found.append(node)
        return found
