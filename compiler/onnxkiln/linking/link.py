"""The link itself."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from pathlib import Path

from onnxkiln.basics.files import replacing
from onnxkiln.linking import elf
from onnxkiln.linking.description import Description
from onnxkiln.linking.toolchain import LIBRARIES, RUNTIME_OBJECT, link_inputs, run_zig

TAGGED_FUNCTIONS = (
    "run_main_graph",
    "omQueryEntryPoints",
    "omInputSignature",
    "omOutputSignature",
    "omCompilationInfo",
    "kiln_last_error",
    "kiln_set_threads",
    "kiln_cpu",
)

_LIBRARY_FLAGS = (
    *("-shared", "--strip-all", "--build-id=none", "--eh-frame-hdr", "--as-needed"),
    *("-z", "now", "-z", "defs", "-z", "noexecstack"),
    "-Bsymbolic",  # or two models in one program would share their state
)


class Linker:
    """Links one model, with `folder` for its own files.

    The weights never pass through lld, which would hold them twice in memory and write them twice.
    It lays out room for them, and they are streamed to the end of what it makes.
    """

    def __init__(self, folder: Path, description: Description, code: Sequence[bytes]) -> None:
        self._folder, self._tag = folder, description.tag
        arch = description.target.arch
        self._shared = link_inputs(arch)
        model = folder / "model.o"
        elf.write_model_object(model, arch, description.encode(), description.weight_bytes)
        parts = [folder / f"code{number}.o" for number in range(len(code))]
        for path, content in zip(parts, code, strict=True):
            path.write_bytes(content)
        self._objects = [model, *parts, self._shared / RUNTIME_OBJECT]

    def link_library(self, output: Path, weights: Iterable[memoryview]) -> None:
        # The weights come last, in a segment of their own. One huge page lies between their place
        # in the file and their address, and leaves room for the runtime's zeroed data.
        linked_bytes = sum(path.stat().st_size for path in self._objects)
        address = linked_bytes + -linked_bytes % 4096 + elf.HUGE_PAGE
        section = f"{elf.WEIGHTS_SECTION} {address:#x} : {{ *({elf.WEIGHTS_SECTION}) }}"
        (self._folder / "layout.ld").write_text(f"SECTIONS {{ {section} }} INSERT AFTER .bss;")
        libraries = (self._shared / name for name in LIBRARIES)
        with replacing(output) as scratch:
            self._link(scratch, "--script=layout.ld", *_LIBRARY_FLAGS, *libraries)
            elf.fill_weights(scratch, weights)

    def link_object(self, output: Path, weights: Iterable[memoryview]) -> None:
        """One object with the runtime in it, which needs only libc, libm and pthreads."""
        with replacing(output) as scratch:
            self._link(scratch, "--relocatable")
            if self._tag:
                elf.set_apart(scratch, f"_{self._tag}")
            elf.fill_weights(scratch, weights)

    def _link(self, output: Path, *arguments: str | Path) -> None:
        aliases = [
            f'--defsym="{name}_{self._tag}"={name}' for name in TAGGED_FUNCTIONS if self._tag
        ]
        # A mapped output would turn a full disk into a crash.
        common = ("--threads=1", "--no-mmap-output-file", "-o", output)
        run_zig(["ld.lld", *self._objects, *aliases, *common, *arguments], self._folder)
