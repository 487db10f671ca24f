"""MLIR text as input: our own dumps, and onnx-mlir's."""
