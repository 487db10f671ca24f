"""Spells likely inputs as the parts of a bundle's example.c."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping, Sequence

from onnxkiln.ir import DType, Port
from onnxkiln.linking.description import Description
from onnxkiln.linking.likely_inputs import LikelyInput, likely_inputs
from onnxkiln.linking.toolchain import RUNTIME_SOURCES

_C_FLOATS = {DType.f32: "float", DType.f64: "double"}


def example_parts(description: Description) -> dict[str, str]:
    """The text for each placeholder."""
    ports, guesses = description.signature.inputs, list(likely_inputs(description.signature))
    names, first = sorted(guesses[0].sizes), guesses[0].inputs
    lengths = [port.name for port, each in zip(ports, first, strict=True) if each.is_length]
    rows = [
        [
            *(guess.sizes[name] for name in names),
            *(each.values[0] for each in guess.inputs if each.is_length),
        ]
        for guess in guesses
    ]
    size_at = {name: f"sizes[{i}]" for i, name in enumerate(names)}
    length_at = {name: f"sizes[{i}]" for i, name in enumerate(lengths, len(names))}
    inputs = (_input(*each, size_at, length_at) for each in zip(ports, first, strict=True))
    return {
        "NAMES": "".join(f"{c_string(name)}, " for name in [*names, *lengths]),
        "CHOICES": ", ".join(f"{{{', '.join(map(str, row or [0]))}}}" for row in rows),
        "INPUTS": "".join(f"        {each}\n" for each in inputs),
    }


def quoted(value: object) -> str:
    """JSON that cannot end a comment, whatever a model calls its inputs."""
    return json.dumps(value).replace("*/", "*\\/").replace("/*", "/\\u002a")


def _input(
    port: Port, likely: LikelyInput, size_at: Mapping[str, str], length_at: Mapping[str, str]
) -> str:
    if port.kind == "tensor":
        sizes = [str(dim) if isinstance(dim, int) else size_at[dim] for dim in port.dims or ()]
        type, values = (
            _type_name(port.element_type),
            _values(port.element_type, likely.values, length_at.get(port.name)),
        )
    else:
        sizes, values = ["0"], _array("", [])
        type = "KILN_TYPE_SEQUENCE" if port.kind == "sequence" else "KILN_TYPE_OPTIONAL"
    return f"filled({_array('int64_t', sizes)}, {type}, {values}), /* {quoted(port.name)} */"


def _values(dtype: DType, likely: Sequence[int | str], length: str | None) -> str:
    if dtype is DType.string:
        texts = [c_string(str(each)) for each in likely]
        return _array("const char *", texts or ['number ? "1" : ""'])
    listed = [str(each) for each in likely if isinstance(each, int)]
    numbers = [length] if length else listed or ["number"]
    if dtype is DType.bool and listed:
        return _array("uint8_t", numbers)
    if dtype.is_integer and not dtype.is_narrow:
        return _array(f"{dtype.numpy.name}_t", numbers)
    return _array(_C_FLOATS[dtype], numbers) if dtype in _C_FLOATS else _array("", [])


def _array(type: str, elements: Sequence[str]) -> str:
    """Two arguments: the elements, and how many there are."""
    return f"({type}[]){{{', '.join(elements)}}}, {len(elements)}" if elements else "NULL, 0"


def c_string(text: str) -> str:
    content = text.encode(errors="surrogateescape")
    escaped = re.sub(rb'[^ -~]|["\\?]', lambda found: b"\\%03o" % found[0][0], content)
    return f'"{escaped.decode()}"'


def _type_name(dtype: DType) -> str:
    header = (RUNTIME_SOURCES / "onnxkiln.h").read_text()
    name: str = re.findall(rf"(ONNX_TYPE_\w+) = {dtype.code},", header)[0]
    return name
