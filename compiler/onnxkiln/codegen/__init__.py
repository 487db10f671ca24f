"""From loops to LLVM IR and machine code."""

from onnxkiln.codegen.program import Program, generate

__all__ = ["Program", "generate"]
