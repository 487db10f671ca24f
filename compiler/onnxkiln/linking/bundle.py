"""The zip file that holds a library and all that is needed to use it."""

from __future__ import annotations

import hashlib
import json
import re
import shutil
import zipfile
from pathlib import Path

from onnxkiln.basics.files import replacing
from onnxkiln.ir import DType
from onnxkiln.linking.description import Description, Port, element_type
from onnxkiln.linking.link import TAGGED_FUNCTIONS
from onnxkiln.linking.toolchain import RUNTIME_SOURCES


def write_bundle(library: Path, description: Description, output: Path) -> None:
    texts = {
        "model.h": _header(description),
        "OnnxMlirRuntime.h": '/* For programs written against onnx-mlir. */\n#include "model.h"\n',
        "example.c": _example(description),
        "loader.py": (RUNTIME_SOURCES.parent / "loader.py").read_text(),
    }
    with open(library, "rb") as file:
        digests = {"model.so": hashlib.file_digest(file, "sha256").hexdigest()}
    digests |= {name: hashlib.sha256(text.encode()).hexdigest() for name, text in texts.items()}
    texts["manifest.json"] = json.dumps({**description.info(), "sha256": digests}, indent=2) + "\n"

    with replacing(output) as scratch, zipfile.ZipFile(scratch, "w") as archive:
        entry = _entry("model.so", 0o755)  # stored: weights deflate slowly, and hardly at all
        entry.file_size = library.stat().st_size
        with open(library, "rb") as source, archive.open(entry, "w") as member:
            shutil.copyfileobj(source, member, 1 << 20)
        for name, text in texts.items():
            archive.writestr(_entry(name, 0o644), text, zipfile.ZIP_DEFLATED)


def _entry(name: str, mode: int) -> zipfile.ZipInfo:
    entry = zipfile.ZipInfo(name)  # with a fixed date, so that bundles are reproducible
    entry.external_attr = (0o100000 | mode) << 16
    return entry


def _header(description: Description) -> str:
    info = description.info()
    lines = [f"/* Compiled by {info['compiler_version']} for {info['target']}."]
    for side in ("inputs", "outputs"):
        lines += [" *", f" * The {side}, in order:"]
        for port in info[side]:
            dims = "of any rank" if port["dims"] is None else _quoted(port["dims"])
            lines.append(f" *     {_quoted(port['name'])}: {port['kind']} {port['dtype']} {dims}")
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
    inputs = "".join(f"        {_example_input(p)}\n" for p in description.signature["inputs"])
    template = Path(__file__).with_name("example.c").read_text()
    return template.replace("@SUFFIX@", _c_suffix(description)).replace("@INPUTS@", inputs)


def _example_input(port: Port) -> str:
    if port["kind"] == "tensor":
        sizes = [str(dim) if isinstance(dim, int) else "size" for dim in port["dims"]]
        type = _type_name(element_type(port))
    else:
        sizes = ["0"]
        type = "KILN_TYPE_SEQUENCE" if port["kind"] == "sequence" else "KILN_TYPE_OPTIONAL"
    shape = f"(int64_t[]){{{', '.join(sizes)}}}" if sizes else "NULL"
    return f"zeros({shape}, {len(sizes)}, {type}), /* {_quoted(port['name'])} */"


def _type_name(dtype: DType) -> str:
    header = (RUNTIME_SOURCES / "onnxkiln.h").read_text()
    name: str = re.findall(rf"(ONNX_TYPE_\w+) = {dtype.code},", header)[0]
    return name


def _quoted(value: object) -> str:
    """JSON that cannot end a comment, whatever a model calls its inputs."""
    return json.dumps(value).replace("*/", "*\\/").replace("/*", "/\\u002a")
