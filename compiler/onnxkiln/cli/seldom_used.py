"""Modules that are imported on the way to a compile, though a usual one uses nothing of them."""

_OURS = (
    "driver.entries",
    "driver.precision.plans",
    "driver.separate_weights",
    "frontend.mlir.reading",
    "linking.archives",
    "linking.bundle",
    "linking.wheel",
    "ops.text.calls",
)
_OTHERS = (
    "difflib",
    "google.protobuf.json_format",
    "google.protobuf.text_format",
    "numpy._core._add_newdocs",
    "numpy._core._add_newdocs_scalars",
    "onnx.checker",
    "onnx.parser",
    "rich.cells",
    "uuid",
)

SELDOM_USED = {
    **dict.fromkeys(f"onnxkiln.{name}" for name in _OURS),
    **dict.fromkeys(_OTHERS),
    "onnx": "onnx.onnx_pb",
}
