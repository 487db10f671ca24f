"""Passes on primitives. They know no ONNX operator."""
