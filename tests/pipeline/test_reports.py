"""`profile`, and how two outputs are compared."""

import platform

import numpy as np
import pytest

import onnxkiln
from onnxkiln import Options
from onnxkiln.driver.build import build
from onnxkiln.driver.request import Request
from onnxkiln.reports.comparison import compare
from onnxkiln.reports.profile import profile_model
from onnxkiln.reports.text import format_report
from support.libraries import compile_to, model_text

CHAIN = """g (float[N, 8] x, float[8, 8] w) => (float[N, 8] y, float[N, 8] z) {
    [product] p = MatMul(x, w)
    [aside] z = Abs(x)
    [squash] s = Tanh(p)
    [wave] c = Cos(s)
    [join] j = Add(c, p)
    [last] y = Softmax(j)
}"""


def compile(graph=CHAIN, **options):
    return onnxkiln.compile(model_text(graph), **{"target": "host", **options})


def skipped(artifact):
    (warning,) = artifact.diagnostics
    assert (warning.severity, warning.code, artifact.reports) == ("warning", "report-skipped", {})
    return warning.message


def test_a_profile_that_cannot_be_made_is_a_warning(tmp_path):
    foreign = "aarch64" if platform.machine() == "x86_64" else "x86-64-v2"
    assert f"cannot run code for {foreign}" in skipped(compile(profile=True, target=foreign))
    assert "'x' is missing" in skipped(compile(profile=True, inputs={}))
    text = compile_to(tmp_path / "dump", CHAIN, emit="imported")
    assert "not an .npz" in skipped(compile(profile=True, inputs=text))


@pytest.mark.parametrize("stage", ["tensor", "fused", "loops"])
def test_a_server_never_runs_unchecked_code(tmp_path, stage):
    text = compile_to(tmp_path / "dump", CHAIN, emit=stage, profile=True)
    request = Request(text, Options(profile=True), run_unchecked_code=False)
    outcome = build(request, tmp_path / "model.so")
    assert outcome.written and "never run here" in skipped(outcome)


def test_a_profile_accounts_for_every_node(tmp_path):
    inputs = {"x": np.ones((100, 8), np.float32), "w": np.ones((8, 8), np.float32)}
    artifact = compile(profile=True, inputs=inputs)
    artifact.save(tmp_path / "model.so")
    again = profile_model(onnxkiln.load(tmp_path / "model.so"), inputs)
    for report in (artifact.reports["profile"], again):
        kernels = report["kernels"]
        nodes = {node for kernel in kernels for node in kernel["nodes"]}
        assert nodes >= {"product", "aside", "squash", "wave", "join", "last"}
        assert sum(kernel["share"] for kernel in kernels) == pytest.approx(1)
        assert max(kernel["flops"] for kernel in kernels) >= 2 * 100 * 8 * 8
        assert {kernel["calls"] for kernel in kernels} == {1}
        assert len(format_report("profile", report).splitlines()) == 2 + len(kernels)


def test_a_plain_library_has_no_timers(tmp_path):
    assert "kiln_profile" not in compile_to(tmp_path / "ll", CHAIN, emit="llvm").read_text()
    assert profile_model(onnxkiln.load(compile_to(tmp_path / "so", CHAIN)), {}) is None


def floats(*values):
    return np.array(values, np.float64)


@pytest.mark.parametrize(
    ("actual", "expected", "problem"),
    [
        (floats(1.0001, np.nan, -np.inf), floats(1, np.nan, -np.inf), None),
        (floats(1e-9, 0), floats(0, 0), None),
        (floats(), floats(), None),
        (floats(1.01), floats(1), "above"),
        (floats(1e308), floats(-1e308), "above"),
        (floats(1, np.nan), floats(1, 1), "NaNs"),
        (floats(np.inf), floats(-np.inf), "infinities"),
        (floats(1), floats(1, 1), "float64[1], not float64[2]"),
        (np.array([10**9, 1]), np.array([10**9, 2]), "1 of 2"),
        ([floats(1), floats(2)], [floats(1), floats(3)], "above"),
        (None, floats(1), "absent"),
        (floats(1e5, 1, 2, 3, 9), floats(1e5, 1, 2, 3, 4), "that at [4] is 9, not 4"),
        (floats(-1e30, -1e30, 1), floats(-1e30, -1e30, 2), "above"),
        (floats(500, 1e-5, -3e-5), floats(500, -2e-5, 1e-5), None),
    ],
)
def test_comparison(actual, expected, problem):
    found = compare(actual, expected).problem
    assert found is None if problem is None else problem in found
