"""From loops to LLVM IR and machine code."""

from onnxkiln.codegen.llvm import thread_pool
from onnxkiln.codegen.program import Program, generate

__all__ = ["Program", "generate", "thread_pool"]
