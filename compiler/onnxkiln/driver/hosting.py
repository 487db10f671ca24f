"""What a process that compiles for others needs, beside `build`."""

from __future__ import annotations

import os
from pathlib import Path

from onnxkiln.driver.pipeline import run_stages, write_dump
from onnxkiln.driver.request import Request
from onnxkiln.frontend import operators, source_text
from onnxkiln.linking.toolchain import cache_folder, warm_up
from onnxkiln.reports.graph_description import describe_graph

__all__ = [
    "cache_folder",
    "describe_graph",
    "operators",
    "preload",
    "source_text",
    "warm_up",
    "write_dump",
]

_SMALL_MODEL = b'<ir_version: 10, opset_import: ["" : 21]> g (float x) => (float y) {y = Relu(x)}'


def preload() -> None:
    """Does the set-up that every compile needs, so that processes forked from here need not."""
    run_stages(Request(_SMALL_MODEL), {"asm": Path(os.devnull)})  # which loads LLVM too
