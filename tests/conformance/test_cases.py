"""Small models of the kinds that ONNX compilers get wrong. Each `case.json` says what it is about.

One library must give the stored outputs for every data set, or refuse every one with a message.
"""

import json
from pathlib import Path

import onnx
import pytest

from onnxkiln import RunError, backend
from support.operators import assert_matches

FOLDERS = sorted(Path(__file__).with_name("cases").iterdir())


def tensors(folder, kind):
    files = sorted(folder.glob(f"{kind}_*.pb"), key=lambda file: int(file.stem.split("_")[1]))
    return [onnx.numpy_helper.to_array(onnx.load_tensor(file)) for file in files]


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)
def test_case(folder):
    expect = json.loads((folder / "case.json").read_text())["expect"]
    model = backend.prepare(onnx.load(folder / "model.onnx"))
    data_sets = sorted(folder.glob("test_data_set_*"))
    assert data_sets
    for data in data_sets:
        if expect == "run":
            assert_matches(model.run(tensors(data, "input")), tensors(data, "output"))
        else:
            with pytest.raises(RunError, match=r"\w"):
                model.run(tensors(data, "input"))
