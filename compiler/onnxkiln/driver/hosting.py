"""What a process that compiles for others needs, beside `build`."""

from __future__ import annotations

import importlib
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

from google.protobuf.message import EncodeError

from onnxkiln.basics.files import cache_folder
from onnxkiln.diagnostics import Diagnostic
from onnxkiln.driver.pipeline import compiling, write_dump
from onnxkiln.driver.request import Request
from onnxkiln.frontend import NotOnnx, export_model, is_mlir, operators, read_model, source_text
from onnxkiln.ir import Module, stream_module
from onnxkiln.linking.likely_inputs import likely_inputs
from onnxkiln.linking.link_elf import shared_linked_bytes, start_linker
from onnxkiln.linking.toolchain import is_warm, link_inputs, warm_up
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

_SMALL_MODEL = """<ir_version: 10, opset_import: ["" : 21]>
    g (float[{0}] x, float[1] w) => (float[{0}] y) {{y = Mul(x, w)}}"""
_RUNS_TO_SPECIALISE = 8  # after which Python has rewritten the bytecode that ran


def preload() -> None:
    """Does the set-up that every compile needs, so that processes forked from here need not."""
    for name in ("reporting", "precision.search"):
        importlib.import_module(f"onnxkiln.driver.{name}")
    operators()  # which imports every family
    rehearse("n")  # which loads LLVM, and has a version for each level of CPU
    for _ in range(_RUNS_TO_SPECIALISE):
        rehearse()
    if is_warm(target := resolve_target(None)):
        for path in link_inputs(target).objects:
            shared_linked_bytes(path)


def rehearse(length: str = "1") -> None:
    """Compiles a model of one node, up to the link."""

    def describe(stage: str, module: Module, diagnostics: Sequence[Diagnostic]) -> None:
        if stage == "imported":
            "".join(stream_module(module, elide=True))
        elif stage == "inferred":
            describe_graph(module, diagnostics)

    with compiling(Request(_small_model(length), on_module=describe), {}) as compilation:
        compilation.run_to("llvm")
        compilation.program.objects()


@cache
def _small_model(length: str) -> bytes:
    module = read_model(_SMALL_MODEL.format(length).encode())
    return export_model(module).SerializeToString()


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
