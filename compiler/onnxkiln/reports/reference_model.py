"""The copy of a model that other implementations run."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, TypeVar

import onnx
from google.protobuf.message import Message
from onnx.helper import make_tensor_type_proto

from onnxkiln.frontend.read.importing import node_name
from onnxkiln.frontend.read.ordering import names_read, sort_nodes
from onnxkiln.frontend.read.tensors import TensorReader
from onnxkiln.runtime.loader import Port

M = TypeVar("M", bound=Message)

_WEIGHTS = "reference.weights"
_LARGEST_INLINE = 1 << 20  # bytes: a dump with its weights may be more than one file can hold


class Node(NamedTuple):
    name: str  # as diagnostics call it
    proto: onnx.NodeProto
    reads: set[str]


class ReferenceModel:
    """It lies in `folder`, and its outputs can be chosen.

    No other program sees the user's external-data locations, which may not be paths at all.
    """

    def __init__(
        self, proto: onnx.ModelProto, tensors: TensorReader, inputs: Sequence[Port], folder: Path
    ) -> None:
        self.proto, self._path = proto, folder / "reference.onnx"
        _gather_external_data(proto, tensors, folder)
        _loosen(proto.graph, inputs)
        self.nodes = list(_sorted_nodes(proto.graph))

    def nodes_behind(self, values: Sequence[str]) -> list[Node]:
        """Those that the values depend on, in order."""
        needed, nodes = set(values), []
        for node in reversed(self.nodes):
            if not needed.isdisjoint(node.proto.output):
                needed |= node.reads
                nodes.append(node)
        return nodes[::-1]

    def save(self, outputs: Sequence[str]) -> Path:
        """With only the nodes that they need, as any other might be one that nobody else runs."""
        graph = self.proto.graph
        del graph.output[:], graph.node[:]
        graph.output.extend(onnx.ValueInfoProto(name=name) for name in outputs)
        graph.node.extend(node.proto for node in self.nodes_behind(outputs))
        self._path.write_bytes(self.proto.SerializeToString())
        return self._path


def nested(message: Message, kind: type[M]) -> Iterator[M]:
    """Every message of that kind inside `message`, at any depth."""
    for field, value in message.ListFields():
        if field.message_type is not None:
            for each in [value] if isinstance(value, Message) else value:
                if isinstance(each, kind):
                    yield each
                if not isinstance(each, onnx.TensorProto):
                    yield from nested(each, kind)


def _sorted_nodes(graph: onnx.GraphProto) -> Iterator[Node]:
    for position in sort_nodes(graph.node)[0]:
        proto = onnx.NodeProto()
        proto.CopyFrom(graph.node[position])
        yield Node(node_name(proto, position), proto, set(names_read(proto)) - {""})


def _gather_external_data(model: onnx.ModelProto, reader: TensorReader, folder: Path) -> None:
    with open(folder / _WEIGHTS, "wb") as file:
        for tensor in nested(model, onnx.TensorProto):
            if tensor.data_location == onnx.TensorProto.EXTERNAL:
                content = onnx.numpy_helper.from_array(reader.read(tensor)).raw_data
            elif len(content := tensor.raw_data) < _LARGEST_INLINE:
                continue
            tensor.ClearField("raw_data")
            tensor.data_location = onnx.TensorProto.EXTERNAL
            del tensor.external_data[:]
            place = {"location": _WEIGHTS, "offset": file.tell(), "length": file.write(content)}
            for key, value in place.items():
                tensor.external_data.add(key=key, value=str(value))


def _loosen(graph: onnx.GraphProto, inputs: Sequence[Port]) -> None:
    """Makes the model mean what it means to us: declared shapes yield, and ZipMap is a tensor."""
    del graph.value_info[:]
    shapes = {port.name: port.dims for port in inputs if port.kind == "tensor"}
    for value in graph.input:
        if value.name in shapes:
            tensor = value.type.tensor_type
            value.type.CopyFrom(make_tensor_type_proto(tensor.elem_type, shapes[value.name]))
    for node in graph.node:
        if (node.domain, node.op_type) == ("ai.onnx.ml", "ZipMap"):
            node.domain, node.op_type = "", "Identity"
            del node.attribute[:]
