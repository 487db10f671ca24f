"""Compiles, checks and times models. Every figure is a ratio within one run."""

import math
import statistics
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from engines import Feeds, Run

Times = dict[str, float]  # seconds, by engine

ERROR_LIMIT = 1e-3
_TURN_SECONDS = 0.08
_SETTLE_SECONDS = 0.06  # lets the previous engine's threads stop spinning


def compile_model(model: Path, library: Path, *flags: str) -> float:
    """Runs `onnxkiln compile` as a user would, and gives the seconds that the process took."""
    compiler = Path(sys.executable).with_name("onnxkiln")
    command = [compiler, "compile", model, "-o", library, *flags]
    start = time.perf_counter()
    result = subprocess.run(command, capture_output=True, text=True)
    if result.returncode:
        raise SystemExit(result.stderr)
    return time.perf_counter() - start


def relative_error(got: Sequence[np.ndarray], want: Sequence[np.ndarray]) -> float:
    """The worst relative L2 error of any output."""
    errors = []
    for a, b in zip(got, want, strict=True):
        if a.shape != b.shape:
            return float("inf")
        errors.append(np.linalg.norm(a.astype(float) - b) / max(np.linalg.norm(b), 1e-30))
    return float(np.max(errors))


def require_error(name: str, error: float, limit: float = ERROR_LIMIT) -> None:
    if not error <= limit:
        raise SystemExit(f"{name}: the error is {error:.2g}, above {limit:.2g}")


def alternate(runs: Mapping[str, Run], feeds: Feeds, rounds: int, threads: int) -> Times:
    """Seconds for each call. A round gives each engine one short turn, in rotating order."""
    for run in runs.values():
        run(feeds)
    times, order = [dict.fromkeys(runs, 0.0) for _ in range(rounds)], list(runs)
    for number, turns in enumerate(times):
        for name in order[number % len(order) :] + order[: number % len(order)]:
            time.sleep(_SETTLE_SECONDS * (threads > 1))
            turns[name] = _turn(runs[name], feeds)
    return summarise(times)


def summarise(rounds: Sequence[Times]) -> Times:
    """Geometric means over the quieter half of the rounds, which are the same for all engines.

    The quotient of two is thus also the mean of those rounds' own ratios.
    """
    quiet = sorted(rounds, key=lambda times: math.prod(times.values()))[: len(rounds) // 2 + 1]
    return {name: statistics.geometric_mean(each[name] for each in quiet) for name in rounds[0]}


def _turn(run: Run, feeds: Feeds) -> float:
    samples, end = [], time.perf_counter() + _TURN_SECONDS
    while (start := time.perf_counter()) < end:
        run(feeds)
        samples.append(time.perf_counter() - start)
    return statistics.median_low(samples)


def speedup(times: Times, peer: str) -> float:
    return times[peer] / times["ours"]


def milliseconds(seconds: float) -> str:
    return f"{seconds * 1e3:.3g}"


def print_heading(title: str, *columns: str) -> None:
    print(f"\n{title}\n")
    print_row(*columns)
    print_row(*["---"] * len(columns))


def print_row(*cells: object) -> None:
    texts = (f"{cell:.2f}" if isinstance(cell, float) else str(cell) for cell in cells)
    print(f"| {' | '.join(texts)} |", flush=True)
