"""The table of operators.

An operator is one function over the `Tensor` facade. It serves shape inference, constant folding
and code generation alike.

- Positional parameters are the node's inputs. An omitted one is None, or the parameter's default.
- Keyword-only parameters are attributes, under their ONNX names, with the schema's defaults: ints,
  floats, `str`s, lists of these, arrays, or callable subgraphs. One that is absent and has no
  default there takes the parameter's default, else None. `**` gathers those it does not name.
- The keyword-only parameter `node` receives a `Node`.
- It returns one value or a sequence of them; surplus ones are dropped. A result whose type the
  schema ties to an input is cast to that type, so it may be left in f32 for an f16 input.

For an operator that `onnx.defs` lacks, the function's signature is the schema. An input or an
attribute is required unless it has a default or its annotation allows None; an attribute's kind is
its annotation; one that the function does not name is refused. `like` ties the results to inputs,
and `kinds` are the kinds of element type that the inputs so named may have.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from onnxkiln.basics.records import record
from onnxkiln.ir import DType, TensorType
from onnxkiln.prims import Graph, Tensor
from onnxkiln.symbolic import Size

F = TypeVar("F", bound=Callable[..., Any])

INTEGERS = ("signed", "unsigned")
ANY_KIND = ("bool", "float", *INTEGERS, "string")


@record
class Node:
    """What an operator may need to know beyond its inputs and attributes."""

    graph: Graph
    op_type: str
    version: int  # of the schema in force
    outputs: tuple[bool, ...]  # which of them the model names
    note: Callable[[str, str], None]  # reports (code, message) without failing


@record
class Unranked:
    """A tensor of unknown rank. Only an operator that `accepts_unranked` is given one.

    It may answer with another, or with `placeholder` where it knows the result's shape.
    """

    graph: Graph
    dtype: DType


def placeholder(graph: Graph, dtype: DType, shape: Iterable[Size | None]) -> Tensor:
    """A tensor with a type and no elements: inference goes on, but no code can be generated."""
    sizes = tuple(graph.new_symbol() if size is None else size for size in shape)
    return graph.tensor(graph.create("kiln.placeholder", (), [TensorType(dtype, sizes)]).result)


@record
class Operator:
    domain: str
    name: str
    since: int
    function: Callable[..., Any]
    accepts_unranked: bool
    like: tuple[int | None, ...]  # for each result, the input whose element type it has
    kinds: tuple[str, ...]


OPERATORS: dict[tuple[str, str], list[Operator]] = {}


def op(
    name: str,
    *,
    since: int = 1,
    domain: str = "",
    accepts_unranked: bool = False,
    like: tuple[int | None, ...] = (0,),
    kinds: tuple[str, ...] = ("float",),
) -> Callable[[F], F]:
    """Registers the meaning that `name` has from opset `since` until its next definition."""

    def register(function: F) -> F:
        versions = OPERATORS.setdefault((domain, name), [])
        versions.append(Operator(domain, name, since, function, accepts_unranked, like, kinds))
        versions.sort(key=lambda version: -version.since)
        return function

    return register
