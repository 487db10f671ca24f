"""The error that `verify` allows a value by default: it follows the types that it comes through."""

from __future__ import annotations

import re
from collections import ChainMap
from collections.abc import Iterable, Iterator, MutableMapping, Sequence
from typing import NamedTuple

from onnx import FunctionProto, GraphProto, NodeProto, TensorProto, TypeProto

from onnxkiln.frontend.read.ordering import sort_nodes, subgraphs
from onnxkiln.ir import DType
from onnxkiln.reports.comparison import TOLERANCE
from onnxkiln.reports.reference_model import ReferenceModel, nested

# Two right implementations round at different steps, so they part by some units of the type.
_FOR_FLOATS = {"f16": 1e-2, "bf16": 5e-2}
_FOR_BYTES = 1e-1  # floats of 8 bits or fewer
_FOR_QUANTISED = 5e-2
_FOR_PRECISIONS = {"i16": 1e-2, "bf16": _FOR_FLOATS["bf16"], "i8": _FOR_BYTES}
_ROUNDS_ACTIVATIONS = re.compile(r"(Dynamic)?Quantize\w+|QLinear\w+|QGemm|QAttention")
_TYPE_ATTRIBUTES = ("to", "dtype", "output_dtype")
_READ_NO_VALUES = ("Shape", "Size")
# Of an input or a weight, these give the same numbers everywhere, however narrow its type.
_CONVERT = ("Cast", "DequantizeLinear", "GatherBlockQuantized")


class Allowance(NamedTuple):
    tolerance: float = TOLERANCE
    is_quantised: bool = False  # whether activations are rounded to integers on the way to it
    is_stored: bool = False  # whether it is an input or a constant, which nothing has rounded


_Scope = MutableMapping[str, Allowance]


def least_tolerance(precision: str) -> float:
    return _FOR_PRECISIONS.get(precision, TOLERANCE)


def default_allowances(model: ReferenceModel, least: float) -> dict[str, Allowance]:
    """For each value of the main graph."""
    scope = _sources(model.proto.graph)
    _Propagation(model.proto.functions).nodes((node.proto for node in model.nodes), scope)
    return {name: _loosest([each, Allowance(least)]) for name, each in scope.items()}


class _Propagation:
    def __init__(self, functions: Iterable[FunctionProto]) -> None:
        self._functions = {(each.domain, each.name, each.overload): each for each in functions}
        self._calls: dict[tuple[object, ...], list[Allowance]] = {}

    def nodes(self, nodes: Iterable[NodeProto], scope: _Scope) -> None:
        for node in nodes:
            inputs = [scope.get(name, Allowance()) for name in node.input]
            results = zip(node.output, self._results(node, inputs, scope), strict=False)
            scope.update((name, each) for name, each in results if name)

    def _results(self, node: NodeProto, inputs: list[Allowance], scope: _Scope) -> list[Allowance]:
        own = _own_allowance(node)
        if (key := (node.domain, node.op_type, node.overload)) in self._functions:
            return [_loosest([own, each]) for each in self._call(key, inputs)]
        bodies = [self._subgraph(attribute.g, scope) for attribute in subgraphs(node)]
        if node.op_type == "If":
            return [_loosest([*inputs, *branches]) for branches in zip(*bodies, strict=False)]
        if node.op_type == "Constant":
            return [own._replace(is_stored=True)]
        if node.op_type in _READ_NO_VALUES:
            return [Allowance()]
        if node.op_type in _CONVERT and inputs and inputs[0].is_stored:
            inputs = inputs[1:]
        yielded = (each for body in bodies for each in body)
        return [_loosest([own, *inputs, *yielded])] * len(node.output)

    def _call(self, key: tuple[str, str, str], inputs: list[Allowance]) -> list[Allowance]:
        if (call := (*key, *inputs)) not in self._calls:
            function = self._functions[key]
            self._calls[call] = []  # for a function that stands in for the operator that it uses
            scope = dict(zip(function.input, inputs, strict=False))
            self._calls[call] = self._body(function.node, scope, function.output)
        return self._calls[call]

    def _subgraph(self, graph: GraphProto, outer: _Scope) -> list[Allowance]:
        outputs = [each.name for each in graph.output]
        return self._body(graph.node, ChainMap(_sources(graph), outer), outputs)

    def _body(
        self, nodes: Sequence[NodeProto], scope: _Scope, outputs: Sequence[str]
    ) -> list[Allowance]:
        self.nodes((nodes[position] for position in sort_nodes(nodes)[0]), scope)
        return [scope.get(name, Allowance()) for name in outputs]


def _loosest(allowances: Sequence[Allowance]) -> Allowance:
    tolerance = max(each.tolerance for each in allowances)
    return Allowance(tolerance, any(each.is_quantised for each in allowances))


def _sources(graph: GraphProto) -> dict[str, Allowance]:
    tensors = (*graph.initializer, *(each.values for each in graph.sparse_initializer))
    types = {tensor.name: [tensor.data_type] for tensor in tensors}
    for value in graph.input:
        types[value.name] = [each.tensor_type.elem_type for each in nested(value, TypeProto)]
    return {name: Allowance(_for_types(codes), is_stored=True) for name, codes in types.items()}


def _own_allowance(node: NodeProto) -> Allowance:
    tolerance = _for_types(_types_in_attributes(node))
    return (
        Allowance(max(tolerance, _FOR_QUANTISED), True) if _rounds(node) else Allowance(tolerance)
    )


def _types_in_attributes(node: NodeProto) -> Iterator[int]:
    for attribute in node.attribute:
        if attribute.name in _TYPE_ATTRIBUTES:
            yield attribute.i
        elif not attribute.HasField("g"):
            yield from (tensor.data_type for tensor in nested(attribute, TensorProto))


def _for_types(codes: Iterable[int]) -> float:
    floats = (each for each in map(DType.from_code, codes) if each and each.is_float)
    narrow = (_FOR_FLOATS.get(each.name, _FOR_BYTES) for each in floats if each.is_narrow)
    return max(narrow, default=TOLERANCE)


def _rounds(node: NodeProto) -> bool:
    if node.op_type == "MatMulNBits":
        return any(each.name == "accuracy_level" and each.i > 1 for each in node.attribute)
    return _ROUNDS_ACTIVATIONS.fullmatch(str(node.op_type)) is not None
