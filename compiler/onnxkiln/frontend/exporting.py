"""Writes a module of an ONNX stage as an ONNX model, so that an edited dump is one again."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from onnx import (
    AttributeProto,
    FunctionProto,
    GraphProto,
    ModelProto,
    NodeProto,
    OperatorSetIdProto,
    TensorProto,
    ValueInfoProto,
    helper,
    numpy_helper,
)

from onnxkiln.frontend.infer.inputs_outputs import port_names
from onnxkiln.frontend.read.proto_types import write_type
from onnxkiln.frontend.schemas.schema import find_onnx_schema
from onnxkiln.ir import DType, Function, Module, Op, Region, TensorType, Type, Value
from onnxkiln.ir.onnx_types import NONE, ONNX_STAGES, Elided, UnrankedType

_LEAST_IR_VERSION = 10  # which has overloads, and weights that are not inputs


class NotOnnx(Exception):
    """The module holds something that no ONNX model can; the message says what."""


def export_model(module: Module) -> ModelProto:
    if module.attrs["kiln.stage"] not in ONNX_STAGES:
        raise NotOnnx(f"`{module.attrs['kiln.stage']}` text is past ONNX's operators")
    source, opsets = module.attrs.get("kiln.source", {}), module.attrs["kiln.opsets"]
    (entry,) = module.entries
    functions = [each for each in module.callees if "onnx.name" in each.attrs]
    domains = {each.attrs.get("onnx.domain", ""): 1 for each in functions}
    imports = _imports({**domains, **opsets})
    model = ModelProto(
        ir_version=max(_LEAST_IR_VERSION, helper.find_min_ir_version_for(imports, True)),
        opset_import=imports,
        functions=[_Writer(each, opsets).function() for each in functions],
        producer_name=source.get("producer"),
        producer_version=source.get("producer_version"),
        model_version=source.get("version"),
        domain=source.get("domain"),
        doc_string=source.get("description"),
    )
    helper.set_model_props(model, source.get("metadata", {}))
    writer = _Writer(entry, opsets)
    model.graph.name = source.get("name", entry.name)
    writer.graph(model.graph, entry.body, writer.inputs, writer.outputs)
    return model


class _Writer:
    """Of one function. The IR's values have no names, so they are called after their nodes."""

    def __init__(self, function: Function, opsets: Mapping[str, int]) -> None:
        self._function, self._opsets = function, function.attrs.get("kiln.opsets", opsets)
        self.inputs = port_names(function, "input", len(function.body.args))
        self.outputs = port_names(function, "output", len(function.body.yielded))
        self._names: dict[Value, str] = {}
        self._taken = {*self.inputs, *self.outputs}
        self._node_names: set[str] = set()

    def function(self) -> FunctionProto:
        attrs = self._function.attrs
        defaults = attrs.get("onnx.defaults", {})
        return FunctionProto(
            name=attrs["onnx.name"],
            domain=attrs.get("onnx.domain"),
            overload=attrs.get("onnx.overload") or None,
            input=self.inputs,
            output=self.outputs,
            attribute=attrs.get("onnx.attributes"),
            attribute_proto=[_attribute(name, value, None) for name, value in defaults.items()],
            node=self._nodes(self._function.body, self.inputs, self.outputs, None),
            opset_import=_imports(self._opsets),
        )

    def graph(
        self, graph: GraphProto, region: Region, inputs: Sequence[str], outputs: Sequence[str]
    ) -> None:
        graph.node.extend(self._nodes(region, inputs, outputs, graph))
        graph.input.extend(map(_value_info, inputs, region.args))
        graph.output.extend(map(_value_info, outputs, region.yielded))

    def _nodes(
        self,
        region: Region,
        inputs: Sequence[str],
        outputs: Sequence[str],
        graph: GraphProto | None,
    ) -> list[NodeProto]:
        """Weights become initializers of `graph`, where there is one."""
        self._names.update(zip(region.args, inputs, strict=True))
        results = dict(zip(region.yielded, outputs, strict=True))
        nodes = []
        for op in region.ops[:-1]:
            for value in op.results:
                name = results.get(value) or _unique(op.loc.node or "value", self._taken)
                self._names[value] = "" if value.type == NONE else name
            weight = op.attrs.get("value") if op.name == "onnx.Constant" else None
            if graph is not None and isinstance(weight, np.ndarray) and op.result not in results:
                graph.initializer.append(_tensor(weight, self._names[op.result]))
            elif op.name != "onnx.NoValue":
                nodes.append(self._node(op))
        for name, value in dict(zip(outputs, region.yielded, strict=True)).items():
            if self._names[value] != name:
                nodes.append(helper.make_node("Identity", [self._names[value]], [name]))
        return nodes

    def _node(self, op: Op) -> NodeProto:
        if op.name == "kiln.invalid":
            raise NotOnnx(op.attrs["message"])
        op_type, domain = op.name.removeprefix("onnx."), op.attrs.get("onnx.domain", "")
        opset = self._opsets.get(domain, 0)
        if op.attrs.get("onnx.opset", opset) != opset:
            raise NotOnnx(f"{op_type} is of another opset than the rest")
        node = NodeProto(
            name=_unique(op.loc.node or op_type, self._node_names),
            op_type=op_type,
            domain=domain or None,
            overload=op.attrs.get("onnx.overload"),
            input=[self._names[each] for each in op.operands],
            output=[self._names[each] for each in op.results],
        )
        schema = find_onnx_schema(domain, op_type, opset)
        formals: Mapping[str, Any] = schema.attributes if schema else {}
        kinds = {name: int(each.type) for name, each in formals.items()}
        for name, value in op.attrs.items():
            if not name.startswith(("onnx.", "kiln.")):
                node.attribute.append(_attribute(name, value, kinds.get(name)))
        usual = ("then_branch", "else_branch") if op_type == "If" else ("body",)
        for name, region in zip(op.attrs.get("onnx.regions", usual), op.regions, strict=False):
            inputs = [_unique(f"{name}_input", self._taken) for _ in region.args]
            outputs = [_unique(f"{name}_output", self._taken) for _ in region.yielded]
            graph = node.attribute.add(name=name, type=AttributeProto.GRAPH).g
            graph.name = name
            self.graph(graph, region, inputs, outputs)
        return node


def _unique(wish: str, taken: set[str]) -> str:
    name = wish
    while name in taken:
        name = f"{wish}_{len(taken)}" if name == wish else f"{name}_"
    taken.add(name)
    return name


def _imports(opsets: Mapping[str, int]) -> list[OperatorSetIdProto]:
    return [helper.make_opsetid(domain, version) for domain, version in opsets.items()]


def _value_info(name: str, value: Value) -> ValueInfoProto:
    if value.op and value.op.name == "onnx.ZipMap":  # whose result is a tensor only to us
        key = TensorProto.STRING if "classlabels_strings" in value.op.attrs else TensorProto.INT64
        scores = helper.make_map_type_proto(
            key, helper.make_tensor_type_proto(TensorProto.FLOAT, [])
        )
        return helper.make_value_info(name, helper.make_sequence_type_proto(scores))
    info = helper.make_value_info(name, write_type(value.type))
    if isinstance(value.type, TensorType):
        for dim, size in zip(info.type.tensor_type.shape.dim, value.type.shape, strict=True):
            if not isinstance(size, int) and "?" not in str(size):
                dim.dim_param = getattr(size.atom, "name", None) or str(size)
    return info


def _tensor(array: Any, name: str | None = None) -> TensorProto:
    if array.dtype.kind != "O":
        return numpy_helper.from_array(array, name)
    texts = [each.encode(errors="surrogateescape") for each in array.flat]
    return TensorProto(name=name, data_type=TensorProto.STRING, dims=array.shape, string_data=texts)


def _attribute(name: str, value: Any, kind: Any) -> AttributeProto:
    """`kind` is the schema's: text may spell a float as a whole number, or have an empty list."""
    if isinstance(value, dict):
        return AttributeProto(name=name, ref_attr_name=value["ref"], type=kind)
    items = [_item(each, kind) for each in (value if isinstance(value, tuple) else [value])]
    if not items:
        return AttributeProto(name=name, type=kind or AttributeProto.INTS)
    try:
        return helper.make_attribute(name, items if isinstance(value, tuple) else items[0])
    except (TypeError, ValueError):
        raise NotOnnx(f"ONNX has no attribute of the kind of '{name}'") from None


def _item(value: Any, kind: Any) -> Any:
    if isinstance(value, Elided):
        raise NotOnnx("some of its constants are elided")
    if isinstance(value, np.ndarray):
        return _tensor(value)
    if isinstance(value, str):
        return value.encode(errors="surrogateescape")
    if isinstance(value, DType):
        value = UnrankedType(value)
    if isinstance(value, TensorType | UnrankedType) and kind == AttributeProto.INT:
        return value.dtype.code
    if isinstance(value, Type):
        return write_type(value)
    return float(value) if kind in (AttributeProto.FLOAT, AttributeProto.FLOATS) else value
