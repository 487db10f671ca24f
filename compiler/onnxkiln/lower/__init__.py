"""From kernels to loops: schedules, register tiles and the memory plan."""

from onnxkiln.lower.program import lower

__all__ = ["lower"]
