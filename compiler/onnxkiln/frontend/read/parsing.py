"""Parses each form of an ONNX model or function library into a `ModelProto`."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from google.protobuf import json_format, message_factory, text_format
from google.protobuf.message import DecodeError
from onnx import FunctionProto, ModelProto, parser

from onnxkiln.basics.limits import Limits
from onnxkiln.diagnostics import CompileError, Diagnostic, Location, ModelError
from onnxkiln.frontend.read import formats, wire
from onnxkiln.frontend.read.positions import Positions

# ONNX's parser reads several functions only after a graph.
_EMPTY_MODEL = "<ir_version: 10> library () => () {}\n"
_PARSER_MESSAGE = re.compile(r"\(line: (\d+) column: (\d+)\)\]\nError context: .*\n((?s:.*))")
_JSON_STRING = re.compile(r'("(?:[^"\\]|\\.)*+")\s*(:?)')


def parse_binary(content: memoryview, *, is_library: bool) -> ModelProto:
    message, help = "the file is not an ONNX model, or it is damaged", None
    try:
        model = wire.parse_model(content)
        if model.functions if is_library else model.HasField("graph"):
            return model
        message = f"the file holds no ONNX {'function' if is_library else 'graph'}"
    except wire.Truncated as error:
        if content[0] == ModelProto.IR_VERSION_FIELD_NUMBER << 3:
            message = f"the file is truncated: it has {len(content):,} bytes"
            message, help = f"{message} of at least {error.needed:,}", "download or send it again"
    except DecodeError as error:
        if "depth" in str(error).lower():
            message = "the model's subgraphs are nested too deeply for protobuf to read"
    if is_library:
        with suppress(DecodeError):
            function = FunctionProto.FromString(bytes(content))
            if function.name and function.output:
                return ModelProto(functions=[function])
    raise formats.identify_binary(content) or ModelError("unreadable-model", message, help=help)


def parse_text(
    text: str, syntax: str, file: str, limits: Limits, *, is_library: bool
) -> tuple[ModelProto, Positions]:
    places = Positions(text, file)
    places.scan(limits, syntax)
    if syntax == "json":
        model = _parse_json(text, file)
    elif syntax == "protobuf":
        try:
            model = text_format.Parse(text, ModelProto())
        except text_format.ParseError as error:
            raise _syntax_error(str(error), file, error.GetLine(), error.GetColumn()) from None
    else:
        is_bare = is_library and not re.search(r"^[^#\n]*\bir_version\b", text, re.MULTILINE)
        model = _parse_onnx_text(text, file, _EMPTY_MODEL if is_bare else "")
    if is_library and not model.functions:
        raise ModelError("unreadable-model", "the file holds no ONNX function")
    is_typed = any(each.HasField("type") for each in model.graph.input)
    if not is_library and model.domain and not (model.ir_version or is_typed):
        message = "the file is a library of functions, not a model"
        raise ModelError("unreadable-model", message, help="give it as `functions`, with a model")
    places.attach(model)
    return model, places


def _parse_onnx_text(text: str, file: str, prefix: str) -> ModelProto:
    try:
        return parser.parse_model(prefix + text)
    except parser.ParseError as error:
        report = error.args[0].decode(errors="replace")
    except (DecodeError, ValueError, IndexError, RuntimeError) as error:
        report = str(error)
    if not (match := _PARSER_MESSAGE.search(report)):
        raise _syntax_error(report, file)
    line = int(match[1]) - prefix.count("\n")
    # The parser counts bytes.
    before = "".join(text.split("\n")[line - 1 : line]).encode()[: int(match[2]) - 1]
    column = len(before.decode(errors="ignore")) + 1
    raise _syntax_error(match[3][:1].lower() + match[3][1:].rstrip("."), file, line, column)


def _parse_json(text: str, file: str) -> ModelProto:
    document: dict[str, Any] = {}
    try:
        document = json.loads(text)
        if "graph" not in document and "functions" not in document:
            message = f"the file is JSON, but not an ONNX model: {json.dumps(document)[:120]}"
            raise ModelError("unreadable-model", message)
        return json_format.ParseDict(document, ModelProto())
    except json.JSONDecodeError as error:
        raise _syntax_error(f"invalid JSON: {error.msg}", file, error.lineno, error.colno) from None
    except (json_format.ParseError, ValueError, TypeError) as error:
        # The message wraps the cause in one sentence for each message around it.
        cause = re.sub(r"Failed to parse \w+ field: ", "", str(error)).split("\n")[0]
        keys = (match for match in _JSON_STRING.finditer(text) if match[2])
        faults = zip(keys, list(_faulty_keys(document, ModelProto.DESCRIPTOR)), strict=False)
        key = next((match for match, is_faulty in faults if is_faulty), None)
        if key is None:
            raise _syntax_error(cause.rstrip("."), file) from None
        lines = text[: key.start()].split("\n")
        message = f"the field {key[1]} is wrong: {cause.rstrip('.')}"
        raise _syntax_error(message, file, len(lines), len(lines[-1]) + 1) from None


def _faulty_keys(document: dict[str, Any], kind: Any) -> Iterator[bool]:
    """For each key in the order of the text, whether its own value is refused."""
    for key, value in document.items():
        field = kind.fields_by_camelcase_name.get(key) or kind.fields_by_name.get(key)
        items = value if isinstance(value, list) else [value]
        inner = [each for each in items if isinstance(each, dict)]
        hollow: list[Any] = [{} if isinstance(each, dict) else each for each in items]
        try:
            own = {key: hollow if isinstance(value, list) else hollow[0]}
            json_format.ParseDict(own, message_factory.GetMessageClass(kind)())
        except (json_format.ParseError, ValueError, TypeError):
            yield True
            return
        yield False
        for each in inner if field.message_type else ():
            yield from _faulty_keys(each, field.message_type)


def _syntax_error(
    message: str, file: str, line: int | None = 1, column: int | None = 1
) -> CompileError:
    loc = Location(file=file, line=line or 1, column=column or 1)
    return CompileError([Diagnostic("error", "parse-error", message[:300], loc)])
