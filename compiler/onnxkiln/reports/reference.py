"""The model as ONNX Runtime runs it."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

import onnx
from google.protobuf.message import Message
from onnx.helper import make_tensor_type_proto

from onnxkiln.driver.reading import read_request
from onnxkiln.driver.request import Request
from onnxkiln.frontend import NotOnnx, export_model
from onnxkiln.frontend.read import formats, parsing
from onnxkiln.frontend.read.tensors import TensorReader
from onnxkiln.runtime.loader import Port

M = TypeVar("M", bound=Message)

_WEIGHTS = "reference.weights"
_LARGEST_INLINE = 1 << 20  # bytes: a dump with its weights may be more than one file can hold


class NoReference(Exception):
    """There is nothing to compare with; the message says why."""


class ReferenceRefused(NoReference):
    """ONNX Runtime has loaded the model, but does not take these inputs."""


class _IsMlir(Exception):
    pass


class Reference:
    """A copy of the model in `folder`, whose outputs can be chosen.

    ONNX Runtime never sees the user's external-data locations, which may not be paths at all.
    """

    def __init__(self, request: Request, inputs: Sequence[Port], folder: Path) -> None:
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
        try:
            import onnxruntime
        except ImportError:
            raise NoReference("it needs ONNX Runtime: pip install 'onnxkiln[verify]'") from None
        self._runtime = onnxruntime
        self._session: Any = None
        self.name = f"ONNX Runtime {onnxruntime.__version__}"
        self.path = folder / "reference.onnx"
        self.model = _read_model(request)
        _gather_external_data(self.model, request, folder)
        _loosen(self.model.graph, inputs)

    def save(self, outputs: Sequence[str]) -> None:
        del self.model.graph.output[:]
        self.model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in outputs)
        self.path.write_bytes(self.model.SerializeToString())
        self._session = None

    def run(self, inputs: Mapping[str, Any]) -> list[Any]:
        """Runs the model last saved, as it is written: without ONNX Runtime's optimiser."""
        options = self._runtime.SessionOptions()
        options.graph_optimization_level = self._runtime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.intra_op_num_threads = 1
        options.log_severity_level = 4
        try:
            if self._session is None:
                providers = ["CPUExecutionProvider"]
                self._session = self._runtime.InferenceSession(self.path, options, providers)
            return list(self._session.run(None, dict(inputs)))
        except (MemoryError, OSError):
            raise
        except Exception as error:  # its errors have no common base
            kind = NoReference if self._session is None else ReferenceRefused
            raise kind(f"ONNX Runtime cannot run the model: {error}") from None


def nested(message: Message, kind: type[M]) -> Iterator[M]:
    """Every message of that kind inside `message`, at any depth."""
    for field, value in message.ListFields():
        if field.message_type is not None:
            for each in [value] if isinstance(value, Message) else value:
                if isinstance(each, kind):
                    yield each
                if not isinstance(each, onnx.TensorProto):
                    yield from nested(each, kind)


def _read_model(request: Request) -> onnx.ModelProto:
    """From the user's own files, unless one is MLIR text, which only we can read."""
    try:
        model = _read_proto(request.model, request)
        for library in request.functions:
            _add_functions(model, library, request)
    except _IsMlir:
        try:
            return export_model(read_request(request)[0])
        except NotOnnx as reason:
            raise NoReference(f"ONNX Runtime cannot read this MLIR text: {reason}") from None
    return model


def _read_proto(source: Any, request: Request, *, is_library: bool = False) -> onnx.ModelProto:
    if isinstance(source, onnx.ModelProto):
        model = onnx.ModelProto()
        model.CopyFrom(source)
        return model
    if isinstance(source, onnx.FunctionProto):
        return onnx.ModelProto(functions=[source])
    content = formats.load(source, request.limits)
    if (text := formats.decode(content)) is None:
        if is_library:
            return parsing.parse_binary(content, is_library=True)
        return onnx.ModelProto.FromString(bytes(content))
    if (syntax := formats.syntax_of(text)) == "mlir":
        raise _IsMlir
    return parsing.parse_text(text, syntax, "model", request.limits, is_library=is_library)[0]


def _add_functions(model: onnx.ModelProto, library: Any, request: Request) -> None:
    source = library[1] if isinstance(library, tuple) else library
    for function in _read_proto(source, request, is_library=True).functions:
        if all((f.domain, f.name) != (function.domain, function.name) for f in model.functions):
            model.functions.append(function)


def _gather_external_data(model: onnx.ModelProto, request: Request, folder: Path) -> None:
    beside = request.model if isinstance(request.model, Path) and request.data is None else None
    reader = TensorReader(request.data or {}, beside, request.limits)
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
