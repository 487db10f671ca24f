"""Links for Windows."""

from __future__ import annotations

import shutil
import tempfile
from pathlib import Path

from onnxkiln.linking.description import Description
from onnxkiln.linking.exports import CUSTOM_OP_FUNCTION, aliases, exported_data, exported_functions
from onnxkiln.linking.parts import Parts, Weights
from onnxkiln.linking.toolchain import run_zig

_FLAGS = (
    *("-lldmingw", "-dll", "-machine:x64", "-entry:kiln_dll_main", "-nodefaultlib"),
    *("-noimplib", "-opt:ref", "-threads:1", "-debug:none", "-build-id:no", "-timestamp:0"),
    "-auto-import:no",
)


def link_library(parts: Parts, output: Path, weights: Weights) -> None:
    model = parts.embed(weights, '.rdata,"dr"', "")
    (parts.folder / "model.def").write_text(
        module_definition(parts.description, parts.is_custom_op)
    )
    files = (model, *parts.objects, *parts.libraries)
    # A DLL holds its own name, so that must not be the output's scratch one.
    run_zig(["lld-link", *_FLAGS, "-def:model.def", "-out:model.dll", *files], parts.folder)
    shutil.move(parts.folder / "model.dll", output, shutil.copyfile)


def module_definition(model: Description, is_custom_op: bool = False) -> str:
    """The exports of model.dll, as Windows's linkers read them."""
    functions = exported_functions(model) + ([CUSTOM_OP_FUNCTION] if is_custom_op else [])
    data = [f"{name} DATA" for name in exported_data()]
    tagged = [f'"{new}"={old}' for new, old in aliases(model).items()]
    return "\n".join(["LIBRARY model.dll", "EXPORTS", *functions, *data, *tagged, ""])


def import_library(model: Description) -> bytes:
    """What a program links against, to call model.dll."""
    with tempfile.TemporaryDirectory(prefix="onnxkiln-") as folder:
        Path(folder, "model.def").write_text(module_definition(model))
        run_zig(
            ["dlltool", "-m", "i386:x86-64", "-d", "model.def", "-l", "model.lib"], Path(folder)
        )
        return Path(folder, "model.lib").read_bytes()
