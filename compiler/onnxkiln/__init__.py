"""Compiles ONNX models to fast, self-contained shared libraries."""
