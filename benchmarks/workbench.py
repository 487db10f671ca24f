"""The models of one run of the benchmarks, and their libraries."""

import argparse
from collections.abc import Sequence
from pathlib import Path

import numpy as np

import engines
from engines import Feeds, Run
from measuring import Times, alternate, compile_model, relative_error, require_error

LARGE = ("resnet50", "mobilenetv2", "minilm", "dinov2", "distilgpt2", "whisper_encoder", "piper")


class Workbench:
    def __init__(self, arguments: argparse.Namespace, scratch: Path) -> None:
        self.arguments, self.scratch, self.threads = arguments, scratch, arguments.threads
        self._libraries: dict[tuple[object, ...], Path] = {}

    def chosen(self, names: Sequence[str]) -> list[str]:
        return [name for name in names if name in (self.arguments.models or names)]

    def model(self, name: str) -> Path:
        return Path(self.arguments.folder, name, "model.onnx")

    def feeds(self, name: str) -> Feeds:
        return dict(np.load(self.model(name).with_name("inputs.npz")))

    def library(self, name: str, *flags: str) -> Path:
        key = name, flags
        if key not in self._libraries:
            self._libraries[key] = self.scratch / f"{len(self._libraries)}.so"
            compile_model(self.model(name), self._libraries[key], *flags)
        return self._libraries[key]

    def ours(self, name: str, threads: int, *flags: str) -> Run:
        return engines.ours(self.library(name, *flags), threads)

    def time(self, feeds: Feeds, threads: int, **runs: Run) -> Times:
        return alternate(runs, feeds, self.arguments.rounds, threads)

    def race(self, name: str, feeds: Feeds, threads: int, **others: Run) -> Times:
        """Checks our outputs, and then times them beside ONNX Runtime and `others`."""
        ours, ort = self.ours(name, threads), engines.onnx_runtime(self.model(name), threads)
        if name == "minilm_int8":  # dynamic quantisation amplifies rounding, so ask the float model
            exact = engines.onnx_runtime(self.model("minilm"), threads)(feeds)
            errors = [relative_error(run(feeds), exact) for run in (ours, ort)]
            require_error(name, errors[0], 1.25 * errors[1])
        else:
            require_error(name, relative_error(ours(feeds), ort(feeds)))
        return self.time(feeds, threads, ours=ours, ort=ort, **others)
