"""Links for WebAssembly. The module imports nothing."""

from __future__ import annotations

import shutil
from pathlib import Path

from onnxkiln.linking.exports import exported_functions
from onnxkiln.linking.parts import Parts, Weights
from onnxkiln.linking.toolchain import run_zig

_FLAGS = (
    *("--entry=_initialize", "--strip-all", "--fatal-warnings", "--threads=1"),
    *("--stack-first", "-z", "stack-size=1048576"),  # first, so that an overflow traps
)
_NEEDS_A_SYSTEM = ("omTensorPrint",)


def link_library(parts: Parts, output: Path, weights: Weights) -> None:
    model = parts.embed(weights, '.rodata.model,"",@', "")
    names = [name for name in exported_functions(parts.description) if name not in _NEEDS_A_SYSTEM]
    exports = (f"--export={name}" for name in (*names, "kiln_seed", "malloc", "free"))
    files = (*parts.objects, model, *parts.libraries)
    run_zig(["wasm-ld", *_FLAGS, *exports, *files, "-o", "model.wasm"], parts.folder)
    # lld would put random digits for each % in the output's path.
    shutil.move(parts.folder / "model.wasm", output, shutil.copyfile)
