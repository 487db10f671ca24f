"""Parses a binary model but leaves its weights where they are.

Protobuf would copy each weight twice. So the few messages on the way to the weights are taken
apart here, and each large one becomes external data that points into the file itself.
"""

from __future__ import annotations

from collections.abc import Iterator

from google.protobuf.message import DecodeError
from onnx import GraphProto, ModelProto, TensorProto

# The `location` that stands for the model's own bytes. No file can have this name.
OWN_BYTES = "\0"

_SMALLEST_LEFT_IN_PLACE = 1 << 16
_VARINT, _LENGTH_DELIMITED = 0, 2
_FIXED_WIDTHS = {1: 8, 5: 4}


class Truncated(DecodeError):
    def __init__(self, needed: int) -> None:
        self.needed = needed


def parse_model(content: memoryview) -> ModelProto:
    model = ModelProto()
    whole = range(len(content))
    for graph in _split(content, whole, model, ModelProto.GRAPH_FIELD_NUMBER):
        model.graph.SetInParent()
        for each in _split(content, graph, model.graph, GraphProto.INITIALIZER_FIELD_NUMBER):
            tensor = model.graph.initializer.add()
            if len(each) < _SMALLEST_LEFT_IN_PLACE:
                tensor.MergeFromString(bytes(content[each.start : each.stop]))
                continue
            for data in _split(content, each, tensor, TensorProto.RAW_DATA_FIELD_NUMBER)[-1:]:
                if tensor.data_location != TensorProto.EXTERNAL and data:
                    _point_at(tensor, data)
    return model


def _point_at(tensor: TensorProto, data: range) -> None:
    tensor.data_location = TensorProto.EXTERNAL
    for key, value in (("location", OWN_BYTES), ("offset", data.start), ("length", len(data))):
        tensor.external_data.add(key=key, value=str(value))


def _split(
    content: memoryview, span: range, message: ModelProto | GraphProto | TensorProto, number: int
) -> list[range]:
    """Parses `span` into `message`, but for the fields `number`, whose payloads it gives."""
    payloads, others, position = [], [], span.start
    for tag, start, payload in _fields(content, span):
        if tag == number << 3 | _LENGTH_DELIMITED:
            others.append(content[position:start])
            payloads.append(payload)
            position = payload.stop
    message.MergeFromString(b"".join([*others, content[position : span.stop]]))
    return payloads


def _fields(content: memoryview, span: range) -> Iterator[tuple[int, int, range]]:
    """Each field's tag, start and payload."""
    position = span.start
    while position < span.stop:
        tag, begin = _varint(content, position)
        if tag & 7 == _VARINT:
            end = _varint(content, begin)[1]
        elif tag & 7 == _LENGTH_DELIMITED:
            length, begin = _varint(content, begin)
            end = begin + length
        elif tag & 7 in _FIXED_WIDTHS:
            end = begin + _FIXED_WIDTHS[tag & 7]
        else:
            raise DecodeError("an unknown wire type")
        if tag >> 3 == 0:
            raise DecodeError("a field without a number")
        if end > span.stop:
            raise Truncated(end) if span.start == 0 else DecodeError("a field is too long")
        yield tag, position, range(begin, end)
        position = end


def _varint(content: memoryview, start: int) -> tuple[int, int]:
    """Its value, and the position after it."""
    if start < len(content) and content[start] < 0x80:
        return content[start], start + 1
    value = 0
    for count, byte in enumerate(content[start : start + 10]):
        value |= (byte & 0x7F) << 7 * count
        if byte < 0x80:
            return value, start + count + 1
    raise Truncated(len(content) + 1) if start + 10 > len(content) else DecodeError("a long number")
