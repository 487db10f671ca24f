"""onnxkiln as an ONNX backend: `prepare` compiles a model once, before it sees any input."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx.backend import base

from onnxkiln.api import compile
from onnxkiln.keywords import compile_keywords
from onnxkiln.runtime.loader import Model, RunError, load

__all__ = ["Backend", "BackendRep", "prepare", "run_model", "run_node", "supports_device"]

_NEWEST_OPSETS = {
    "": onnx.defs.onnx_opset_version(),
    "ai.onnx.ml": onnx.defs.onnx_ml_opset_version(),
}


class BackendRep(base.BackendRep):
    def __init__(self, model: Model) -> None:
        self._model = model
        self._outputs = base.namedtupledict("Outputs", [port.name for port in model.outputs])

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """`inputs` is a list in the model's order, a dict by name, or a lone array.

        The result can be indexed by position or by name.
        """
        if not isinstance(inputs, Mapping):
            values = inputs if isinstance(inputs, list | tuple) else [inputs]
            names = [port.name for port in self._model.inputs]
            if len(values) > len(names):
                raise RunError(f"the model takes {len(names)} inputs, but got {len(values)}")
            inputs = dict(zip(names, values, strict=False))
        arrays = {name: _from_proto(value) for name, value in inputs.items()}
        return self._outputs(*self._model.run(arrays))


class Backend(base.Backend):
    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> BackendRep:
        """Takes the options of `onnxkiln.compile`, and `threads`. The target defaults to `host`.

        ONNX's test runner passes keywords of its own, so others are ignored, unless they look like
        ours misspelt.
        """
        if not cls.supports_device(device):
            raise ValueError(f"onnxkiln compiles for CPUs, not for {device}")
        options = {"target": "host", **compile_keywords(kwargs, also=["threads"])}
        threads = options.pop("threads", None)
        return BackendRep(load(compile(model, **options), threads))

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Sequence[tuple[np.dtype[Any], tuple[int, ...]]] | None = None,
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        """Runs one node, at the newest opset or at `opset_version`."""
        if not isinstance(inputs, Mapping):
            inputs = dict(zip(filter(None, node.input), inputs, strict=True))
        graph = onnx.helper.make_graph(
            [node],
            "node",
            [_declare(name, value) for name, value in inputs.items()],
            [onnx.ValueInfoProto(name=name) for name in node.output if name],
        )
        version = kwargs.get("opset_version", _NEWEST_OPSETS.get(node.domain, 1))
        versions = {**_NEWEST_OPSETS, node.domain: version}
        opsets = [onnx.helper.make_opsetid(*each) for each in versions.items()]
        model = onnx.helper.make_model(graph, opset_imports=opsets)
        return cls.prepare(model, device, **kwargs).run(inputs)

    @classmethod
    def supports_device(cls, device: str) -> bool:
        return device.partition(":")[0] == "CPU"


def _from_proto(value: Any) -> Any:
    """ONNX's tests give narrow types as protos."""
    if isinstance(value, onnx.TensorProto):
        return onnx.numpy_helper.to_array(value)
    return [_from_proto(each) for each in value] if isinstance(value, list) else value


def _declare(name: str, value: Any) -> onnx.ValueInfoProto:
    value = _from_proto(value)
    is_sequence = isinstance(value, list) and bool(value) and isinstance(value[0], np.ndarray)
    array = np.asarray(value[0] if is_sequence else value)
    code = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
    if is_sequence:
        return onnx.helper.make_tensor_sequence_value_info(name, code, [None] * array.ndim)
    return onnx.helper.make_tensor_value_info(name, code, array.shape)


prepare = Backend.prepare
run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device
