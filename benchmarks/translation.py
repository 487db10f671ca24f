"""Checks examples/translate.py against ONNX Runtime: translation.py FOLDER [separate].

FOLDER is optimum's export of T5, as that example makes it.
"""

import runpy
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import onnx
import onnxruntime

import onnxkiln

NAMES = ("encoder_model", "decoder_model", "decoder_with_past_model")
# "translate English to German: The house is wonderful.", and a longer run of tokens.
PROMPTS = ([13959, 1566, 12, 2968, 10, 37, 629, 19, 1627, 5, 1], [13959, *range(100, 140), 1])


class Peer:
    """A session of ONNX Runtime, as an entry."""

    def __init__(self, file: Path) -> None:
        self._session = onnxruntime.InferenceSession(file)
        self.inputs, self.outputs = self._session.get_inputs(), self._session.get_outputs()

    def run(self, feeds: dict[str, Any]) -> Any:
        return self._session.run(None, {name: np.asarray(x) for name, x in feeds.items()})


def distinct_bytes(files: list[Path]) -> int:
    """A matrix and its transpose count once."""
    sizes = {}
    for file in files:
        for array in map(onnx.numpy_helper.to_array, onnx.load(file).graph.initializer):
            sizes[frozenset(hash(each.tobytes()) for each in (array, array.T))] = array.nbytes
    return sum(sizes.values())


def main(folder: str, weights: str = "embedded") -> None:
    files = [Path(folder, f"{name}.onnx") for name in NAMES]
    translate = runpy.run_path(str(Path(__file__).parents[1] / "examples/translate.py"))[
        "translate"
    ]
    with tempfile.TemporaryDirectory() as scratch:
        library = onnxkiln.compile(files, weights=weights).save(Path(scratch, "t5.so"))
        size = sum(each.stat().st_size for each in Path(scratch).iterdir())
        model = onnxkiln.load(library)
    print(f"{size / 1e6:.1f} MB, {size / distinct_bytes(files):.3f} times the distinct weights")
    peer = SimpleNamespace(entries={file.stem: Peer(file) for file in files})
    for prompt in PROMPTS:
        ours, theirs = (list(translate(each, prompt, 40)) for each in (model, peer))
        if ours != theirs:
            sys.exit(f"the tokens are {ours}, and ONNX Runtime's are {theirs}")
        print(f"{len(ours)} tokens, as ONNX Runtime's")


if __name__ == "__main__":
    main(*sys.argv[1:])
