"""An output whose rank varies, from C and from Python."""

from pathlib import Path

import numpy as np
import pytest

import onnxkiln
from support.libraries import build_program, compile_to, model_text, run_program, unpack_bundle

CLIENT = Path(__file__).with_name("clients") / "open_rank.c"
SQUEEZE = "g (float[N,1] x) => (float[N] y) { s = Squeeze (x)  y = Neg (s) }"


def test_from_c(tmp_path):
    program = build_program(unpack_bundle(tmp_path, SQUEEZE), CLIENT, "-l:model.so")
    assert run_program(program).splitlines() == [
        '[{"type": "f32", "name": "y"}]',
        "rank 0, 1 elements, from -3",
        "rank 1, 2 elements, from -3",
    ]


@pytest.mark.parametrize("stage", ["inferred", "tensor", "loops"])
def test_from_python_and_through_a_dump(tmp_path, stage):
    onnxkiln.compile(model_text(SQUEEZE), emit=stage, target="host").save(tmp_path / "dump.mlir")
    onnxkiln.compile(tmp_path / "dump.mlir", target="host").save(tmp_path / "model.so")
    model = onnxkiln.load(tmp_path / "model.so")
    assert model.outputs == (("y", "tensor", np.float32, None),)
    assert [model.run({"x": x})[0].tolist() for x in ([[3]], [[3], [4]])] == [-3, [-3, -4]]


@pytest.mark.parametrize(
    ("type", "x"), [("string", np.array([["a"]], object)), ("float16", np.ones((1, 1), "f2"))]
)
def test_of_other_element_types(tmp_path, type, x):
    graph = f"g ({type}[N,M] x) => ({type}[] y) {{ y = Squeeze (x) }}"
    model = onnxkiln.load(compile_to(tmp_path / "model.so", graph))
    for given in (x, np.tile(x, (2, 1)), np.tile(x, (2, 3))):
        np.testing.assert_array_equal(model.run({"x": given})[0], given.squeeze(), strict=True)


def test_of_a_higher_rank_than_an_element_of_a_sequence_can_have(tmp_path):
    graph = f"g (float[N,M{',2' * 8}] x) => (float[] y) {{ y = Squeeze (x) }}"
    model = onnxkiln.load(compile_to(tmp_path / "model.so", graph))
    for sizes in ((3, 2), (1, 2)):
        x = np.random.default_rng(0).random(sizes + (2,) * 8, np.float32)
        np.testing.assert_array_equal(model.run({"x": x})[0], x.squeeze(), strict=True)
