"""Sessions that ONNX Runtime itself runs, whatever a program has put in their place."""

from __future__ import annotations

from contextvars import ContextVar
from typing import Any

IS_PLAIN = ContextVar("is_plain", default=False)  # whether `accelerate` must stand aside


def plain_session(model: str | bytes, options: Any = None) -> Any:
    # By this name, as `onnxruntime.InferenceSession` may have been set to our own class.
    from onnxruntime.capi.onnxruntime_inference_collection import InferenceSession

    token = IS_PLAIN.set(True)
    try:
        return InferenceSession(model, options, ["CPUExecutionProvider"], enable_fallback=False)
    finally:
        IS_PLAIN.reset(token)
