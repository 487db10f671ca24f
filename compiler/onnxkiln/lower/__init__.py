"""From kernels to loops: each kernel as its schedule says, and the memory plan."""

from onnxkiln.lower.program import lower

__all__ = ["lower"]
