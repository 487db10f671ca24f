"""Compiles ONNX models to fast, self-contained shared libraries.

The names here and `onnxkiln.backend` are public. Every other module is private.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from onnxkiln.basics.version import VERSION

if TYPE_CHECKING:
    from onnxkiln.acceleration import accelerate
    from onnxkiln.api import Artifact, check, compile
    from onnxkiln.diagnostics import CompileError, Diagnostic
    from onnxkiln.driver.options import Options
    from onnxkiln.runtime.loader import Model, RunError, load
    from onnxkiln.session import InferenceSession
    from onnxkiln.session_options import RunOptions, SessionOptions

__version__ = VERSION
__all__ = [
    "Artifact",
    "CompileError",
    "Diagnostic",
    "InferenceSession",
    "Model",
    "Options",
    "RunError",
    "RunOptions",
    "SessionOptions",
    "accelerate",
    "check",
    "compile",
    "load",
]

# Imported on first use, so that a program that only loads libraries never pays for the compiler.
_HOMES = {
    "Artifact": "api",
    "CompileError": "diagnostics",
    "Diagnostic": "diagnostics",
    "InferenceSession": "session",
    "Model": "runtime.loader",
    "Options": "driver.options",
    "RunError": "runtime.loader",
    "RunOptions": "session_options",
    "SessionOptions": "session_options",
    "accelerate": "acceleration",
    "check": "api",
    "compile": "api",
    "load": "runtime.loader",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
