"""Keeps the machine code of micro-kernels, which like the C runtime is the same for all models."""

from __future__ import annotations

import hashlib
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from onnxkiln.basics.files import cache_folder, replacing
from onnxkiln.basics.version import VERSION
from onnxkiln.codegen import llvm
from onnxkiln.target import Target

_DIGEST_BYTES = hashlib.sha256().digest_size


@lru_cache(maxsize=512)
def cached_object_code(text: str, target: Target) -> bytes:
    """The same bytes as `llvm.object_code` gives, whatever state the cache is in."""
    key = hashlib.sha256(f"{VERSION} {llvm.version()} {text}".encode()).hexdigest()
    path = cache_folder() / "microkernels" / key
    if (code := _read(path)) is None:
        code = llvm.object_code(text, target)
        with suppress(OSError):  # the cache may be read-only, as it is in a server's sandbox
            path.parent.mkdir(parents=True, exist_ok=True)
            with replacing(path) as scratch:
                scratch.write_bytes(hashlib.sha256(code).digest() + code)
    return code


def _read(path: Path) -> bytes | None:
    try:
        content = path.read_bytes()
    except OSError:
        return None
    digest, code = content[:_DIGEST_BYTES], content[_DIGEST_BYTES:]
    return code if hashlib.sha256(code).digest() == digest else None
