"""Times onnxkiln beside ONNX Runtime and OpenVINO, and prints the tables of docs/performance.md."""

import argparse
import ctypes
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from itertools import product
from pathlib import Path
from unittest import mock

import numpy as np
import onnx

import engines
import narrow_tables
import onnxkiln
import results
from measuring import (
    compile_model,
    milliseconds,
    print_heading,
    print_row,
    speedup,
    summarise,
)
from precision_tables import precision
from single_operators import kernels
from workbench import LARGE, Workbench

SPECIAL = ("minilm_int8", "gpt2_decode", "lstm", "mlp")
FAMILIES = (
    *("text_detector", "text_recogniser", "segformer", "convnext", "distilbert"),
    *("wav2vec2", "gru", "super_resolution", "hifigan", "dlrm"),
)
TREES = ("lightgbm", "xgboost", "catboost", "deep_forest", "forest")


def large(bench: Workbench) -> None:
    _beside_both(bench, LARGE, records=True)


def families(bench: Workbench) -> None:
    _beside_both(bench, FAMILIES)
    if bench.chosen(["distilbert"]):
        print_heading("distilbert at other sizes", "batch x length", "threads", "x ONNX Runtime")
        for shape, threads in product([(1, 8), (1, 33), (8, 24), (1, 384)], bench.threads):
            feeds = {key: np.resize(x, shape) for key, x in bench.feeds("distilbert").items()}
            ratio = speedup(bench.race("distilbert", feeds, threads), "ort")
            print_row("x".join(map(str, shape)), threads, ratio)


def _beside_both(bench: Workbench, names: Sequence[str], *, records: bool = False) -> None:
    for threads in bench.threads:
        columns = "ours, ms", "ONNX Runtime", "OpenVINO", "x ONNX Runtime", "x the faster"
        print_heading(f"{threads} thread{'s' * (threads > 1)}", "model", *columns)
        ratios = []
        for name in bench.chosen(names):
            openvino = engines.openvino(bench.model(name), threads)
            times = bench.race(name, bench.feeds(name), threads, openvino=openvino)
            over_ort = speedup(times, "ort")
            ratios.append((over_ort, min(over_ort, speedup(times, "openvino"))))
            print_row(name, *map(milliseconds, times.values()), *ratios[-1])
            if records:
                results.record(results.DEFAULT, threads, name, over_ort)
                results.record(results.OPENVINO, threads, name, times["ort"] / times["openvino"])
        means = map(statistics.geometric_mean, zip(*ratios, strict=True))
        print_row("geometric mean", "", "", "", *means)


def special(bench: Workbench) -> None:
    print_heading("Other models", "model", "threads", "ours, ms", "ONNX Runtime", "x ONNX Runtime")
    for name in bench.chosen(SPECIAL):
        for threads in bench.threads:
            times = bench.race(name, bench.feeds(name), threads)
            print_row(name, threads, *map(milliseconds, times.values()), speedup(times, "ort"))


def trees(bench: Workbench) -> None:
    counts, ratios = (1, 8, 64, 1000), []
    print_heading("Trees, x ONNX Runtime", "model", "threads", *(f"{n} rows" for n in counts))
    for name in bench.chosen(TREES):
        ((port, rows),) = bench.feeds(name).items()
        for threads in bench.threads:
            ratios += [speedup(bench.race(name, {port: rows[:n]}, threads), "ort") for n in counts]
            print_row(name, threads, *ratios[-len(counts) :])
    print(f"\nGeometric mean: {statistics.geometric_mean(ratios or [1]):.2f}")


def cpus(bench: Workbench) -> None:
    print_heading("The default library", "model", "x `host`", "its AVX2 code, x `x86-64-v3`")
    for name in bench.chosen((*LARGE, "minilm_int8")):
        runs = {level: bench.ours(name, 1, f"--target={level}") for level in ("host", "x86-64-v3")}
        runs["ours"] = bench.ours(name, 1)
        with mock.patch.dict(os.environ, ONNXKILN_CPU="x86-64-v3"):
            runs["lowered"] = bench.ours(name, 1)
        times = bench.time(bench.feeds(name), 1, **runs)
        print_row(name, speedup(times, "host"), times["x86-64-v3"] / times["lowered"])


def sizes(bench: Workbench) -> None:
    columns = "threads", "ours, ms", "x ONNX Runtime", "x the same sizes fixed"
    print_heading("One library at other sizes", "model", "input", *columns)
    cases = [("minilm", (1, n)) for n in (8, 17, 67, 255, 512)]
    for name, shape in [*cases, ("resnet50", (8, 3, 224, 224))]:
        if not bench.chosen([name]):
            continue
        feeds = {key: np.resize(array, shape) for key, array in bench.feeds(name).items()}
        flags = [f"--shape={key}:{','.join(map(str, shape))}" for key in feeds]
        for threads in bench.threads:
            times = bench.race(name, feeds, threads, fixed=bench.ours(name, threads, *flags))
            cells = milliseconds(times["ours"]), speedup(times, "ort"), speedup(times, "fixed")
            print_row(name, "x".join(map(str, shape)), threads, *cells)


def peak(bench: Workbench) -> None:
    source, built = Path(__file__).with_name("peak.c"), bench.scratch / "peak.so"
    flags = "-O3", "-march=native", "-ffp-contract=fast", "-shared"
    subprocess.check_call([sys.executable, "-m", "ziglang", "cc", *flags, source, "-o", built])
    multiply_add = ctypes.CDLL(built).multiply_add
    multiply_add.restype = ctypes.c_int64
    print_heading("Share of one core's peak", "model", "GFLOP", "GFLOP/s", "peak", "share")
    for name in bench.chosen(LARGE):
        feeds = bench.feeds(name)
        report = onnxkiln.compile(bench.model(name), profile=True, inputs=feeds).reports["profile"]
        flops = sum(kernel["flops"] for kernel in report["kernels"])
        times = bench.time(feeds, 1, ours=bench.ours(name, 1), peak=lambda _: multiply_add())
        rate, most = flops / times["ours"] / 1e9, multiply_add() / times["peak"] / 1e9
        print_row(name, flops / 1e9, round(rate), round(most), f"{rate / most:.0%}")


def compiling(bench: Workbench) -> None:
    def seconds_for(model: Path) -> float:
        seconds = compile_model(model, output := bench.scratch / "timed.so")
        output.unlink()  # or the system would write it to disk during the next turn
        return seconds

    print_heading("Compiling", "model", "seconds")
    for name in bench.chosen(("resnet50", "minilm", "dinov2", "piper", "mlp")):
        rounds = [{"ours": seconds_for(bench.model(name))} for _ in range(bench.arguments.rounds)]
        print_row(name, summarise(rounds)["ours"])
    for blocks in (200, 2000):
        onnx.save(model := _deep_model(blocks), path := bench.scratch / "deep.onnx")
        print_row(f"a chain of {len(model.graph.node):,} nodes", seconds_for(path))


def startup(bench: Workbench) -> None:
    def cold_start(name: str, engine: str, file: Path) -> list[float]:
        script, inputs = Path(__file__).with_name("cold_start.py"), bench.model(name).parent
        command = [sys.executable, script, engine, file, inputs / "inputs.npz"]
        return [float(word) for word in subprocess.check_output(command).split()]

    columns = "load and first answer, ms", "ONNX Runtime", "peak memory, MB", "ONNX Runtime"
    print_heading("Starting up", "model", *columns)
    for name in bench.chosen((*LARGE, "minilm_int8", "smollm2_int4", "mlp")):
        files = {"ours": bench.library(name), "onnx_runtime": bench.model(name)}
        rounds = [[cold_start(name, *each) for each in files.items()] for _ in range(3)]
        seconds, megabytes = np.median(rounds, axis=0).T
        print_row(name, *(f"{each * 1e3:.1f}" for each in seconds), *map(round, megabytes))


def _deep_model(blocks: int) -> onnx.ModelProto:
    block = """m{0} = MatMul(x{0}, w{0}) a{0} = Add(m{0}, x{0}) t{0} = Tanh(a{0})
        s{0} = Softmax(t{0}) x{1} = Mul(s{0}, a{0}) """
    body = "".join(block.format(i, i + 1) for i in range(blocks))
    model = onnx.parser.parse_model(
        f"""<ir_version: 10, opset_import: ["" : 21]>
        deep (float[N, 32] x0) => (float[N, 32] x{blocks}) {{ {body} }}"""
    )
    weights = np.random.default_rng(0).standard_normal((blocks, 32, 32), np.float32)
    model.graph.initializer.extend(
        onnx.numpy_helper.from_array(w, f"w{i}") for i, w in enumerate(weights)
    )
    return model


def main() -> None:
    narrow = narrow_tables.narrow, narrow_tables.language, narrow_tables.bf16
    everything = (
        large,
        families,
        precision,
        special,
        kernels,
        trees,
        *narrow,
        cpus,
        sizes,
        peak,
        compiling,
        startup,
    )
    tables = {table.__name__: table for table in everything}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", default=Path(__file__).with_name("models"))
    parser.add_argument("--tables", nargs="+", choices=tables, default=tables)
    parser.add_argument("--models", nargs="+")
    parser.add_argument("--threads", nargs="+", type=int, default=(1, 2))
    parser.add_argument("--rounds", type=int, default=9)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        example = Path(__file__).parents[1] / "examples/classifier.onnxtxt"
        compile_model(example, Path(scratch, "warm.so"))  # fills the linker's cache
        bench = Workbench(arguments, Path(scratch))
        for name in arguments.tables:
            tables[name](bench)


if __name__ == "__main__":
    main()
