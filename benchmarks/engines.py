"""Each engine as a function from a model and a thread count to something that runs it."""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

Feeds = dict[str, np.ndarray]
Run = Callable[[Feeds], list[np.ndarray]]


def ours(library: Path, threads: int) -> Run:
    import onnxkiln

    return onnxkiln.load(library, threads=threads).run


def _session(model: Path | bytes, threads: int, *, optimises: bool = True) -> Any:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    if not optimises:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])


def onnx_runtime(model: Path, threads: int) -> Run:
    session = _session(model, threads)
    return partial(session.run, [output.name for output in session.get_outputs()])


def onnx_runtime_bound(model: Path, threads: int, feeds: Feeds, buffers: Feeds) -> Run:
    """With its inputs bound once, and some outputs bound to `buffers`."""
    session = _session(model, threads)
    binding = session.io_binding()
    for name, array in feeds.items():
        binding.bind_cpu_input(name, array)
    for name in (output.name for output in session.get_outputs()):
        if (x := buffers.get(name)) is None:
            binding.bind_output(name)
        else:
            binding.bind_output(name, "cpu", 0, x.dtype, x.shape, x.ctypes.data)
    return lambda _: session.run_with_iobinding(binding)


def as_written(path: Path) -> Run:
    """ONNX Runtime without its optimiser, and with no product that rounds its factors."""
    import onnx

    model = onnx.load(path)
    for attribute in (each for node in model.graph.node for each in node.attribute):
        if attribute.name == "accuracy_level":
            attribute.i = 0
    return partial(_session(model.SerializeToString(), 2, optimises=False).run, None)


def openvino(model: Path, threads: int, precision: str | None = "f32") -> Run:
    """Without a `precision`, it computes in bf16 where the CPU can."""
    import openvino

    config = {
        "INFERENCE_NUM_THREADS": threads,
        "PERFORMANCE_HINT": "LATENCY",
        "ENABLE_CPU_PINNING": False,  # it would pin the thread that the other engines run on
    } | ({"INFERENCE_PRECISION_HINT": precision} if precision else {})
    request = openvino.Core().compile_model(model, "CPU", config).create_infer_request()
    return lambda feeds: list(request.infer(feeds, share_inputs=True, share_outputs=True).values())
