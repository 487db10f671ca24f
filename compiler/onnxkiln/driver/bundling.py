"""Makes the bundle or wheel of a linked library, without loading it or the compiler."""

from __future__ import annotations

import json
import mmap
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from onnxkiln.ir import Signature
from onnxkiln.linking.bundle import write_bundle
from onnxkiln.linking.description import Description
from onnxkiln.linking.wheel import write_wheel
from onnxkiln.target import resolve_target

_COMPILATION_INFO = re.compile(rb'\{"compiler_version": "onnxkiln [^\0]{1,16777216}')


def pack_library(
    emit: str, library: Path, signature: Mapping[str, Any], model_file: str, output: Path
) -> bool:
    """False if the library is not one that this release linked for `signature`."""
    for text in _compilation_infos(library):
        with suppress(ValueError, KeyError, TypeError):  # a model's strings may look like one
            info = json.loads(text)
            target = resolve_target(info["target"], info["platform"])
            description = Description(
                _signature(signature, info["conditions"]),
                target,
                info["tag"],
                kernels=info["kernels"],
                source={**info["source"], "metadata": info["metadata"]},
            )
            if json.dumps(description.info()).encode() == text:
                break
    else:
        return False
    if emit == "wheel" and target.arch == "wasm32":
        return False  # a compile says why there is none
    if emit == "wheel" and target.arch == "wasm32":
        return False  # a compile says why there is none
    if emit == "wheel":
        write_wheel(library, description, model_file, output)
    else:
        write_bundle(library, description, output)
    return True


def _signature(ports: Mapping[str, Any], conditions: list[str]) -> Signature:
    def with_tuples(value: Any) -> Any:
        if isinstance(value, Mapping):
            return {key: with_tuples(each) for key, each in value.items()}
        return tuple(map(with_tuples, value)) if isinstance(value, list | tuple) else value

    return Signature.from_dict(with_tuples({**ports, "conditions": conditions}))


def _compilation_infos(library: Path) -> Iterator[bytes]:
    with library.open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as content:
        position = 0
        while found := _COMPILATION_INFO.search(content, position):
            position = found.end()
            yield found[0]
