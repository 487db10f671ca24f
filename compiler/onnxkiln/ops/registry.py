"""The table of operators.

An operator is one function over the `Tensor` facade. It serves shape inference, constant folding
and code generation alike.

- Positional parameters are the node's inputs. An omitted one is None, or the parameter's default.
- Keyword-only parameters are attributes, under their ONNX names, with the schema's defaults: ints,
  floats, `str`s, lists of these, arrays, or callable subgraphs. One that is absent and has no
  default there takes the parameter's default, else None. Those it does not name are not passed.
- The keyword-only parameter `node` receives a `Node`.
- It returns one value or a sequence of them; surplus ones are dropped. A result whose type the
  schema ties to an input is cast to that type, so it may be left in f32 for an f16 input.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from onnxkiln.prims import Graph

F = TypeVar("F", bound=Callable[..., Any])


@dataclass(frozen=True)
class Node:
    """What an operator may need to know beyond its inputs and attributes."""

    graph: Graph
    op_type: str
    version: int  # of the schema in force
    outputs: tuple[bool, ...]  # which of them the model names
    note: Callable[[str, str], None]  # reports (code, message) without failing


@dataclass(frozen=True)
class Operator:
    domain: str
    name: str
    since: int
    function: Callable[..., Any]
    accepts_unranked: bool


OPERATORS: dict[tuple[str, str], list[Operator]] = {}


def op(
    name: str, *, since: int = 1, domain: str = "", accepts_unranked: bool = False
) -> Callable[[F], F]:
    """Registers the meaning that `name` has from opset `since` until its next definition."""

    def register(function: F) -> F:
        versions = OPERATORS.setdefault((domain, name), [])
        versions.append(Operator(domain, name, since, function, accepts_unranked))
        versions.sort(key=lambda version: -version.since)
        return function

    return register


def find_operator(domain: str, name: str, opset: int) -> Operator | None:
    return next((each for each in OPERATORS.get((domain, name), ()) if each.since <= opset), None)
