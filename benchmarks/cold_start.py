"""Prints the seconds to load a model and answer once, and the peak memory in MB after a few runs.

cold_start.py ENGINE FILE INPUTS runs in a process of its own. Importing the engine is not timed.
"""

import importlib
import os
import sys
import time
from pathlib import Path

import numpy as np

import engines


def main() -> None:
    engine, file, inputs = sys.argv[1:]
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    importlib.import_module(
        {"ours": "onnxkiln.runtime.loader", "onnx_runtime": "onnxruntime"}[engine]
    )
    feeds = dict(np.load(inputs))
    start = time.perf_counter()
    run = getattr(engines, engine)(Path(file), 2)
    run(feeds)
    seconds = time.perf_counter() - start
    for _ in range(3):
        run(feeds)
    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    print(seconds, int(status["VmHWM"].split()[0]) / 1024)


if __name__ == "__main__":
    main()
