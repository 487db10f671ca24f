"""The list of supported operators."""

from __future__ import annotations

from typing import Any

from onnx import defs

from onnxkiln.frontend.schemas.definitions import has_body
from onnxkiln.ops import all_operators, find_operator


def operators() -> list[dict[str, Any]]:
    """Every operator that ONNX or the compiler defines, by domain and name.

    `versions` are the opsets in which it changed, and `supported_versions` those that compile.
    `source` is "built-in", "function body" (the one in its ONNX schema) or None.
    """
    versions: dict[tuple[str, str], dict[int, bool]] = {}
    for schema in defs.get_all_schemas_with_history():
        key = schema.domain, schema.name
        supported = find_operator(*key, schema.since_version) is not None or has_body(schema)
        versions.setdefault(key, {})[schema.since_version] = supported
    ours = all_operators()
    for key, definitions in ours.items():
        versions.setdefault(key, {each.since: True for each in definitions})
    entries = []
    for key, found in sorted(versions.items()):
        usable = sorted(version for version, works in found.items() if works)
        entries.append(
            {
                "domain": key[0] or "ai.onnx",
                "name": key[1],
                "versions": sorted(found),
                "supported_versions": usable,
                "source": "built-in" if key in ours else "function body" if usable else None,
            }
        )
    return entries
