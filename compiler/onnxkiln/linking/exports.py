"""The names that a library offers to programs."""

from __future__ import annotations

import re
from functools import cache

from onnxkiln.linking.description import Description
from onnxkiln.linking.toolchain import RUNTIME_SOURCES

TAGGED_FUNCTIONS = (
    "run_main_graph",
    "omQueryEntryPoints",
    "omInputSignature",
    "omOutputSignature",
    "omCompilationInfo",
    "kiln_run_into",
    "kiln_run_entry",
    "kiln_run_entry_into",
    "kiln_last_error",
    "kiln_set_threads",
    "kiln_set_cancel_check",
    "kiln_cpu",
)
CUSTOM_OP_FUNCTION = "RegisterCustomOps"


def tagged_functions(model: Description) -> list[str]:
    """Those that a tag gives a second name."""
    return [*TAGGED_FUNCTIONS, *_declared(_weights_header(model))]


def aliases(model: Description) -> dict[str, str]:
    """For each name that a tag adds, the function that it stands for."""
    return {f"{name}_{model.tag}": name for name in tagged_functions(model)} if model.tag else {}


def exported_functions(model: Description) -> list[str]:
    """Those of the headers, and the private ones that the loaders call."""
    return [*_declared(public_header(model)), *_private_functions()]


def exported_data() -> list[str]:
    return re.findall(r"^extern KILN_DATA .*?(\w+)\[", _header("onnxkiln.h"), re.MULTILINE)


def public_header(model: Description) -> str:
    return _header("onnxkiln.h") + _weights_header(model)


def _weights_header(model: Description) -> str:
    return "\n" + _header("weights/onnxkiln_weights.h") if model.weights else ""


def _declared(header: str) -> list[str]:
    return re.findall(r"^(?!static )\w[^(\n=]*?(\w+)\(", header, re.MULTILINE)


@cache
def _private_functions() -> list[str]:
    sources = "".join(path.read_text() for path in sorted(RUNTIME_SOURCES.glob("*.c")))
    return re.findall(r"^KILN_EXPORT [^(]*?(\w+)\(", sources, re.MULTILINE)


@cache
def _header(name: str) -> str:
    return (RUNTIME_SOURCES / name).read_text()
