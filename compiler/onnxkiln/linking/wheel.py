"""A wheel: a Python package that holds a library and its loader, and needs only NumPy."""

from __future__ import annotations

import base64
import hashlib
import keyword
import re
import sys
from pathlib import Path, PurePath

from onnxkiln.basics.version import VERSION
from onnxkiln.linking.archives import large_members, library_digest, write_archive
from onnxkiln.linking.description import Description
from onnxkiln.linking.toolchain import RUNTIME_SOURCES

# By platform and architecture. The versions are the oldest that the runtime is built for.
_TAGS = {
    ("linux", "x86_64"): "manylinux_2_17_x86_64",
    ("linux", "aarch64"): "manylinux_2_17_aarch64",
    ("linux-musl", "x86_64"): "musllinux_1_2_x86_64",
    ("linux-musl", "aarch64"): "musllinux_1_2_aarch64",
    ("windows", "x86_64"): "win_amd64",
    ("macos", "x86_64"): "macosx_11_0_x86_64",
    ("macos", "aarch64"): "macosx_11_0_arm64",
}
# A package with one of these names would hide or replace what its user needs.
_TAKEN = {"numpy", "ml_dtypes", "onnx", "onnxkiln", "onnxruntime", "pip", "setuptools", "wheel"}
_LONGEST_NAME = 64

_PACKAGE = '''"""A model compiled by onnxkiln: `load().run({{name: array}})` gives its outputs."""

from __future__ import annotations

from pathlib import Path

from . import loader
from .loader import Model, RunError

__version__ = "{version}"
__all__ = ["Model", "RunError", "load"]


def load(threads: int | None = None, weights: str | Path | None = None) -> Model:
    """`threads` defaults to ONNXKILN_THREADS, else the CPUs we may use.

    `weights` is a file to use in place of the package's own, if those are separate.
    """
    return loader.load(Path(__file__).with_name("{library}"), threads, weights)
'''
_METADATA = """Metadata-Version: 2.1
Name: {name}
Version: {version}
Summary: An ONNX model, compiled by onnxkiln
Requires-Python: >=3.10
Requires-Dist: numpy
"""
_WHEEL = """Wheel-Version: 1.0
Generator: onnxkiln {compiler}
Root-Is-Purelib: false
Tag: {tag}
"""


def write_wheel(
    library: Path,
    description: Description,
    model_file: str,
    output: Path,
    weights: Path | None = None,
) -> None:
    """The zip file's comment is the filename that pip needs it to have."""
    name = _package_name(description.tag or model_file)
    large = {f"{name}/{k}": v for k, v in large_members(library, description, weights).items()}
    digests = list(map(library_digest, large.values()))
    digest = hashlib.sha256(b"".join(digests)).digest() if weights else digests[0]
    # pip keeps an installed package whose version is the same, so the library's hash is a part.
    version = f"{_release(description.source.get('version'))}+h{digest.hex()[:10]}"
    target, info = description.target, f"{name}-{version}.dist-info"
    tag = f"py3-none-{_TAGS[target.platform.name, target.arch]}"
    member = f"model{target.platform.extension}"
    texts = {
        f"{name}/__init__.py": _PACKAGE.format(version=version, library=member),
        f"{name}/loader.py": (RUNTIME_SOURCES.parent / "loader.py").read_text(),
        f"{name}/py.typed": "",
        f"{info}/METADATA": _METADATA.format(name=name, version=version),
        f"{info}/WHEEL": _WHEEL.format(compiler=VERSION, tag=tag),
    }
    records = [
        _record(path, each, file.stat().st_size)
        for (path, file), each in zip(large.items(), digests, strict=True)
    ]
    for path, text in texts.items():
        records.append(_record(path, hashlib.sha256(text.encode()).digest(), len(text.encode())))
    texts[f"{info}/RECORD"] = "".join([*records, f"{info}/RECORD,,\n"])
    write_archive(output, large, texts, f"{name}-{version}-{tag}.whl")


def _package_name(model_file: str) -> str:
    stem = PurePath(model_file.removesuffix(".gz")).stem
    name = "_".join(re.findall("[a-z0-9]+", stem.lower()[:_LONGEST_NAME])) or "model"
    is_taken = name in _TAKEN or name in sys.stdlib_module_names or keyword.iskeyword(name)
    return f"model_{name}" if is_taken or name[0].isdigit() else name


def _release(version: object) -> str:
    """ONNX packs MAJOR.MINOR.PATCH into a number whose upper half is not 0."""
    if not isinstance(version, int) or version < 0:
        return "0"
    if version < 1 << 32:
        return str(version)
    return f"{version >> 48}.{version >> 32 & 0xFFFF}.{version & 0xFFFFFFFF}"


def _record(path: str, digest: bytes, size: int) -> str:
    return f"{path},sha256={base64.urlsafe_b64encode(digest).decode().rstrip('=')},{size}\n"
