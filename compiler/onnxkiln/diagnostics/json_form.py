"""Diagnostics as JSON objects, and back."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cache
from typing import TYPE_CHECKING, Any

from onnxkiln.diagnostics.model import Diagnostic

if TYPE_CHECKING:
    from pydantic import TypeAdapter


def to_json(diagnostic: Diagnostic) -> dict[str, Any]:
    """For `json.dumps`. `options` and `trail` are there only where they say something."""
    data: dict[str, Any] = _adapter().dump_python(diagnostic)
    for holder, name in ((data, "options"), *((note, "trail") for note in data["notes"])):
        if not holder[name]:
            del holder[name]
    return data


def from_json(data: Mapping[str, Any]) -> Diagnostic:
    return _adapter().validate_python(data)


@cache
def _adapter() -> TypeAdapter[Diagnostic]:
    from pydantic import TypeAdapter  # slow to import, and running a library does not need it

    return TypeAdapter(Diagnostic)
