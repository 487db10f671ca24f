"""Names this build of the compiler, for the keys of caches."""

from __future__ import annotations

import hashlib
from functools import cache
from importlib.metadata import version
from pathlib import Path

import onnxkiln


@cache
def compiler_version() -> str:
    """Differs whenever the compiler's output may, even between builds of one release."""
    digest = hashlib.sha256(" ".join(map(version, ("onnx", "llvmlite", "ziglang"))).encode())
    for path in sorted(Path(onnxkiln.__file__).parent.rglob("*")):
        if path.suffix in (".py", ".c", ".h", ".mjs", ".mts"):
            digest.update(path.read_bytes())
    return f"{onnxkiln.__version__}+{digest.hexdigest()[:16]}"
