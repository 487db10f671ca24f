"""Reads a model as ONNX's own messages, for those who stand in for ONNX Runtime."""

from __future__ import annotations

import copy
from collections.abc import Iterator, Mapping
from contextlib import suppress

import numpy as np
from onnx import GraphProto, ModelProto, TensorProto, TensorShapeProto, numpy_helper

from onnxkiln.basics.limits import Limits
from onnxkiln.basics.outline import Outline, Size
from onnxkiln.diagnostics import CompileError, ModelError
from onnxkiln.frontend.read import formats, parsing
from onnxkiln.frontend.read.ordering import all_nodes, subgraphs
from onnxkiln.frontend.read.proto_types import text_of
from onnxkiln.frontend.read.reading import Source
from onnxkiln.frontend.read.wire import OWN_BYTES

_FIRST_WITH_OVERRIDABLE_WEIGHTS = 4  # an IR version


def read_outline(source: Source, limits: Limits) -> Outline | None:
    """None for MLIR, and for a file that `read_model` refuses."""
    if (model := _read_proto(source, limits, is_whole=False)) is None:
        return None
    graph, weights = model.graph, _weights(model.graph)
    sparse = [
        t for g in _graphs(graph) for s in g.sparse_initializer for t in (s.values, s.indices)
    ]
    names = {text_of(each.name) for each in (*weights, *sparse[::2])}
    dims = {
        text_of(each.name): each.type.tensor_type.shape.dim
        for each in (*graph.output, *graph.input)
        if each.type.tensor_type.HasField("shape")
    }
    inputs = [text_of(each.name) for each in graph.input]
    may_override = model.ir_version >= _FIRST_WITH_OVERRIDABLE_WEIGHTS
    locations = {
        text_of(entry.value)
        for tensor in (*weights, *sparse, *_attribute_tensors(model))
        for entry in tensor.external_data
        if entry.key == "location" and tensor.data_location == TensorProto.EXTERNAL
    }
    return Outline(
        {name: list(map(_size, axes)) for name, axes in dims.items()},
        {
            name: [text_of(axis.denotation) for axis in dims[name]]
            for name in inputs
            if name in dims and name not in names
        },
        sorted(names),
        [name for name in inputs if name in names and may_override],
        sorted(locations - {OWN_BYTES}),
        model.HasField("model_version"),
    )


def with_weights(source: Source, arrays: Mapping[str, np.ndarray], limits: Limits) -> ModelProto:
    """A copy of a model that has an outline, with other values for some of its initializers."""
    model = _read_proto(source, limits, is_whole=True)
    assert model is not None
    weights = _weights(model.graph)
    if sparse := arrays.keys() - {text_of(each.name) for each in weights}:
        raise ValueError(f"the initializer {min(sparse)!r} is sparse, and cannot be replaced")
    for old in weights:
        if (name := text_of(old.name)) not in arrays:
            continue
        new = numpy_helper.from_array(arrays[name], name)
        if (new.data_type, new.dims) != (old.data_type, old.dims):
            given, own = (
                f"{TensorProto.DataType.Name(each.data_type).lower()}{list(each.dims)}"
                for each in (new, old)
            )
            raise ValueError(f"the initializer {name!r} is {own}, but the one given is {given}")
        old.CopyFrom(new)
    return model


def _read_proto(source: Source, limits: Limits, *, is_whole: bool) -> ModelProto | None:
    if isinstance(source, ModelProto):
        return copy.deepcopy(source) if is_whole else source
    with suppress(ModelError, CompileError):
        content = formats.load(source, limits)
        if (text := formats.decode(content)) is None:
            if is_whole:
                return ModelProto.FromString(bytes(content))
            return parsing.parse_binary(content, is_library=False)
        if (syntax := formats.syntax_of(text)) != "mlir":
            return parsing.parse_text(text, syntax, "model", limits, is_library=False)[0]
    return None


def _graphs(graph: GraphProto) -> list[GraphProto]:
    return [graph, *(each.g for node, _ in all_nodes(graph.node) for each in subgraphs(node))]


def _weights(graph: GraphProto) -> list[TensorProto]:
    return [tensor for each in _graphs(graph) for tensor in each.initializer]


def _attribute_tensors(model: ModelProto) -> Iterator[TensorProto]:
    for nodes in (model.graph.node, *(function.node for function in model.functions)):
        for node, _ in all_nodes(nodes):
            for attribute in node.attribute:
                yield from (attribute.t, *attribute.tensors, *attribute.g.initializer)


def _size(dim: TensorShapeProto.Dimension) -> Size:
    if dim.HasField("dim_value"):
        return dim.dim_value if dim.dim_value >= 0 else None
    return text_of(dim.dim_param) or None
