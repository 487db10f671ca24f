"""The link itself."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path

from onnxkiln.files import replacing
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
)

_LIBRARY_FLAGS = (
    *("-shared", "--strip-all", "--build-id=none", "--eh-frame-hdr", "--as-needed"),
    *("-z", "now", "-z", "defs", "-z", "noexecstack"),
    "-Bsymbolic",  # or two models in one program would share their state
)


class Objects:
    """A model's object files. Once they are on disk, the compiler can free all that it holds."""

    def __init__(
        self, folder: Path, description: Description, code: bytes, weights: Iterable[memoryview]
    ) -> None:
        self.folder, self.description = folder, description
        arch = description.target.arch
        (folder / "code.o").write_bytes(code)
        elf.write_data_object(folder / "model.o", arch, "kiln_model", [description.encode()])
        elf.write_data_object(folder / "weights.o", arch, "kiln_weights", weights, large=True)
        self.weight_bytes = (folder / "weights.o").stat().st_size

    def link_library(self, output: Path) -> None:
        shared = link_inputs(self.description.target.arch)
        with replacing(output) as scratch:
            self._link(scratch, *_LIBRARY_FLAGS, *(shared / name for name in LIBRARIES))

    def link_object(self, output: Path) -> None:
        """One object with the runtime in it, which needs only libc, libm and pthreads."""
        with replacing(output) as scratch:
            self._link(scratch, "--relocatable")
            if self.description.tag:
                elf.set_apart(scratch, f"_{self.description.tag}")

    def _link(self, output: Path, *arguments: str | Path) -> None:
        runtime = link_inputs(self.description.target.arch) / RUNTIME_OBJECT
        tag = self.description.tag
        aliases = [f"--defsym={name}_{tag}={name}" for name in TAGGED_FUNCTIONS if tag]
        # The weights come first, so that they never lie between code and the data it addresses.
        objects = ("weights.o", "model.o", "code.o", runtime)
        # A mapped output would turn a full disk into a crash.
        common = ("--threads=1", "--no-mmap-output-file")
        run_zig(["ld.lld", *objects, *aliases, *common, *arguments, "-o", output], self.folder)
