"""Libraries that earlier releases built still load and run. Each release is taken from git."""

import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import onnxkiln
from onnxkiln.runtime import loader
from release.test_dumps import RUNS
from support.command_line import ROOT
from support.libraries import run_program
from support.programs import require_program

RELEASES = {"0.1.0": "ac82bd2", "0.2.0": "8c28ae1"}
BUILD = """if True:
    import pathlib, sys
    sys.path.insert(0, "compiler")
    import onnxkiln
    assert onnxkiln.__version__ == sys.argv[1]
    assert pathlib.Path.cwd() in pathlib.Path(onnxkiln.__file__).parents
    for model in map(pathlib.Path, sys.argv[2:]):
        onnxkiln.compile(model).save(model.stem + ".so")
"""

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("version", RELEASES)
def test_a_stored_library_runs(version, tmp_path, monkeypatch):
    command = [require_program("git"), "archive", f"--output={tmp_path}/old.tar"]
    if subprocess.run([*command, RELEASES[version], "compiler"], cwd=ROOT).returncode:
        pytest.skip("this copy of the repository has no history")
    run_program("tar", "xf", "old.tar", cwd=tmp_path)
    models = [Path(__file__).with_name("models") / f"{name}.onnxtxt" for name in RUNS]
    run_program(sys.executable, "-c", BUILD, version, *models, cwd=tmp_path)
    for copied_bytes in (loader._COPIED_BYTES, 0):  # as a small library, and as a large one
        monkeypatch.setattr(loader, "_COPIED_BYTES", copied_bytes)
        for name, runs in RUNS.items():
            model = pickle.loads(pickle.dumps(onnxkiln.load(tmp_path / f"{name}.so")))
            session = onnxkiln.InferenceSession(tmp_path / f"{name}.so")
            assert model.cpu and model.metadata == session.get_modelmeta().custom_metadata_map == {}
            assert [each.name for each in session.get_outputs()] == [p.name for p in model.outputs]
            for inputs, expected in runs:
                for outputs in (model.run(inputs), session.run(None, inputs)):
                    for output, wanted in zip(outputs, expected, strict=True):
                        np.testing.assert_array_equal(output, wanted)
