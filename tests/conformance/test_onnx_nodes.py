"""ONNX's own node tests, on generated code. A listed failure that passes fails the run too."""

import tomllib
from pathlib import Path

import ml_dtypes
import onnx
import pytest
from onnx.backend.test import BackendTest
from packaging.version import Version

from onnxkiln import CompileError, backend
from support.elaboration import node_cases

CASES = node_cases()
ERRORS = {"refused": CompileError, "differs": AssertionError, "incomparable": TypeError}
LISTED = tomllib.loads(Path(__file__).with_name("known_failures.toml").read_text())
KNOWN_FAILURES = {
    name: pytest.mark.xfail(reason=group["reason"], raises=ERRORS[kind], strict=True)
    for kind, groups in LISTED.items()
    for group in groups
    if Version(ml_dtypes.__version__) >= Version(group.get("since_ml_dtypes", "0"))
    for name in group["tests"]
}


def arrays(values):
    return [onnx.numpy_helper.to_array(v) if isinstance(v, onnx.TensorProto) else v for v in values]


def marks_of(name):
    spelt_out = [pytest.mark.slow] if "_expanded" in name else []
    return [*spelt_out, KNOWN_FAILURES[name]] if name in KNOWN_FAILURES else spelt_out


@pytest.mark.parametrize("name", [pytest.param(name, marks=marks_of(name)) for name in CASES])
def test_node(name):
    case = CASES[name]
    model = backend.prepare(case.model)
    for inputs, expected in case.data_sets:
        outputs = model.run(arrays(inputs))
        BackendTest.assert_similar_outputs(arrays(expected), outputs, case.rtol, case.atol)


def test_every_known_failure_is_a_test():
    assert set(KNOWN_FAILURES) <= set(CASES)
