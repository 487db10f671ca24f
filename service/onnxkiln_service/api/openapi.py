"""The parts of the OpenAPI description that FastAPI cannot infer."""

from __future__ import annotations

from http import HTTPStatus
from typing import Any

from fastapi import FastAPI

from onnxkiln import Options
from onnxkiln.target import PLATFORMS, TARGET_NAMES
from onnxkiln_service.api.downloads import BINARY
from onnxkiln_service.api.models import OfferedFile, Problem
from onnxkiln_service.api.problems import MEANINGS, MEDIA_TYPE
from onnxkiln_service.diagnostics import DIAGNOSTIC_EXAMPLE

Description = dict[str, Any]
Responses = dict[int | str, Description]

SARIF = "application/sarif+json"

_FILE = {"type": "string", "format": "binary"}
_TEXT = {"type": "string"}
_EXAMPLE_MODEL = """<ir_version: 10, opset_import: ["": 21]>
add (float[batch, 3] x, float[3] y) => (float[batch, 3] sum) { sum = Add(x, y) }
"""
_OPTIONS = {
    # A query or a form has no null: an option is simply left out.
    name: {**schema.get("anyOf", [schema])[0], "description": schema["description"]}
    for name, schema in Options.model_json_schema()["properties"].items()
}
_OPTIONS["target"]["enum"] = list(TARGET_NAMES)
_OPTIONS["platform"]["enum"] = list(PLATFORMS)
for _schema in _OPTIONS.values():
    _schema.pop("examples", None)  # "Try it out" would send them
_FILES = {"type": "array", "items": _FILE, "example": []}
_PARTS = {
    "model": {
        **_FILE,
        "description": "In any input form, which is told by its content. "
        "Several give one library, with an entry for each filename's stem.",
    },
    "data": {**_FILES, "description": "External data, each named as its `location` in the model."},
    "functions": {**_FILES, "description": "Libraries of ONNX functions."},
    "inputs": {
        **_FILE,
        "description": "Samples for `verify`, `profile` and `precision=auto`: "
        "an .npz, or a zip of many.",
    },
    "plan": {**_FILE, "description": "A precision for each node, as `precision=auto` reports it."},
    "library": {**_FILE, "description": "The library, bundle or wheel that `emit=weights` fits."},
}

# As `properties`, the options would be shown twice, and "Try it out" would send both.
_FIELDS = {f"^{name}$": schema for name, schema in _OPTIONS.items()}
_FORM = {"type": "object", "properties": _PARTS, "patternProperties": _FIELDS}

SUBMISSION: Description = {
    "parameters": [
        {"name": name, "in": "query", "description": schema["description"], "schema": schema}
        for name, schema in _OPTIONS.items()
    ],
    "requestBody": {
        "description": "The model, under any content type, or a form, which may also hold options."
        " It may be empty with `from`.",
        "content": {
            "multipart/form-data": {"schema": _FORM},
            BINARY: {"schema": _FILE},
            "text/plain": {"schema": _TEXT, "example": _EXAMPLE_MODEL},
        },
    },
}
_OFFERED = {"type": "array", "items": OfferedFile.model_json_schema()}
_OFFER = {"type": "object", "properties": {"files": _OFFERED}, "required": ["files"]}
UPLOAD_QUESTION = {"requestBody": {"content": {"application/json": {"schema": _OFFER}}}}
UPLOAD = {"requestBody": {"content": {BINARY: {"schema": _FILE}}}}


def _reply(description: str, schemas: Description) -> Description:
    content = {media_type: {"schema": schema} for media_type, schema in schemas.items()}
    return {"description": description, "content": content}


ARTIFACT = _reply(
    "A library or an object file, a bundle or a wheel, or the text of a dump.",
    {BINARY: _FILE, "application/zip": _FILE, "text/plain": _TEXT},
)
MODEL = _reply("The uploaded file.", {BINARY: _FILE})
ONNX = _reply("An ONNX model.", {BINARY: _FILE})
GRAPH = _reply("Nodes, values and their types.", {"application/json": {}})
DIAGNOSTICS = _reply("In the format asked for.", {"text/plain": _TEXT, SARIF: {"type": "object"}})
METRICS = _reply("In Prometheus's text format.", {"text/plain": _TEXT})
EVENTS = _reply(
    "Server-sent events. The data of each is the whole job; the last has its final status.",
    {"text/event-stream": {}},
)


def problems(*statuses: int) -> Responses:
    return {status: {"description": MEANINGS[status], "model": Problem} for status in statuses}


def download(whole: Description) -> Responses:
    etag = {"ETag": {"description": "The file's SHA-256, in quotes.", "schema": _TEXT}}
    return {
        200: {**whole, "headers": etag},
        206: {**whole, "description": "The part that `Range` asks for."},
        304: {"description": "`If-None-Match` has the file's ETag."},
        **problems(404, 412, 416),
    }


def describe(app: FastAPI, *, has_tokens: bool) -> None:
    """FastAPI believes that errors are plain JSON, and that a bad parameter gives 422."""
    description = app.openapi()
    schema = {"$ref": "#/components/schemas/Problem"}
    for path in description["paths"].values():
        for operation in path.values():
            responses = operation["responses"]
            if not has_tokens:
                operation.pop("security", None)
            if responses.get("422", {}).get("description") != MEANINGS[422]:
                responses.pop("422", None)
            for status in MEANINGS.keys() & map(int, responses):
                example = _example(status)
                responses[str(status)]["content"] = {
                    MEDIA_TYPE: {"schema": schema, "example": example}
                }
            operation["responses"] = dict(sorted(responses.items()))
    for unused in ("HTTPValidationError", "ValidationError"):
        description["components"]["schemas"].pop(unused, None)


def _example(status: int) -> Description:
    diagnostics = [DIAGNOSTIC_EXAMPLE] if status == 422 else []
    title = HTTPStatus(status).phrase
    return {
        "title": title,
        "status": status,
        "detail": MEANINGS[status],
        "diagnostics": diagnostics,
    }
