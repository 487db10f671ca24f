from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import onnxkiln
from support.command_line import EXAMPLE, POINTS, probabilities_of, write_model


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    path = tmp_path_factory.mktemp("library") / "classifier.so"
    onnxkiln.compile(EXAMPLE).save(path)
    return path


def test_from_one_npz_to_another(cli, library):
    np.savez("in.npz", points=POINTS)
    result = cli("run", library, "--inputs", "in.npz", "-o", "out.npz")
    assert result.status == 0
    assert "output probabilities: float32[3, 2] 0.996" in result.out
    got = np.load("out.npz")["probabilities"]
    np.testing.assert_allclose(got, probabilities_of(POINTS), atol=1e-6)


def test_random_inputs_are_seeded_and_take_sizes(cli, library):
    result = cli("run", library, "--dim", "batch=5")
    assert "output probabilities: float32[5, 2]" in result.out
    assert cli("run", library, "--dim", "batch=5").out == result.out


def test_timing(cli, library):
    assert "7 runs: median" in cli("run", library, "--repeat", 7, "--threads", 2).out


def test_a_profile_build_shows_its_profile(cli):
    onnxkiln.compile(EXAMPLE, profile=True).save("timed.so")
    assert "normalize" in cli("run", "timed.so").out


def test_values_that_numpy_cannot_simply_save(cli):
    signature = "(string[2] s, bfloat16[2] h) => (string[2] file, seq(float) parts)"
    body = "file = Identity(s) f = Cast<to = 1>(h) parts = SequenceConstruct(f, f)"
    onnxkiln.compile(write_model(Path("m.onnxtxt"), signature, body)).save("m.so")
    np.savez("in.npz", s=["a", "ü"], h=np.array([1, 2.5], ml_dtypes.bfloat16))
    assert cli("run", "m.so", "--inputs", "in.npz", "-o", "out.npz").status == 0
    outputs = np.load("out.npz")
    assert list(outputs) == ["file", "parts.0", "parts.1"]
    assert outputs["file"].tolist() == ["a", "ü"]
    assert outputs["parts.1"].tolist() == [1, 2.5]


@pytest.mark.parametrize(
    ("inputs", "mention"),
    [
        ({"x": POINTS}, "no input 'x'"),
        ({"points": POINTS.astype(np.float64) * 1e300}, "does not fit float32"),
        ({"points": POINTS.T}, "points"),
    ],
)
def test_refused_inputs_are_status_1(cli, library, inputs, mention):
    np.savez("in.npz", **inputs)
    result = cli("run", library, "--inputs", "in.npz")
    assert result.status == 1
    assert mention in result.err


@pytest.mark.parametrize(
    ("flags", "mention"),
    [
        (["--inputs", EXAMPLE], "not an .npz"),
        (["--dim", "rows=2"], "those that vary: batch"),
        (["--dim", f"batch={2**62}"], "do not fit in memory"),
        (["-o", "no/such.npz"], "does not exist"),
        (["-o", "."], "is a folder"),
    ],
)
def test_wrong_usage(cli, library, flags, mention):
    result = cli("run", library, *flags)
    assert result.status == 2
    assert mention in result.err
