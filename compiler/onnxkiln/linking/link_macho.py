"""Links for macOS, with zig's own linker. It signs one for Arm, so nothing may change it later."""

from __future__ import annotations

import shutil
from pathlib import Path

from onnxkiln.linking.exports import aliases
from onnxkiln.linking.parts import Parts, Weights
from onnxkiln.linking.recipes import zig_target
from onnxkiln.linking.toolchain import run_zig

_FLAGS = (
    *("-dynamic", "-lc", "-fno-compiler-rt", "-fno-ubsan-rt", "-fstrip", "-j1"),
    "-headerpad_max_install_names",  # so that install_name_tool can rename it
)


def link_library(parts: Parts, output: Path, weights: Weights) -> None:
    target = parts.description.target
    jump = "jmp" if target.arch == "x86_64" else "b"
    lines = [".private_extern _kiln_model", ".private_extern _kiln_weights", ".text", ".p2align 2"]
    for new, old in aliases(parts.description).items():
        lines += [f'.globl "_{new}"', f'"_{new}": {jump} _{old}']
    model = parts.embed(weights, "__TEXT,__const", "_", lines)
    # The signature names the file, so the name must not be the output's scratch one.
    names = ("-install_name", "@rpath/model.dylib", "-femit-bin=model.dylib")
    arguments = ["build-lib", "-target", zig_target(target), *_FLAGS, *names]
    run_zig([*arguments, *parts.objects, model], parts.folder)
    shutil.move(parts.folder / "model.dylib", output, shutil.copyfile)
