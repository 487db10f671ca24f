"""Compiles the three files of Silero VAD, checks them on a stream, and times one step.

Each is compiled as published and with fixed sizes. The files come from their makers' package.
"""

import argparse
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

import numpy as np

import engines
import measuring
import onnxkiln

PACKAGE = "silero-vad==6.2.0"
RATES = {
    "silero_vad.onnx": (16000, 8000),
    "silero_vad_16k_op15.onnx": (16000,),
    "silero_vad_half.onnx": (16000,),
}
SAMPLES = {16000: 512, 8000: 256}  # in a step, which also gets an eighth as many from the last
STEPS = 50


def fetch(folder: Path) -> Path:
    command = [sys.executable, "-m", "pip", "download", "-q", "--no-deps", "-d", folder, PACKAGE]
    subprocess.run(command, check=True)
    (wheel,) = folder.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(folder)
    return folder / "silero_vad" / "data"


def stream(rate: int, batch: int, names: list[str]) -> list[engines.Feeds]:
    """Bursts of a gliding, voice-like tone in noise, cut into steps."""
    step, context = SAMPLES[rate], SAMPLES[rate] // 8
    time = np.arange(STEPS * step + context) / rate
    phase = 2 * np.pi * (120 * time + 5 * np.sin(9 * time))
    voice = sum(np.sin(k * phase) / k for k in range(1, 20)) * (np.sin(7 * time) > 0)
    sound = 0.2 * voice + 0.01 * np.random.default_rng(0).standard_normal((batch, time.size))
    fixed = {"state": np.zeros((2, batch, 128), np.float32), "sr": np.array(rate)}
    return [
        {name: fixed[name] for name in names if name in fixed}
        | {"input": sound[:, start : start + step + context].astype(np.float32)}
        for start in range(0, STEPS * step, step)
    ]


def listen(run: engines.Run, steps: list[engines.Feeds]) -> list[np.ndarray]:
    """Each step's probability of speech, and the last state."""
    state, probabilities = steps[0]["state"], []
    for feeds in steps:
        probability, state = run({**feeds, "state": state})
        probabilities.append(probability)
    return [np.stack(probabilities), state]


def measure(model: Path, library: Path, rate: int, batches: tuple[int, ...], rounds: int) -> list:
    runs = {"ours": engines.ours(library, 1), "peer": engines.onnx_runtime(model, 1)}
    names = [port.name for port in onnxkiln.load(library, threads=1).inputs]
    streams = [stream(rate, batch, names) for batch in batches]
    error = max(
        measuring.relative_error(listen(runs["ours"], steps), listen(runs["peer"], steps))
        for steps in streams
    )
    measuring.require_error(model.name, error)
    times = measuring.alternate(runs, streams[0][0], rounds, threads=1)
    medians = map(measuring.milliseconds, times.values())
    return [f"{error:.1e}", *medians, measuring.speedup(times, "peer")]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=9)
    rounds = parser.parse_args().rounds
    columns = ("file", "sizes", "Hz", "compile, s", "error", "ours, ms", "ONNX Runtime, ms")
    measuring.print_heading("One step, one thread", *columns, "speed-up")
    with tempfile.TemporaryDirectory() as scratch:
        data = fetch(Path(scratch))
        for name, rates in RATES.items():
            model, library = data / name, Path(scratch, f"{name}.so")
            seconds = measuring.compile_model(model, library)
            for rate in rates:
                cells = measure(model, library, rate, (1, 3), rounds)
                measuring.print_row(name, "open", rate, seconds, *cells)
            for rate in rates:
                library = Path(scratch, f"{name}.{rate}.so")
                flags = (f"--shape=input:1,{SAMPLES[rate] * 9 // 8}", "--shape=state:2,1,128")
                seconds = measuring.compile_model(model, library, *flags)
                cells = measure(model, library, rate, (1,), rounds)
                measuring.print_row(name, "fixed", rate, seconds, *cells)


if __name__ == "__main__":
    main()
