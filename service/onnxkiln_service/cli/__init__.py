"""The `serve` and `worker` commands. `onnxkiln.cli` has the others, and finds these by name."""
