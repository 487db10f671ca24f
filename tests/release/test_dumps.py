"""The `imported` and `inferred` dumps that a release wrote still open, and mean the same.

`data/VERSION/NAME.STAGE.mlir` is what that release made of `models/NAME.onnxtxt`.
"""

from pathlib import Path

import numpy as np
import pytest

import onnxkiln

DUMPS = sorted(Path(__file__).parent.glob("data/*/*.mlir"))
X = np.float32([[1, -2, 3], [-4, 5, 6]])
W = np.float32([[0.5, -1], [2, 0.25], [-3, 1.5]])
WORDS = np.array(["red", "grün", 'a "b"'], object)
# For each model: inputs, and the outputs that they give.
RUNS = {
    "weights": [({"x": X}, [np.maximum(X @ W + [1, -1], 0), (X[:, 1:] * 0.5).astype("f2")])],
    "functions": [({"x": X}, [np.where(X < 0, X / 4, X) * 2, np.where(X < 0, X / 2, X) * 2])],
    "control": [
        ({"x": X, "flip": np.bool_(flip), "n": np.int64(3)}, [8 * y, np.stack([y, 2 * y, 4 * y])])
        for flip, y in ((True, -X), (False, abs(X)))
    ],
    "strings": [({"words": WORDS}, [[*WORDS, "!"], [1, 2, -1]])],
    "sequences": [({"rows": [X[0], X[1]]}, [np.stack([*X, -X[0]]), [*X, -X[0]], np.int64(3)])],
}
# For each faulty model: its error's code, and its node.
ERRORS = {"mismatch": ("shape-mismatch", "join"), "unknown": ("unknown-operator", "mystery")}


def dumps_of(models):
    chosen = [path for path in DUMPS if path.name.partition(".")[0] in models]
    return pytest.mark.parametrize("dump", chosen, ids=lambda p: f"{p.parent.name}/{p.stem}")


def test_no_dump_goes_untested():
    assert {path.name.partition(".")[0] for path in DUMPS} == RUNS.keys() | ERRORS.keys()


@dumps_of(RUNS)
def test_a_dump_computes_the_right_values(dump, tmp_path):
    onnxkiln.compile(dump).save(tmp_path / "model.so")
    model = onnxkiln.load(tmp_path / "model.so")
    for inputs, expected in RUNS[dump.name.partition(".")[0]]:
        for output, wanted in zip(model.run(inputs), expected, strict=True):
            np.testing.assert_array_equal(output, wanted)  # every value is exact in binary


@dumps_of(ERRORS)
def test_the_dump_of_a_faulty_model_shows_its_fault(dump):
    errors = [each for each in onnxkiln.check(dump) if each.severity == "error"]
    found = [(each.code, each.location.node) for each in errors]
    assert found == [ERRORS[dump.name.partition(".")[0]]]
