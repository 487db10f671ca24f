"""The names that a library offers to programs."""

from __future__ import annotations

import re
from functools import cache

from onnxkiln.linking.toolchain import RUNTIME_SOURCES

TAGGED_FUNCTIONS = (
    "run_main_graph",
    "omQueryEntryPoints",
    "omInputSignature",
    "omOutputSignature",
    "omCompilationInfo",
    "kiln_run_into",
    "kiln_last_error",
    "kiln_set_threads",
    "kiln_set_cancel_check",
    "kiln_cpu",
)
CUSTOM_OP_FUNCTION = "RegisterCustomOps"


def aliases(tag: str | None) -> dict[str, str]:
    """For each name that a tag adds, the function that it stands for."""
    return {f"{name}_{tag}": name for name in TAGGED_FUNCTIONS if tag}


@cache
def exported_functions() -> list[str]:
    """Those of the header, and the private ones that the loaders call."""
    public = re.findall(r"^(?!static )\w[^(\n=]*?(\w+)\(", _header(), re.MULTILINE)
    sources = "".join(path.read_text() for path in sorted(RUNTIME_SOURCES.glob("*.c")))
    return [*public, *re.findall(r"^KILN_EXPORT [^(]*?(\w+)\(", sources, re.MULTILINE)]


def exported_data() -> list[str]:
    return re.findall(r"^extern KILN_DATA .*?(\w+)\[", _header(), re.MULTILINE)


def _header() -> str:
    return (RUNTIME_SOURCES / "onnxkiln.h").read_text()
