"""Real models on every platform that can be run here, against ONNX Runtime.

`make test-platforms` runs this file, which is too slow for `make test`.
"""

import shutil
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

from support.cases import NAMES, read_case
from support.command_line import ROOT
from support.custom_ops import check_elsewhere
from support.light_models import light_model, with_random_weights
from support.peers import onnx_runtime, relative_error
from support.platforms import CLIENTS, ports_of, unpack
from support.programs import require_program

# Python comes with Microsoft's own C runtime, which has all that NumPy and ONNX Runtime need.
NATIVE_RUNTIME = "ucrtbase,msvcp140,msvcp140_1,vcruntime140,vcruntime140_1=n,b"


def real_model(name):
    """Its bytes and its inputs. Magika's is a trained one, which tells the type of a file."""
    if name == "magika":
        (path,) = Path(find_spec("magika").origin).parent.rglob("model.onnx")
        text = np.frombuffer(Path(__file__).read_bytes(), np.uint8)
        return path.read_bytes(), {"bytes": np.resize(text, (24, 2048)).astype(np.int32)}
    model, feeds = light_model(name)
    return with_random_weights(model).SerializeToString(), feeds


@pytest.mark.parametrize("system", ["wine", "musl", "node", "chromium"], indirect=True)
@pytest.mark.parametrize("name", ["magika", "resnet50", "shufflenet"])
def test_a_real_model(tmp_path, system, name):
    content, feeds = real_model(name)
    outputs = system.run(unpack(tmp_path, content, **dict(system.options)), feeds)
    for got, want in zip(outputs, onnx_runtime(content).run(None, feeds), strict=True):
        assert want.std() > 0 and relative_error(got, want) <= 1e-3


def test_the_loader_in_a_python_for_windows(tmp_path, wine):
    python = Path(require_program(str(ROOT / ".ci/windows/python.exe")))
    content, feeds = real_model("magika")
    unpack(tmp_path, content, platform="windows", target="host")
    np.savez(tmp_path / "inputs.npz", **feeds)
    script = shutil.copy(CLIENTS / "use_loader.py", tmp_path)
    wine.start(python, script, WINEDLLOVERRIDES=NATIVE_RUNTIME)
    (want,) = onnx_runtime(content).run(None, feeds)
    for got in np.load(tmp_path / "outputs.npy"):
        assert relative_error(got, want) <= 1e-3


def test_onnx_runtime_for_windows_runs_a_custom_operator(tmp_path, wine):
    python = Path(require_program(str(ROOT / ".ci/windows/python.exe")))

    def start(script, file):
        wine.start(python, script, file, WINEDLLOVERRIDES=NATIVE_RUNTIME)

    assert check_elsewhere(tmp_path, start, platform="windows") == onnxruntime.__version__


# musl's code is that of Linux, which tests/conformance runs.
@pytest.mark.parametrize("system", ["wine", "node"], indirect=True)
@pytest.mark.parametrize("name", NAMES)
def test_a_case_that_compilers_get_wrong(tmp_path, system, name):
    case = read_case(name)
    bundle = unpack(tmp_path, case.model, **case.options, **dict(system.options))
    names = [port["name"] for port in ports_of(bundle, "inputs")]
    case.check(lambda inputs: system.run(bundle, dict(zip(names, inputs, strict=True))))
