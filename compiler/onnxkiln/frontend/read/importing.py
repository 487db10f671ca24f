"""Builds the `imported` stage from ONNX's protos. A fault in a graph becomes a `kiln.invalid`."""

from __future__ import annotations

import difflib
from collections import ChainMap
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from onnx import (
    AttributeProto,
    FunctionProto,
    GraphProto,
    ModelProto,
    NodeProto,
    SparseTensorProto,
    TensorProto,
    ValueInfoProto,
)
from onnx import OperatorSetIdProto as OpsetProto

from onnxkiln.basics.limits import Limits
from onnxkiln.diagnostics import CompileError, Location, ModelError
from onnxkiln.frontend.read.ordering import all_nodes, sort_nodes
from onnxkiln.frontend.read.positions import Positions
from onnxkiln.frontend.read.proto_types import data_of, read_type, text_of
from onnxkiln.frontend.read.tensors import TensorReader, tensor_type
from onnxkiln.ir import Attrs, Builder, Function, Module, Region, Type, Value
from onnxkiln.ir.onnx_types import NONE, POISON, UNKNOWN, Elided

# Searching for a misspelt name takes time in proportion to the graph.
_MAX_SUGGESTIONS = 10


class Importer:
    def __init__(
        self, limits: Limits, tensors: TensorReader | None = None, places: Positions | None = None
    ) -> None:
        self._limits = limits
        self._tensors = tensors or TensorReader({}, None, limits)
        self._places = places or Positions()
        self._builder = Builder(Region(), Location())
        self._scope: ChainMap[str, Value] = ChainMap()
        self._data_faults: set[str] = set()
        self._references: Sequence[str] = ()  # the attributes of the function being read
        self._undefined_count = self._node_count = 0

    def model(self, model: ModelProto, sha256: Callable[[], str | None]) -> Module:
        """`sha256` is asked last, so another thread may be working it out meanwhile."""
        self._check_size(model.graph.node)
        graph = model.graph
        attrs = {
            "input_names": tuple(text_of(each.name) for each in _true_inputs(graph)),
            "output_names": tuple(text_of(each.name) for each in graph.output),
        }
        loc = self._places.of_name(text_of(graph.name) or "main_graph", ())
        main = Function("main_graph", self._graph(graph, loc, "func.return"), attrs, loc)
        # Models had no opset imports before IR version 3.
        opsets = _read_opsets(model.opset_import) or ({"": 1} if model.ir_version < 3 else {})
        functions = [main, *self._functions(model.functions)]
        source = _describe_source(model, sha256())
        return Module(
            functions, {"kiln.stage": "imported", "kiln.opsets": opsets, "kiln.source": source}
        )

    def _functions(self, protos: Iterable[FunctionProto]) -> Iterator[Function]:
        """Merging two models may repeat a function word for word, which does no harm."""
        defined: dict[str, FunctionProto] = {}
        for proto in protos:
            function = self.function(proto)
            if (first := defined.setdefault(function.name, proto)) is proto:
                yield function
            elif first != proto:
                message = f"the function '{function.attrs['onnx.name']}' is defined twice"
                error = ModelError("invalid-graph", message, help="delete one of the definitions")
                raise CompileError([error.at(function.body.ops[0].loc)])

    def function(self, proto: FunctionProto) -> Function:
        self._check_size(proto.node)
        name, domain, overload = text_of(proto.name), _domain(proto.domain), text_of(proto.overload)
        loc = self._places.of_name(name, ())
        attrs: Attrs = {
            "input_names": tuple(map(text_of, proto.input)),
            "output_names": tuple(map(text_of, proto.output)),
            "onnx.name": name,
            "onnx.domain": domain,
            "onnx.overload": overload,
            "onnx.attributes": tuple(map(text_of, proto.attribute)),
            "kiln.opsets": _read_opsets(proto.opset_import),
        }
        self._builder.loc, self._scope = loc, ChainMap()
        with self._builder.inside(Region()) as body:
            attrs["onnx.defaults"] = self._attributes(proto.attribute_proto)[0]
            self._references = (*attrs["onnx.attributes"], *attrs["onnx.defaults"])
            body.args = [self._define(each, Value(UNKNOWN)) for each in attrs["input_names"]]
            self._nodes(proto.node, {}, ())
            self._finish("func.return", attrs["output_names"], loc)
        return Function(f"{domain}::{name}{':' * bool(overload)}{overload}", body, attrs, loc)

    def _check_size(self, nodes: Iterable[NodeProto]) -> None:
        depths = [depth for _, depth in all_nodes(nodes)]
        self._node_count += len(depths)
        self._limits.enforce("max_nodes", self._node_count, "the number of nodes")
        self._limits.enforce("max_nesting", max(depths, default=0), "the nesting of subgraphs")

    def _graph(self, graph: GraphProto, loc: Location, terminator: str) -> Region:
        self._scope = self._scope.new_child()
        with self._builder.inside(Region()) as region:
            for each in _true_inputs(graph):
                self._builder.loc = self._places.of_name(name := text_of(each.name), loc.path)
                try:
                    type = read_type(each.type)
                except ModelError as error:
                    type = self._invalid(error).type
                region.args.append(self._define(name, Value(type)))
            for dense in graph.initializer:
                self._weight(text_of(dense.name), dense, loc.path)
            for sparse in graph.sparse_initializer:
                self._weight(text_of(sparse.values.name), sparse, loc.path)
            hints = _read_hints([*graph.value_info, *graph.output])
            self._nodes(graph.node, hints, loc.path)
            outputs = [text_of(each.name) for each in graph.output]
            names = (*(text_of(each.name) for each in _true_inputs(graph)), *outputs)
            self._finish(terminator, outputs, replace(loc, names=names))
        self._scope = self._scope.parents
        return region

    def _weight(
        self, name: str, tensor: TensorProto | SparseTensorProto, path: tuple[str, ...]
    ) -> None:
        self._builder.loc = replace(self._places.of_name(name, path), op_type="Constant")
        try:
            array = self._array(tensor)
        except ModelError as error:
            self._scope[name] = self._invalid(error)
        else:
            op = self._builder.create("onnx.Constant", (), [tensor_type(tensor)], {"value": array})
            self._scope[name] = op.result

    def _array(self, tensor: TensorProto | SparseTensorProto) -> Any:
        """A missing file is one fault, and its tensors' types still serve inference."""
        try:
            return self._tensors.read(tensor)
        except ModelError as error:
            if error.code != "external-data":
                raise
            if error.message not in self._data_faults:
                self._data_faults.add(error.message)
                self._invalid(error)
            return Elided(tensor_type(tensor))

    def _nodes(
        self, protos: Iterable[NodeProto], hints: dict[str, Type], path: tuple[str, ...]
    ) -> None:
        nodes = list(protos)
        names = [node_name(node, position) for position, node in enumerate(nodes)]
        order, cycles = sort_nodes(nodes)
        early: dict[str, Value] = {}  # what a node in a cycle reads before it is defined
        for cycle in cycles:
            first = min(cycle)
            if len(cycle) == 1 and any(name in self._scope for name in nodes[first].output):
                continue  # it redefines the name that it reads
            listed = ", ".join(f"'{names[position]}'" for position in sorted(cycle)[:10])
            message = f"the graph has a cycle through {listed}{', ...' * (len(cycle) > 10)}"
            self._builder.loc = self._places.of_node(nodes[first], names[first], path)
            fault = self._invalid(ModelError("cycle", message))
            early = early or {text_of(name): fault for node in nodes for name in node.output}
        self._scope.maps.append(early)
        for position in order:
            loc = self._places.of_node(nodes[position], names[position], path)
            self._node(nodes[position], hints, loc)
        self._scope.maps.pop()

    def _node(self, node: NodeProto, hints: dict[str, Type], loc: Location) -> None:
        assert loc.node is not None
        nested, plain = {}, []
        for attribute in node.attribute:
            if attribute.HasField("g"):
                nested[text_of(attribute.name)] = attribute.g
            else:
                plain.append(attribute)
        regions = [
            self._graph(graph, replace(loc, path=(*loc.path, loc.node, name)), _YIELD)
            for name, graph in nested.items()
        ]
        self._builder.loc = loc
        operands = [self._use(text_of(name)) for name in node.input]
        attrs, fault = self._attributes(plain)
        if loc.op_type in ("Yield", "NoValue") and not node.domain:
            fault = self._invalid(ModelError("unknown-operator", f"{loc.op_type} is no operator"))
        outputs = [text_of(name) for name in node.output]
        if fault is not None:
            self._scope.update(dict.fromkeys(filter(None, outputs), fault))
            return
        if loc.op_type == "Constant" and "sparse_value" in attrs:
            attrs["value"] = attrs.pop("sparse_value")
        ours = {
            "onnx.domain": _domain(node.domain),
            "onnx.overload": text_of(node.overload),
            "onnx.regions": tuple(nested),
            "onnx.hints": _hints_for(outputs, hints),
        }
        attrs.update((key, value) for key, value in ours.items() if value)
        types = [UNKNOWN if name else NONE for name in outputs]
        self._builder.loc = replace(loc, names=tuple(outputs))
        op = self._builder.create(f"onnx.{loc.op_type}", operands, types, attrs, regions)
        for name, result in zip(outputs, op.results, strict=True):
            self._define(name, result)

    def _attributes(self, protos: Iterable[AttributeProto]) -> tuple[Attrs, Value | None]:
        attrs: Attrs = {}
        for proto in protos:
            name = text_of(proto.name)
            try:
                if name in attrs or not name or name.startswith(("onnx.", "kiln.")):
                    message = f"attribute '{name}' is given twice, or its name is not allowed"
                    raise ModelError("invalid-attribute", message)
                attrs[name] = self._attribute(proto)
            except ModelError as error:
                return attrs, self._invalid(error)
        return attrs, None

    def _attribute(self, proto: AttributeProto) -> Any:
        if reference := text_of(proto.ref_attr_name):
            if reference not in self._references:
                message = f"@{reference} is not an attribute of a function around this node"
                help = f"those are: {', '.join(self._references) or 'none'}"
                raise ModelError("invalid-attribute", message, help=help)
            return {"ref": reference}
        match field := _FIELDS.get(proto.type) or _field_given(proto):
            case "i" | "f":
                return getattr(proto, field)
            case "ints" | "floats":
                return tuple(getattr(proto, field))
            case "s":
                return data_of(proto.s)
            case "strings":
                return tuple(map(data_of, proto.strings))
            case "t" | "sparse_tensor":
                return self._array(getattr(proto, field))
            case "tensors":
                return tuple(map(self._array, proto.tensors))
            case "tp":
                return read_type(proto.tp)
        message = f"attribute '{text_of(proto.name)}' has no value, or one of an unsupported kind"
        raise ModelError("invalid-attribute", message)

    def _finish(self, terminator: str, names: Sequence[str], loc: Location) -> None:
        values = []
        for name in names:
            self._builder.loc = self._places.of_name(name, loc.path)
            values.append(self._use(name))
        self._builder.loc = replace(loc, op_type=None)
        self._builder.create(terminator, values)

    def _define(self, name: str, value: Value) -> Value:
        if name in self._scope.maps[0]:
            earlier = self._scope[name].op
            source = f"'{earlier.loc.node}'" if earlier else "an input"
            message = f"the value '{name}' is defined twice: here and by {source}"
            help = "each value needs a name of its own"
            self._scope[name] = self._invalid(ModelError("invalid-graph", message, help=help))
        elif name:
            self._scope[name] = value
        return value

    def _use(self, name: str) -> Value:
        if not name:
            return self._builder.create("onnx.NoValue", (), [NONE]).result
        if (own := self._scope.maps[0].get(name)) is not None:  # a `ChainMap` is slow to ask
            return own
        if name not in self._scope:
            self._undefined_count += 1
            known = self._scope if self._undefined_count <= _MAX_SUGGESTIONS else ()
            similar = difflib.get_close_matches(name[:200], known, 1)
            help = f"did you mean '{similar[0]}'?" if similar else None
            message = f"no input, weight or node defines the value '{name}'"
            self._scope[name] = self._invalid(ModelError("undefined-value", message, help=help))
        return self._scope[name]

    def _invalid(self, error: ModelError) -> Value:
        attrs = {"code": error.code, "message": error.message}
        attrs |= {"help": error.help} if error.help else {}
        return self._builder.create("kiln.invalid", (), [POISON], attrs).result


_YIELD = "onnx.Yield"
_FIELDS: dict[int, str] = {
    AttributeProto.INT: "i",
    AttributeProto.FLOAT: "f",
    AttributeProto.STRING: "s",
    AttributeProto.TENSOR: "t",
    AttributeProto.SPARSE_TENSOR: "sparse_tensor",
    AttributeProto.TYPE_PROTO: "tp",
    AttributeProto.INTS: "ints",
    AttributeProto.FLOATS: "floats",
    AttributeProto.STRINGS: "strings",
    AttributeProto.TENSORS: "tensors",
}


def _field_given(proto: AttributeProto) -> str | None:
    """The oldest models do not state an attribute's type."""
    return next((f.name for f, _ in proto.ListFields() if f.name in _FIELDS.values()), None)


def node_name(node: NodeProto, position: int) -> str:
    """Its own name, or one made from its position among the nodes of its graph."""
    return text_of(node.name) or f"{text_of(node.op_type)}#{position}"


def _describe_source(model: ModelProto, sha256: str | None) -> Attrs:
    """What a library says of the model that it was compiled from."""
    facts = {
        "sha256": sha256,
        "version": model.model_version,
        "name": text_of(model.graph.name),
        "producer": text_of(model.producer_name),
        "producer_version": text_of(model.producer_version),
        "domain": text_of(model.domain),
        "description": text_of(model.doc_string),
        "graph_description": text_of(model.graph.doc_string),
        "metadata": {text_of(each.key): text_of(each.value) for each in model.metadata_props},
    }
    return {name: value for name, value in facts.items() if value}


def _domain(name: str) -> str:
    return "" if name == "ai.onnx" else text_of(name)


def _read_opsets(protos: Iterable[OpsetProto]) -> dict[str, int]:
    return {_domain(each.domain): each.version for each in sorted(protos, key=lambda p: p.version)}


def _true_inputs(graph: GraphProto) -> list[ValueInfoProto]:
    """Before IR version 4 each weight had to be listed as an input too, in subgraphs as well."""
    weights = {each.name for each in graph.initializer}
    weights.update(each.values.name for each in graph.sparse_initializer)
    return [each for each in graph.input if each.name not in weights]


def _read_hints(infos: Iterable[ValueInfoProto]) -> dict[str, Type]:
    hints = {}
    for info in infos:
        with suppress(ModelError):
            hints[text_of(info.name)] = read_type(info.type)
    return hints


def _hints_for(names: Sequence[str], hints: dict[str, Type]) -> tuple[Type, ...]:
    if hints.keys().isdisjoint(names):
        return ()
    found = tuple(hints.get(name, UNKNOWN) for name in names)
    return found if any(hint != UNKNOWN for hint in found) else ()
