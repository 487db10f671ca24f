"""The link itself. Each format has a module with a `link_library`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from onnxkiln.basics.files import replacing
from onnxkiln.diagnostics import CompileError, Diagnostic
from onnxkiln.linking import link_elf, link_macho, link_pe, link_wasm
from onnxkiln.linking.custom_op import DOMAIN_BYTES, Domain
from onnxkiln.linking.description import Description
from onnxkiln.linking.head_start import HeadStart
from onnxkiln.linking.parts import Parts, Weights
from onnxkiln.linking.toolchain import link_inputs

_FORMATS = {"elf": link_elf, "pe": link_pe, "macho": link_macho, "wasm": link_wasm}
_RUNTIME_BYTES = 1 << 20  # more than it takes on any platform


class Linker:
    """Links one model, with `folder` for its own files."""

    def __init__(self, folder: Path, description: Description, code: Sequence[bytes]) -> None:
        _check_size(description, sum(map(len, code)))
        self._shared = shared = link_inputs(description.target)
        self._code = code
        objects = [folder / f"code{number}.o" for number in range(len(code))]
        for path, content in zip(objects, code, strict=True):
            path.write_bytes(content)
        objects += [*shared.runtime, *(shared.separate if description.weights else shared.embedded)]
        self._parts = Parts(folder, description, objects, shared.linked_libraries)

    def link_library(
        self, output: Path, weights: Weights, head_start: HeadStart | None = None
    ) -> None:
        if head_start and link_elf.fits(self._parts, head_start.room):
            with replacing(output) as scratch:
                link_elf.link_with_head_start(self._parts, scratch, head_start)
            return
        if head_start:
            head_start.close()
        _link_library(self._parts, output, weights)

    def link_custom_op(self, output: Path, weights: Weights) -> str:
        """A library that ONNX Runtime can load too. Gives the domain of its operator."""
        plain = self._parts.description
        domain = Domain([plain.encode(), *self._code])
        parts = replace(
            self._parts,
            description=replace(plain, weight_bytes=plain.weight_bytes + DOMAIN_BYTES),
            objects=[*self._parts.objects, *self._shared.custom_op],
            is_custom_op=True,
        )
        _link_library(parts, output, domain.after(weights, plain.weight_bytes))
        return domain.name

    def link_object(self, output: Path, weights: Weights) -> None:
        with replacing(output) as scratch:
            link_elf.link_object(self._parts, scratch, weights)


def _link_library(parts: Parts, output: Path, weights: Weights) -> None:
    with replacing(output) as scratch:
        _FORMATS[parts.description.target.platform.format].link_library(parts, scratch, weights)


def _check_size(description: Description, code_bytes: int) -> None:
    platform = description.target.platform
    if platform.largest_library is None:
        return
    size = description.weight_bytes + len(description.encode()) + code_bytes + _RUNTIME_BYTES
    if size > platform.largest_library:
        message = f"the library would take {size / 1e9:.2f} GB, "
        message += f"and one for {platform.name} can take {platform.largest_library / 1e9:.2f} GB"
        help = "quantise or split the model; only linux and linux-musl have no such limit"
        raise CompileError([Diagnostic("error", "unsupported", message, help=help)])
