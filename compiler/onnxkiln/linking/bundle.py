"""The zip file that holds a library and all that is needed to use it."""

from __future__ import annotations

import hashlib
import json
import re
from itertools import product
from pathlib import Path

from onnxkiln.linking.archives import large_members, library_digest, write_archive
from onnxkiln.linking.description import Description
from onnxkiln.linking.example_inputs import c_string, example_parts, quoted
from onnxkiln.linking.exports import public_header, tagged_functions
from onnxkiln.linking.link_pe import import_library, module_definition
from onnxkiln.linking.toolchain import RUNTIME_SOURCES
from onnxkiln.linking.web_files import web_files

# By the format of the library.
_BUILD_COMMANDS = {
    "elf": "cc example.c -L. -l:model.so -Wl,-rpath,'$ORIGIN' -o example",
    "macho": "cc example.c model.dylib -Wl,-rpath,@loader_path -o example",
    "pe": "cl example.c model.lib          or:  gcc example.c model.lib -o example.exe",
}


def write_bundle(
    library: Path, description: Description, output: Path, weights: Path | None = None
) -> None:
    large, files = large_members(library, description, weights), _companions(description)
    digests = {name: library_digest(path).hex() for name, path in large.items()}
    digests |= {each: hashlib.sha256(content).hexdigest() for each, content in files.items()}
    manifest = json.dumps({**description.info(), "sha256": digests}, indent=2) + "\n"
    write_archive(output, large, {**files, "manifest.json": manifest})


def _companions(description: Description) -> dict[str, bytes]:
    format = description.target.platform.format
    texts = web_files(description) if format == "wasm" else _c_files(description)
    files = {name: text.encode() for name, text in texts.items()}
    if format == "pe":
        files["model.def"] = module_definition(description).encode()
        files["model.lib"] = import_library(description)
    return files


def _c_files(description: Description) -> dict[str, str]:
    return {
        "model.h": _header(description),
        "OnnxMlirRuntime.h": '/* For programs written against onnx-mlir. */\n#include "model.h"\n',
        "example.c": _example(description),
        "loader.py": (RUNTIME_SOURCES.parent / "loader.py").read_text(),
    }


def _header(description: Description) -> str:
    info = description.info()
    lines = [f"/* Compiled by {info['compiler_version']} for {description.target.label}."]
    entries = {f" of {quoted(name)}": ports for name, ports in info.get("entries", {}).items()}
    for (entry, ports), side in product((entries or {"": info}).items(), ("inputs", "outputs")):
        lines += [" *", f" * The {side}{entry}, in order:"]
        for port in ports[side]:
            dims = "of any rank" if port["dims"] is None else quoted(port["dims"])
            lines.append(f" *     {quoted(port['name'])}: {port['kind']} {port['dtype']} {dims}")
    common = public_header(description)
    lines += [" */", "", common]
    if suffix := _c_suffix(description):
        lines += ["#ifdef __cplusplus", 'extern "C" {', "#endif"]
        for name in tagged_functions(description):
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
    first = next(iter(description.entries), None)
    parts["ENTRY"] = c_string(first or "run_main_graph")
    call = f"kiln_run_entry{parts['SUFFIX']}({parts['ENTRY']}, " if first else None
    parts["RUN"] = call or f"run_main_graph{parts['SUFFIX']}("
    template = Path(__file__).with_name("example.c").read_text()
    parts["BUILD"] = _BUILD_COMMANDS[description.target.platform.format]
    return re.sub(r"@(\w+)@", lambda placeholder: parts[placeholder[1]], template)
