"""What the compiler tells its users, and where in their model it applies."""

from onnxkiln.diagnostics.json_form import from_json, to_json
from onnxkiln.diagnostics.model import CompileError, Diagnostic, Location, ModelError, Note
from onnxkiln.diagnostics.render import Format, render
from onnxkiln.diagnostics.report import Report, printable

__all__ = [
    "CompileError",
    "Diagnostic",
    "Format",
    "Location",
    "ModelError",
    "Note",
    "Report",
    "from_json",
    "printable",
    "render",
    "to_json",
]
