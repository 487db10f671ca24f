"""Runs real packages with and without `onnxkiln.accelerate()`, compares them, and times them.

Each has a process of its own, with an empty cache of models. With `--rounds 0` this is a test.
"""

import argparse
import multiprocessing
import tempfile
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np

import onnxkiln
from measuring import (
    ERROR_LIMIT,
    alternate,
    milliseconds,
    print_heading,
    print_row,
    relative_error,
    require_error,
    speedup,
)
from packages import PROGRAMS, Work

# Kokoro's vocoder takes the phase of bins that are all but zero, so rounding decides it. PyTorch's
# own spectrogram is 0.07 from ONNX Runtime's.
_LIMITS = {"kokoro-onnx": 0.12}


def started(name: str) -> tuple[Work, list[np.ndarray], float]:
    """The program, its first results, and the seconds until those."""
    start = time.perf_counter()
    work = PROGRAMS[name]()
    return work, work(), time.perf_counter() - start


def measure(name: str, rounds: int) -> list[object]:
    started(name)  # which downloads, exports and imports
    theirs, expected, plain_start = started(name)
    onnxkiln.accelerate()
    with (
        tempfile.TemporaryDirectory() as cache,
        mock.patch("onnxkiln.library_cache.cache_folder", lambda: Path(cache)),
        warnings.catch_warnings(),
    ):
        warnings.filterwarnings("error", "onnxkiln")  # nothing may be left to ONNX Runtime
        ours, results, first_start = started(name)
        compiled = len(list(Path(cache).glob("models/*/model.so")))
        later_start = started(name)[2] if rounds else None
    if not compiled:
        raise SystemExit(f"{name} compiled no model")
    for got, want in zip(results, expected, strict=True):
        if want.dtype.kind in "iu" and not np.array_equal(got, want):
            raise SystemExit(f"{name} gives other tokens or letters: {got} for {want}")
    require_error(name, error := relative_error(results, expected), _LIMITS.get(name, ERROR_LIMIT))
    row: list[object] = [name, compiled, f"{error:.1e}"]
    if rounds:
        times = alternate({"ours": lambda _: ours(), "theirs": lambda _: theirs()}, {}, rounds, 2)
        row += [
            milliseconds(times["theirs"]),
            milliseconds(times["ours"]),
            speedup(times, "theirs"),
        ]
        row += [f"{seconds:.1f}" for seconds in (plain_start, first_start, later_start)]
    return row


def call_overhead(rounds: int) -> str:
    """Of the custom operator, beside ONNX Runtime's own cheapest node."""
    import onnx
    import onnxruntime

    text = '<ir_version: 9, opset_import: ["": 19]> g (float[N] x) => (float[N] y) { y = Neg(x) }'
    model = onnx.parser.parse_model(text).SerializeToString()
    theirs = onnxruntime.InferenceSession(model)
    onnxkiln.accelerate()
    runs = {"ours": onnxruntime.InferenceSession(model), "theirs": theirs}
    feeds = {"x": np.ones(4, np.float32)}
    times = alternate(
        {name: partial(each.run, None) for name, each in runs.items()}, feeds, rounds, 1
    )
    ours, plain = (f"{times[name] * 1e6:.1f}" for name in runs)
    return f"A run of one Neg, in microseconds: {ours} as our operator, {plain} as ONNX Runtime's."


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="PROGRAM", help=", ".join(PROGRAMS))
    parser.add_argument("--rounds", type=int, default=7)
    args = parser.parse_args()
    if unknown := set(args.names) - set(PROGRAMS):
        parser.error(f"there is no program {min(unknown)}")
    timed = ["ONNX Runtime, ms", "Ours, ms", "Times as fast"]
    timed += ["Their start, s", "Our first start, s", "Our later start, s"]
    print_heading("Programs", "Program", "Models", "Error", *(timed if args.rounds else []))
    for name in args.names or PROGRAMS:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            print_row(*process.submit(measure, name, args.rounds).result())
    if args.rounds:
        print(f"\n{call_overhead(args.rounds)}")


if __name__ == "__main__":
    main()
