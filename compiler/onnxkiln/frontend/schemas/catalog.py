"""The list of supported operators, and its page in the docs."""

from __future__ import annotations

from itertools import groupby
from typing import Any

from onnx import defs

from onnxkiln.frontend.schemas.definitions import has_body
from onnxkiln.frontend.schemas.schema import newest_opset
from onnxkiln.ops.registry import OPERATORS, find_operator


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
    for key, definitions in OPERATORS.items():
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
                "source": "built-in" if key in OPERATORS else "function body" if usable else None,
            }
        )
    return entries


def page() -> str:
    entries = operators()
    count = sum(bool(entry["supported_versions"]) for entry in entries)
    lines = [
        "# Operators",
        "",
        f"The compiler supports {count} operators, in opsets 1 to {newest_opset('')}. A version is"
        " an opset in which the operator changed.",
        "An operator marked * is expanded from the function body in its ONNX schema."
        " To define any other, see [Custom operators](../custom-operators.md).",
        "",
        "This page is generated: `python tests/frontend/test_catalog.py`.",
    ]
    for domain, group in groupby(entries, key=lambda entry: entry["domain"]):
        rows, missing = [], []
        for entry in group:
            usable = entry["supported_versions"]
            others = [str(version) for version in entry["versions"] if version not in usable]
            name = entry["name"] + " *" * (entry["source"] == "function body")
            if usable:
                gaps = f" (not {', '.join(others)})" if others else ""
                rows.append(f"| {name} | {', '.join(map(str, usable))}{gaps} |")
            else:
                missing.append(name)
        lines += ["", f"## {domain}"]
        lines += ["", "| Operator | Versions |", "|---|---|", *rows] if rows else []
        lines += ["", f"Not supported: {', '.join(missing)}."] if missing else []
    return "\n".join(lines) + "\n"
