"""What a walk meets in each call of a function. The IR has one set of types for all the calls."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field
from typing import TypeAlias

from onnxkiln.diagnostics import Location
from onnxkiln.ir import Op, Type, Value

# The calls around a node, outermost first, each by the node's name and its place in the text.
Calls: TypeAlias = tuple[tuple[object, ...], ...]


@dataclass
class Visits:
    types: dict[tuple[Value, Calls], list[Type]] = field(default_factory=lambda: defaultdict(list))
    failures: set[tuple[Op, Calls]] = field(default_factory=set)


def place_of(loc: Location) -> tuple[object, ...]:
    """Tells apart nodes that share a name."""
    return loc.node, loc.file, loc.line, loc.column
