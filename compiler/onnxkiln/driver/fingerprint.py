"""Names this build of the compiler, for the keys of caches."""

from __future__ import annotations

import hashlib
import unicodedata
from functools import cache
from importlib.metadata import version
from pathlib import Path

from onnxkiln.basics.version import VERSION

# What reads models, folds their constants, and generates and links their code.
_PACKAGES = ("onnx", "protobuf", "numpy", "ml_dtypes", "llvmlite", "ziglang")


@cache
def compiler_version() -> str:
    """Differs whenever the compiler's output may, even between builds of one release."""
    versions = (*map(version, _PACKAGES), unicodedata.unidata_version)
    digest = hashlib.sha256(" ".join(versions).encode())
    for path in sorted(Path(__file__).parents[1].rglob("*")):
        if path.suffix in (".py", ".c", ".h", ".mjs", ".mts"):
            digest.update(path.read_bytes())
    return f"{VERSION}+{digest.hexdigest()[:16]}"
