"""Where a library spends its time."""

from __future__ import annotations

import time
from collections.abc import Mapping
from typing import Any

import numpy as np

from onnxkiln.runtime.loader import Model

_SECONDS = 1.0
_LEAST_RUNS, _MOST_RUNS = 9, 1000
_MOST_SECONDS = 10.0  # after which a slow model has fewer runs than the least


def profile_model(model: Model, inputs: Mapping[str, Any]) -> dict[str, Any] | None:
    """Figures for one run, slowest kernel first; None if it was compiled without `profile`.

    A kernel's time is its median. Other work on the machine stalls a kernel now and then for far
    longer than it takes, which would decide a mean.
    """
    labels = [label for label, _ in model._take_profile()]
    if not labels:
        return None
    model.run(inputs)  # faults in the weights and the arena, and starts the threads
    model._take_profile()
    runs = np.array(_time_runs(model, inputs))
    calls, _, flops, moved = runs.mean(axis=0).T
    low, median, high = np.quantile(runs[:, :, 1], [0.25, 0.5, 0.75], axis=0)
    kernels: list[dict[str, Any]] = []
    for index in np.flatnonzero(calls):
        kind, *lines = labels[index].split("\n")
        nanoseconds = float(median[index])
        kernel = {
            "label": kind,
            "nodes": [line for line in lines if not line.startswith("\t")],
            "sources": [line[1:] for line in lines if line.startswith("\t")],
            "calls": float(calls[index]),
            "seconds": nanoseconds / 1e9,
            "spread": [float(low[index]) / 1e9, float(high[index]) / 1e9],
            "share": nanoseconds / max(float(median.sum()), 1),
            "flops": int(flops[index]),
            "bytes": int(moved[index]),
            "gflops": float(flops[index]) / max(nanoseconds, 1),
            "gbytes_per_second": float(moved[index]) / max(nanoseconds, 1),
        }
        kernels.append(kernel)
    kernels.sort(key=lambda kernel: kernel["seconds"], reverse=True)
    return {
        "runs": len(runs),
        "seconds": float(median.sum()) / 1e9,
        "spread": (np.quantile(runs[:, :, 1].sum(axis=1), [0.25, 0.75]) / 1e9).tolist(),
        "kernels": kernels,
    }


def _time_runs(model: Model, inputs: Mapping[str, Any]) -> list[Any]:
    """For each run and kernel: its calls, nanoseconds, flops and bytes."""
    runs, start = [], time.perf_counter()
    while True:
        model.run(inputs)
        runs.append(np.array([figures for _, figures in model._take_profile()], np.float64))
        allowed = _SECONDS if len(runs) >= _LEAST_RUNS else _MOST_SECONDS
        if len(runs) == _MOST_RUNS or time.perf_counter() - start > allowed:
            return runs
