"""What a bundle for wasm32 holds beside its module."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

from onnxkiln.linking.description import Description
from onnxkiln.linking.toolchain import RUNTIME_SOURCES


def web_files(description: Description) -> dict[str, str]:
    info, folder = description.info(), RUNTIME_SOURCES.parent
    lines = [(folder / "model.d.mts").read_text()]
    for side, wrapper in (("inputs", "Input"), ("outputs", "Output")):
        fields = (f"  {_field(port, wrapper)};" for port in info[side])
        lines += [f"export interface {side.title()} {{", *fields, "}", ""]
    lines.append("export interface Entries {")
    for name, ports in info.get("entries", {"main_graph": info}).items():
        sides = [("inputs", "Input"), ("outputs", "Output")]
        types = (
            "; ".join(_field(port, wrapper) for port in ports[side]) for side, wrapper in sides
        )
        lines.append("  {}: Entry<{{ {} }}, {{ {} }}>;".format(json.dumps(name), *types))
    lines += ["}", ""]
    return {"model.mjs": (folder / "model.mjs").read_text(), "model.d.mts": "\n".join(lines)}


def _field(port: Mapping[str, Any], wrapper: str) -> str:
    name, type = json.dumps(port["name"]), f'{wrapper}<"{port["dtype"]}">'
    if port["kind"].endswith("sequence"):
        type += "[]"
    if not port["kind"].startswith("optional"):
        return f"{name}: {type}"
    return f"{name}{'?' if wrapper == 'Input' else ''}: {type} | null"
