"""The tables of `precision=i16` and `precision=auto`. Errors are on samples that no compile saw."""

import json
import statistics
import time
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

import engines
import results
from engines import Feeds, Run
from measuring import print_heading, print_row, relative_error, speedup
from workbench import LARGE, Workbench

TOLERANCES = (0.001, 0.01, 0.05)
_I16_LIMIT = 1e-2
_FACTS = "median error", "worst", "samples over the limit", "size", "compile, s", "nodes"


class Variant(NamedTuple):
    options: str
    library: Path
    error_limit: float
    seconds: float  # to compile
    nodes: str  # how many have each precision


def precision(bench: Workbench) -> None:
    rows: dict[str, list[list[object]]] = {}
    for name in bench.chosen(LARGE):
        variants = [_i16(bench, name), *(_auto(bench, name, each) for each in TOLERANCES)]
        speeds = [_speeds(bench, name, threads, variants) for threads in bench.threads]
        unseen = _unseen(bench, name)
        exact = list(map(engines.onnx_runtime(bench.model(name), 2), unseen))
        for variant in variants:
            run = engines.ours(variant.library, 2)
            errors = list(map(relative_error, map(run, unseen), exact))
            over = sum(not each <= variant.error_limit for each in errors)
            size = variant.library.stat().st_size / bench.model(name).stat().st_size
            ratios = [ratio for each in speeds for ratio in each[variant.options]]
            accuracy = f"{statistics.median(errors):.1e}", f"{max(errors):.1e}", over
            facts = *accuracy, f"{size:.2f}", round(variant.seconds), variant.nodes
            rows.setdefault(variant.options, []).append([name, *ratios, *facts])
        if name == "distilgpt2":
            _print_perplexities(bench, unseen, variants)
    peers = "x ONNX Runtime", "x its int8", "x our f32"
    columns = [f"{peer}, {threads}" for threads in bench.threads for peer in peers]
    for options, table in rows.items():
        print_heading(options, "model", *columns, *_FACTS)
        for row in table:
            print_row(*row)
        by_column = list(zip(*table, strict=True))[1 : 1 + len(columns)]
        print_row("geometric mean", *map(statistics.geometric_mean, by_column), *[""] * len(_FACTS))


def _i16(bench: Workbench, name: str) -> Variant:
    start = time.perf_counter()
    library = bench.library(name, "--precision=i16")
    return Variant("precision=i16", library, _I16_LIMIT, time.perf_counter() - start, "")


def _auto(bench: Workbench, name: str, tolerance: float) -> Variant:
    reports, start = bench.scratch / f"{name}-{tolerance}.json", time.perf_counter()
    flags = f"--tolerance={tolerance}", f"--inputs={bench.model(name).with_name('samples')}"
    library = bench.library(name, "--precision=auto", *flags, f"--reports={reports}")
    counts = Counter(json.loads(reports.read_text())["precision"]["plan"]["nodes"].values())
    nodes = ", ".join(f"{count} {each}" for each, count in sorted(counts.items()))
    options = f"precision=auto, tolerance={tolerance}"
    return Variant(options, library, tolerance, time.perf_counter() - start, nodes)


def _speeds(
    bench: Workbench, name: str, threads: int, variants: Sequence[Variant]
) -> dict[str, list[float]]:
    model = bench.model(name)
    peers = {
        "ort": engines.onnx_runtime(model, threads),
        "int8": engines.onnx_runtime(model.with_name("quantized.onnx"), threads),
        "f32": bench.ours(name, threads),
    }
    runs = {each.options: engines.ours(each.library, threads) for each in variants}
    times = bench.time(bench.feeds(name), threads, **peers, **runs)
    speeds = {}
    for options in runs:
        speeds[options] = [speedup({**times, "ours": times[options]}, peer) for peer in peers]
        results.record(options, threads, name, speeds[options][0])
    return speeds


def _unseen(bench: Workbench, name: str) -> list[Feeds]:
    return [dict(np.load(each)) for each in sorted(bench.model(name).parent.glob("unseen/*.npz"))]


def _print_perplexities(
    bench: Workbench, unseen: Sequence[Feeds], variants: Sequence[Variant]
) -> None:
    model = bench.model("distilgpt2")
    runs = {
        "ONNX Runtime": engines.onnx_runtime(model, 2),
        "ONNX Runtime's int8": engines.onnx_runtime(model.with_name("quantized.onnx"), 2),
        "default options": bench.ours("distilgpt2", 2),
        **{each.options: engines.ours(each.library, 2) for each in variants},
    }
    print_heading("distilgpt2 on unseen text", "", "perplexity")
    for label, run in runs.items():
        print_row(label, float(np.exp(np.mean([_surprise(run, each) for each in unseen]))))


def _surprise(run: Run, feeds: Feeds) -> float:
    """The mean of minus the logarithm of each next token's probability."""
    logits, following = run(feeds)[0][0, :-1].astype(float), feeds["input_ids"][0, 1:]
    logits -= logits.max(-1, keepdims=True)
    chosen = logits[np.arange(len(following)), following]
    return float(np.mean(np.log(np.exp(logits).sum(-1)) - chosen))
