"""The zip file that holds a library and all that is needed to use it."""

from __future__ import annotations

import hashlib
import json
import re
from pathlib import Path

from onnxkiln.linking.archives import library_digest, write_archive
from onnxkiln.linking.description import Description
from onnxkiln.linking.example_inputs import example_parts, quoted
from onnxkiln.linking.link import TAGGED_FUNCTIONS
from onnxkiln.linking.toolchain import RUNTIME_SOURCES


def write_bundle(library: Path, description: Description, output: Path) -> None:
    texts = {
        "model.h": _header(description),
        "OnnxMlirRuntime.h": '/* For programs written against onnx-mlir. */\n#include "model.h"\n',
        "example.c": _example(description),
        "loader.py": (RUNTIME_SOURCES.parent / "loader.py").read_text(),
    }
    digests = {"model.so": library_digest(library).hex()}
    digests |= {name: hashlib.sha256(text.encode()).hexdigest() for name, text in texts.items()}
    texts["manifest.json"] = json.dumps({**description.info(), "sha256": digests}, indent=2) + "\n"
    write_archive(output, {"model.so": library}, texts)


def _header(description: Description) -> str:
    info = description.info()
    lines = [f"/* Compiled by {info['compiler_version']} for {info['target']}."]
    for side in ("inputs", "outputs"):
        lines += [" *", f" * The {side}, in order:"]
        for port in info[side]:
            dims = "of any rank" if port["dims"] is None else quoted(port["dims"])
            lines.append(f" *     {quoted(port['name'])}: {port['kind']} {port['dtype']} {dims}")
    common = (RUNTIME_SOURCES / "onnxkiln.h").read_text()
    lines += [" */", "", common]
    if suffix := _c_suffix(description):
        lines += ["#ifdef __cplusplus", 'extern "C" {', "#endif"]
        for name in TAGGED_FUNCTIONS:
            (prototype,) = re.findall(rf"^\w.*\b{name}\(.*;", common, re.MULTILINE)
            lines.append(prototype.replace(name, name + suffix))
        lines += ["#ifdef __cplusplus", "}", "#endif", ""]
    return "\n".join(lines)


def _c_suffix(description: Description) -> str:
    """C cannot spell a tag with a dot or a dash. Only `dlsym` finds such functions."""
    suffix = f"_{description.tag}"
    return suffix if description.tag and suffix.isidentifier() else ""


def _example(description: Description) -> str:
    parts = {**example_parts(description), "SUFFIX": _c_suffix(description)}
    template = Path(__file__).with_name("example.c").read_text()
    return re.sub(r"@(\w+)@", lambda placeholder: parts[placeholder[1]], template)
