"""What a process that compiles for others needs, beside `build`."""

from __future__ import annotations

import importlib
import os
from pathlib import Path
from typing import Any

from google.protobuf.message import EncodeError

from onnxkiln.basics.files import cache_folder
from onnxkiln.driver.pipeline import run_stages, write_dump
from onnxkiln.driver.request import Request
from onnxkiln.frontend import NotOnnx, export_model, is_mlir, operators, source_text
from onnxkiln.ir import Module
from onnxkiln.linking.likely_inputs import likely_inputs
from onnxkiln.linking.link_elf import start_linker
from onnxkiln.linking.toolchain import is_warm, warm_up
from onnxkiln.reports.graph_description import describe_graph
from onnxkiln.target import resolve_target

__all__ = [
    "cache_folder",
    "describe_graph",
    "example_inputs",
    "is_mlir",
    "is_warm",
    "operators",
    "preload",
    "rehearse",
    "source_text",
    "start_linker",
    "warm_up",
    "write_dump",
    "write_onnx",
]

_SMALL_MODEL = b"""<ir_version: 10, opset_import: ["" : 21]>
    g (float[%b] x) => (float[%b] y) {y = Relu(x)}"""


def preload() -> None:
    """Does the set-up that every compile needs, so that processes forked from here need not."""
    for name in ("reporting", "precision.search"):
        importlib.import_module(f"onnxkiln.driver.{name}")
    operators()  # which imports every family
    rehearse(b"n")  # which loads LLVM, and has a version for each level of CPU
    is_warm(resolve_target(None))


def rehearse(length: bytes = b"1") -> None:
    """Compiles a model of one node, up to the link."""
    run_stages(Request(_SMALL_MODEL % (length, length)), {"asm": Path(os.devnull)})


def write_onnx(module: Module, path: Path) -> bool:
    """False for a module that one ONNX file cannot hold."""
    try:
        content = export_model(module).SerializeToString()
    except (NotOnnx, EncodeError):  # which is for more than 2 GiB
        return False
    path.write_bytes(content)
    return True


def example_inputs(module: Module) -> list[dict[str, Any]]:
    """For each input of a `tensor` module, `dims` and repeating `values` that it should accept."""
    entry = module.entries[0]
    assert entry.signature is not None
    guess = next(likely_inputs(entry.signature))
    return [{"dims": list(each.shape), "values": list(each.values)} for each in guess.inputs]
