"""`loc(...)`: the node that an op comes from.

A dump names nodes but no lines, since a diagnostic about a dump points into the dump itself.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import TypeAlias

from onnxkiln.diagnostics import Location
from onnxkiln.ir.text.scanner import Scanner, quote

ALIAS = re.compile(r"#[A-Za-z_][\w$-]*(?![\w$.<-])", re.ASCII)
_POSITION = re.compile(r":\s*[0-9]+(?::[0-9]+)?(?:\s+to\s+[0-9]*:[0-9]+)?")
_METADATA = re.compile(r'<(?:[^<>"]|"[^"]*+")*+>')
_MAX_ALIAS_STEPS = 1 << 14

# The nodes that a location names. An alias stays a `str`, as it may be defined after its use.
Nodes: TypeAlias = tuple[Location | str, ...]


def _implied_op_type(op_name: str) -> str | None:
    return op_name.removeprefix("onnx.") if op_name.startswith("onnx.") else None


class LocationPrinter:
    """Prints one node in place, and several as an alias that `definitions` spells out."""

    def __init__(self) -> None:
        self._aliases: dict[str, str] = {}
        self._fused: dict[int, tuple[Location, str]] = {}  # by id, as hashing visits every part

    def format(self, location: Location, op_name: str) -> str:
        if not location.parts:
            return f"loc({_format_node(location, _implied_op_type(op_name))})"
        if id(location) not in self._fused:
            text, *others = dict.fromkeys(_format_node(part, None) for part in location.parts)
            if others:
                fused = f"fused[{', '.join((text, *others))}]"
                text = self._aliases.setdefault(fused, f"#loc{len(self._aliases) + 1}")
            self._fused[id(location)] = (location, f"loc({text})")
        return self._fused[id(location)][1]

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
                return self._named(scanner.string())
            if alias := scanner.match(ALIAS):
                return (alias[0],)
            if scanner.keyword("fused"):
                scanner.match(_METADATA)
                return tuple(node for part in scanner.items("[", self._parse, "]") for node in part)
            if scanner.keyword("callsite"):
                return self._callsite()
            if scanner.keyword("unknown"):
                return ()
            raise scanner.unexpected("a location")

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
        return next(self._expand(nodes), Location())

    def resolve(self, nodes: Nodes, place: Location, op_name: str) -> Location:
        """The location of the op at `place` in the text. Call this once all of the text is read."""
        if nodes not in self._resolved:
            self._resolved[nodes] = tuple(self._expand(nodes))
        first, *others = self._resolved[nodes] or (Location(),)
        op_type = first.op_type or _implied_op_type(op_name)
        first = Location(first.node, op_type, first.path, place.file, place.line, place.column)
        return Location(parts=(first, *others)) if others else first

    def _expand(self, nodes: Nodes) -> Iterator[Location]:
        """An alias that is undefined, or part of a cycle, names nothing."""
        seen: set[Location | str] = set()
        pending = list(reversed(nodes))
        while pending and len(seen) < _MAX_ALIAS_STEPS:
            if (node := pending.pop()) not in seen:
                seen.add(node)
                if isinstance(node, str):
                    pending.extend(reversed(self.aliases.get(node, ())))
                else:
                    yield node
