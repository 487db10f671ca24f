"""Times onnxkiln beside ONNX Runtime and OpenVINO, and prints the tables of docs/performance.md."""

import argparse
import ctypes
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnx

import engines
import onnxkiln
from engines import Feeds
from measuring import (
    alternate,
    compile_model,
    milliseconds,
    print_heading,
    print_row,
    relative_error,
    require_error,
    speedup,
)

LARGE = ("resnet50", "mobilenetv2", "minilm", "dinov2", "distilgpt2", "whisper_encoder", "piper")
SPECIAL = ("minilm_int8", "gpt2_decode", "lstm", "mlp", "forest")
TABLES = ("large", "special", "sizes", "peak", "startup", "scaling")


class Benchmark:
    def __init__(self, arguments: argparse.Namespace, scratch: Path) -> None:
        self.arguments, self.scratch = arguments, scratch
        self.compile_seconds: dict[str, float] = {}

    def chosen(self, names: Sequence[str]) -> list[str]:
        return [name for name in names if name in (self.arguments.models or names)]

    def model(self, name: str) -> Path:
        return Path(self.arguments.folder, name, "model.onnx")

    def feeds(self, name: str) -> Feeds:
        return dict(np.load(self.model(name).with_name("inputs.npz")))

    def compile(self, model: Path, library: Path, *flags: str) -> float:
        return compile_model(model, library, "--target", self.arguments.target, *flags)

    def library(self, name: str) -> Path:
        path = self.scratch / f"{name}.so"
        if name not in self.compile_seconds:
            self.compile_seconds[name] = self.compile(self.model(name), path)
        return path

    def race(
        self, name: str, feeds: Feeds, threads: int, **others: engines.Run
    ) -> dict[str, list[float]]:
        """Checks our outputs, and then times all the engines."""
        runs = {
            "ours": engines.ours(self.library(name), threads),
            "ort": engines.onnx_runtime(self.model(name), threads),
            **others,
        }
        got, peer = runs["ours"](feeds), runs["ort"](feeds)
        if name == "minilm_int8":  # dynamic quantisation amplifies rounding, so ask the float model
            exact = engines.onnx_runtime(self.model("minilm"), threads)(feeds)
            require_error(name, relative_error(got, exact), 1.25 * relative_error(peer, exact))
        else:
            require_error(name, relative_error(got, peer))
        return alternate(runs, feeds, self.arguments.rounds, threads)

    def large(self) -> None:
        for threads in self.arguments.threads:
            columns = "ours, ms", "ONNX Runtime", "OpenVINO", "x ONNX Runtime", "x the faster"
            print_heading(f"{threads} thread{'s' * (threads > 1)}", "model", *columns)
            ratios = []
            for name in self.chosen(LARGE):
                openvino = engines.openvino(self.model(name), threads)
                times = self.race(name, self.feeds(name), threads, openvino=openvino)
                over_ort = speedup(times, "ort")
                ratios.append((over_ort, min(over_ort, speedup(times, "openvino"))))
                print_row(name, *map(milliseconds, times.values()), *ratios[-1])
            means = map(statistics.geometric_mean, zip(*ratios, strict=True))
            print_row("geometric mean", "", "", "", *means)

    def special(self) -> None:
        print_heading(
            "Other models", "model", "threads", "ours, ms", "ONNX Runtime", "x ONNX Runtime"
        )
        for name in self.chosen(SPECIAL):
            for threads in self.arguments.threads:
                times = self.race(name, self.feeds(name), threads)
                print_row(name, threads, *map(milliseconds, times.values()), speedup(times, "ort"))

    def sizes(self) -> None:
        columns = "threads", "ours, ms", "x ONNX Runtime", "x the same sizes fixed"
        print_heading("One library at other sizes", "model", "input", *columns)
        cases = [("minilm", (1, n)) for n in (8, 17, 32, 67, 128, 255, 512)]
        for name, shape in [*cases, ("resnet50", (1, 3, 224, 224)), ("resnet50", (8, 3, 224, 224))]:
            if not self.chosen([name]):
                continue
            feeds = {key: np.resize(array, shape) for key, array in self.feeds(name).items()}
            fixed = self.scratch / "fixed.so"
            sizes = ",".join(map(str, shape))
            self.compile(self.model(name), fixed, *(f"--shape={key}:{sizes}" for key in feeds))
            for threads in self.arguments.threads:
                times = self.race(name, feeds, threads, fixed=engines.ours(fixed, threads))
                ratios = speedup(times, "ort"), speedup(times, "fixed")
                print_row(
                    name, "x".join(map(str, shape)), threads, milliseconds(times["ours"]), *ratios
                )

    def peak(self) -> None:
        source, built = Path(__file__).with_name("peak.c"), self.scratch / "peak.so"
        flags = "-O3", "-march=native", "-ffp-contract=fast", "-shared"
        subprocess.check_call([sys.executable, "-m", "ziglang", "cc", *flags, source, "-o", built])
        multiply_add = ctypes.CDLL(built).multiply_add
        multiply_add.restype = ctypes.c_int64
        print_heading("Share of one core's peak", "model", "GFLOP", "GFLOP/s", "peak", "share")
        for name in self.chosen(LARGE):
            feeds = self.feeds(name)
            report = onnxkiln.compile(
                self.model(name), target=self.arguments.target, profile=True, inputs=feeds
            ).reports["profile"]
            flops = sum(kernel["flops"] for kernel in report["kernels"])
            runs = {"ours": engines.ours(self.library(name), 1), "peak": lambda _: multiply_add()}
            times = alternate(runs, feeds, self.arguments.rounds, 1)
            rates = [
                work / statistics.median(times[key]) / 1e9
                for key, work in zip(runs, (flops, multiply_add()), strict=True)
            ]
            print_row(name, flops / 1e9, *map(round, rates), f"{rates[0] / rates[1]:.0%}")

    def startup(self) -> None:
        columns = "load and first answer, ms", "ONNX Runtime", "peak memory, MB", "ONNX Runtime"
        print_heading("Starting up", "model", "compile, s", *columns)
        for name in self.chosen(LARGE + SPECIAL):
            files = {"ours": self.library(name), "onnx_runtime": self.model(name)}
            rounds = [[self.cold_start(name, *each) for each in files.items()] for _ in range(3)]
            seconds, megabytes = np.median(rounds, axis=0).T
            loads = (f"{each * 1e3:.1f}" for each in seconds)
            print_row(name, self.compile_seconds[name], *loads, *map(round, megabytes))

    def cold_start(self, name: str, engine: str, file: Path) -> list[float]:
        script, inputs = (
            Path(__file__).with_name("cold_start.py"),
            self.model(name).with_name("inputs.npz"),
        )
        output = subprocess.check_output([sys.executable, script, engine, file, inputs])
        return [float(word) for word in output.split()]

    def scaling(self) -> None:
        print_heading("Compile time by graph size", "nodes", "compile, s")
        for blocks in (200, 2000):
            onnx.save(model := _deep_model(blocks), path := self.scratch / "deep.onnx")
            print_row(len(model.graph.node), self.compile(path, self.scratch / "deep.so"))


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
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", default=Path(__file__).with_name("models"))
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=TABLES)
    parser.add_argument("--models", nargs="+", choices=LARGE + SPECIAL)
    parser.add_argument("--threads", nargs="+", type=int, default=(1, 2))
    parser.add_argument("--rounds", type=int, default=11)
    parser.add_argument("--target", default="host")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        benchmark = Benchmark(arguments, Path(scratch))
        benchmark.compile(
            Path(__file__).parents[1] / "examples/classifier.onnxtxt", Path(scratch, "warm.so")
        )
        for table in arguments.tables:
            getattr(benchmark, table)()


if __name__ == "__main__":
    main()
