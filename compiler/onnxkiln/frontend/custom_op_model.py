"""The small model that has ONNX Runtime call a library, which it loads as a custom operator."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from itertools import count
from typing import Any

from onnx import NodeProto, TensorProto, ValueInfoProto, helper

from onnxkiln.basics.outline import Outline, PortInfo
from onnxkiln.diagnostics import CompileError, Diagnostic
from onnxkiln.ir import Signature

_OPERATOR = "Model"  # as runtime/c/onnxruntime/custom_op.c names it
# ONNX Runtime 1.16 reads these.
_IR_VERSION, _OPSETS = 9, {"": 19, "ai.onnx.ml": 1}


def require_tensor_ports(signature: Signature | None) -> None:
    for port in (*signature.inputs, *signature.outputs) if signature else ():
        if port.kind != "tensor" and not port.has_open_rank:
            message = f"ONNX Runtime passes only tensors to a custom operator, and '{port.name}' "
            message += "is a sequence" if port.kind == "sequence" else "is an optional"
            help = "emit `so` or `bundle`"
            raise CompileError([Diagnostic("error", "unsupported", message, help=help)])


def custom_op_model(info: Mapping[str, Any], domain: str, outline: Outline) -> bytes:
    """`info` is the library's omCompilationInfo."""
    inputs, outputs, source = info["inputs"], info["outputs"], info["source"]
    sizes = outline.reported_sizes(inputs, outputs)
    spare_names = (name for i in count() if (name := f"result_{i}") not in sizes)
    results, zip_maps = _results(info, spare_names)
    call = helper.make_node(
        _OPERATOR, [port["name"] for port in inputs], results, "onnxkiln", domain=domain
    )

    def declare(port: PortInfo) -> ValueInfoProto:
        if not port.get("is_map"):
            return helper.make_tensor_value_info(port["name"], port["code"], sizes[port["name"]])
        key = TensorProto.STRING if isinstance(port["labels"][0], str) else TensorProto.INT64
        row = helper.make_map_type_proto(key, helper.make_tensor_type_proto(port["code"], []))
        return helper.make_value_info(port["name"], helper.make_sequence_type_proto(row))

    graph = helper.make_graph(
        [call, *zip_maps],
        source["name"] or "main_graph",
        list(map(declare, inputs)),
        list(map(declare, outputs)),
        doc_string=source["graph_description"],
    )
    model = helper.make_model(
        graph,
        ir_version=_IR_VERSION,
        opset_imports=[helper.make_opsetid(*each) for each in {**_OPSETS, domain: 1}.items()],
        producer_name=source["producer"],
        producer_version=source["producer_version"],
        domain=source["domain"],
        doc_string=source["description"],
    )
    if source["version"] or outline.has_version:
        model.model_version = source["version"]
    helper.set_model_props(model, info["metadata"])
    content: bytes = model.SerializeToString()
    return content


def _results(
    info: Mapping[str, Any], spare_names: Iterator[str]
) -> tuple[list[str], list[NodeProto]]:
    """The names of the operator's results, and the nodes that make maps of some of them."""
    defined, results, zip_maps = {port["name"] for port in info["inputs"]}, [], []
    for port in info["outputs"]:
        name = port["name"]
        if name in defined:  # it repeats an input or another output
            results.append(next(spare_names))
        elif port.get("is_map"):
            results.append(next(spare_names))
            kind = "strings" if isinstance(port["labels"][0], str) else "int64s"
            labels: dict[str, Any] = {f"classlabels_{kind}": port["labels"]}
            zip_maps.append(
                helper.make_node("ZipMap", results[-1:], [name], domain="ai.onnx.ml", **labels)
            )
        else:
            results.append(name)
        defined.add(name)
    return results, zip_maps
