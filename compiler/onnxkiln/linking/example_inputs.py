"""Inputs that a model accepts: as parts of a bundle's example.c, and for the web page's code."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

from onnxkiln.ir import DType, Port, Signature
from onnxkiln.linking.description import Description
from onnxkiln.linking.likely_inputs import likely_length, likely_sizes
from onnxkiln.linking.toolchain import RUNTIME_SOURCES

_C_FLOATS = {DType.f32: "float", DType.f64: "double"}


def example_parts(description: Description) -> dict[str, str]:
    """The text for each placeholder."""
    ports = description.signature.inputs
    choices = list(likely_sizes(description.info(), {}))
    names = sorted(choices[0])
    lengths = [port.name for port in ports if _holds_lengths(port)]
    rows = [
        [*(sizes[name] for name in names), *(likely_length(name, sizes) for name in lengths)]
        for sizes in choices
    ]
    size_at = {name: f"sizes[{i}]" for i, name in enumerate(names)}
    length_at = {name: f"sizes[{i}]" for i, name in enumerate(lengths, len(names))}
    return {
        "NAMES": "".join(f"{_literal(name)}, " for name in [*names, *lengths]),
        "CHOICES": ", ".join(f"{{{', '.join(map(str, row or [0]))}}}" for row in rows),
        "INPUTS": "".join(f"        {_input(port, size_at, length_at)}\n" for port in ports),
    }


def likely_inputs(signature: Signature) -> list[dict[str, Any]]:
    """One likely choice, for code that tries no others. No `values` stands for zeros."""
    ports, conditions = signature.inputs, signature.conditions
    inputs = [{"dims": port.dims} for port in ports]
    sizes = next(likely_sizes({"inputs": inputs, "conditions": conditions}, {}))
    found = []
    for port in ports:
        dims = [dim if isinstance(dim, int) else sizes[dim] for dim in port.dims or ()]
        is_mask = "mask" in port.name.lower() and port.element_type.is_integer
        values: list[int | None] = [1] if is_mask else []
        if _holds_lengths(port):
            values = [likely_length(port.name, sizes)]
        found.append({"dims": dims, "values": list(port.example or values)})
    return found


def quoted(value: object) -> str:
    """JSON that cannot end a comment, whatever a model calls its inputs."""
    return json.dumps(value).replace("*/", "*\\/").replace("/*", "/\\u002a")


def _holds_lengths(port: Port) -> bool:
    is_count = port.kind == "tensor" and port.element_type in (DType.i32, DType.i64)
    return is_count and likely_length(port.name, {}) is not None


def _input(port: Port, size_at: Mapping[str, str], length_at: Mapping[str, str]) -> str:
    if port.kind == "tensor":
        sizes = [str(dim) if isinstance(dim, int) else size_at[dim] for dim in port.dims or ()]
        type, values = _type_name(port.element_type), _values(port, length_at.get(port.name))
    else:
        sizes, values = ["0"], _array("", [])
        type = "KILN_TYPE_SEQUENCE" if port.kind == "sequence" else "KILN_TYPE_OPTIONAL"
    return f"filled({_array('int64_t', sizes)}, {type}, {values}), /* {quoted(port.name)} */"


def _values(port: Port, length: str | None) -> str:
    dtype, example = port.element_type, port.example
    if dtype is DType.string:
        texts = [_literal(str(each)) for each in example]
        return _array("const char *", texts or ['number ? "1" : ""'])
    numbers = [str(each) for each in example if isinstance(each, int)] or [length or "number"]
    if dtype.is_integer and not dtype.is_narrow:
        return _array(f"{dtype.numpy.name}_t", numbers)
    return _array(_C_FLOATS[dtype], numbers) if dtype in _C_FLOATS else _array("", [])


def _array(type: str, elements: Sequence[str]) -> str:
    """Two arguments: the elements, and how many there are."""
    return f"({type}[]){{{', '.join(elements)}}}, {len(elements)}" if elements else "NULL, 0"


def _literal(text: str) -> str:
    content = text.encode(errors="surrogateescape")
    escaped = re.sub(rb'[^ -~]|["\\?]', lambda found: b"\\%03o" % found[0][0], content)
    return f'"{escaped.decode()}"'


def _type_name(dtype: DType) -> str:
    header = (RUNTIME_SOURCES / "onnxkiln.h").read_text()
    name: str = re.findall(rf"(ONNX_TYPE_\w+) = {dtype.code},", header)[0]
    return name
