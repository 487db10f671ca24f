"""Times wasm32 beside onnxruntime-web, on one thread in Node, for docs/performance.md."""

import argparse
import json
import subprocess
import tempfile
import zipfile
from pathlib import Path

import numpy as np

from measuring import (
    compile_model,
    milliseconds,
    print_heading,
    print_row,
    relative_error,
    require_error,
    speedup,
    summarise,
)

MODELS = ("mobilenetv2", "resnet50", "minilm")
WEB = Path(__file__).with_name("web")
THEIR_ENGINE = WEB / "node_modules/onnxruntime-web/dist/ort-wasm-simd-threaded.wasm"
_DATA_SECTION = 11


def race(model: Path, folder: Path, rounds: int) -> dict[str, float]:
    """Checks our outputs against theirs, and gives the seconds of each engine's runs."""
    ports = []
    for index, (name, array) in enumerate(np.load(model.with_name("inputs.npz")).items()):
        array.tofile(folder / f"input{index}")
        ports.append({"name": name, "type": array.dtype.name, "dims": array.shape})
    command = ["node", WEB / "race.mjs", model, folder, str(rounds)]
    times = json.loads(subprocess.check_output(command, input=json.dumps(ports), text=True))
    got, want = (
        [np.fromfile(path, np.float32) for path in sorted(folder.glob(f"{engine}[0-9]*"))]
        for engine in ("ours", "ort")
    )
    require_error(model.parent.name, relative_error(got, want))
    return summarise(
        [dict(zip(times, each, strict=True)) for each in zip(*times.values(), strict=True)]
    )


def code_bytes(folder: Path) -> int:
    """Of model.mjs, and of every section of the module but its data, which is the weights."""
    total = (folder / "model.mjs").stat().st_size
    with open(folder / "model.wasm", "rb") as file:
        file.seek(8)
        while kind := file.read(1):
            size = shift = 0
            while (byte := file.read(1)[0]) & 0x80:
                size, shift = size | (byte & 0x7F) << shift, shift + 7
            size |= byte << shift
            total += 0 if kind[0] == _DATA_SECTION else size
            file.seek(size, 1)
    return total


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, default=Path(__file__).with_name("models"))
    parser.add_argument("--models", nargs="+", default=MODELS)
    parser.add_argument("--rounds", type=int, default=11)
    arguments = parser.parse_args()
    times_and_sizes = "ours, ms", "onnxruntime-web", "x", "code, MB", "model.wasm", "model.onnx"
    title = f"One thread. Their engine takes {THEIR_ENGINE.stat().st_size / 1e6:.1f} MB."
    print_heading(title, "model", *times_and_sizes)
    for name in arguments.models:
        model = arguments.folder / name / "model.onnx"
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch)
            compile_model(model, folder / "bundle.zip", "--target=wasm32", "--emit=bundle")
            with zipfile.ZipFile(folder / "bundle.zip") as bundle:
                bundle.extractall(folder)
            times = race(model, folder, arguments.rounds)
            files = (path.stat().st_size for path in (folder / "model.wasm", model))
            sizes = (size / 1e6 for size in (code_bytes(folder), *files))
            print_row(name, *map(milliseconds, times.values()), speedup(times, "ort"), *sizes)


if __name__ == "__main__":
    main()
