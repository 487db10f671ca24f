"""What the compiler tells its users, and where in their model it applies."""

from onnxkiln.diagnostics.json_form import from_json, to_json
from onnxkiln.diagnostics.model import CompileError, Diagnostic, Location, ModelError, Note

__all__ = ["CompileError", "Diagnostic", "Location", "ModelError", "Note", "from_json", "to_json"]
