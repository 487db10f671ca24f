"""Where a library spends its time."""

from __future__ import annotations

import time
from collections.abc import Mapping
from typing import Any

from onnxkiln.runtime.loader import Model

_SECONDS = 0.5
_MOST_RUNS = 1000


def profile_model(model: Model, inputs: Mapping[str, Any]) -> dict[str, Any] | None:
    """Figures for one run, slowest kernel first; None if it was compiled without `profile`."""
    if not model._take_profile():
        return None
    model.run(inputs)  # faults in the weights and the arena, and starts the threads
    model._take_profile()
    runs, deadline = 0, time.perf_counter() + _SECONDS
    while runs == 0 or (runs < _MOST_RUNS and time.perf_counter() < deadline):
        model.run(inputs)
        runs += 1
    totals = model._take_profile()
    whole = sum(figures[1] for _, figures in totals)
    kernels: list[dict[str, Any]] = []
    for label, (calls, nanoseconds, flops, moved) in totals:
        if calls:
            kind, *lines = label.split("\n")
            kernel = {
                "label": kind,
                "nodes": [line for line in lines if not line.startswith("\t")],
                "sources": [line[1:] for line in lines if line.startswith("\t")],
                "calls": calls / runs,
                "seconds": nanoseconds / runs / 1e9,
                "share": nanoseconds / max(whole, 1),
                "flops": flops // runs,
                "bytes": moved // runs,
                "gflops": flops / max(nanoseconds, 1),
                "gbytes_per_second": moved / max(nanoseconds, 1),
            }
            kernels.append(kernel)
    kernels.sort(key=lambda kernel: kernel["seconds"], reverse=True)
    return {"runs": runs, "seconds": whole / runs / 1e9, "kernels": kernels}
