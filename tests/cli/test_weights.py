"""`--weights separate` and `--emit weights`, here and on a server."""

import io
import os
import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest

import onnxkiln
from support.retraining import LAYERS, X, assert_computes, layers

SEPARATE = ("compile", "v1.onnx", "--target", "host", "--weights", "separate")


@pytest.fixture(autouse=True)
def _models(_in_an_empty_folder):
    onnx.save(layers(1), "v1.onnx")
    onnx.save(layers(2), "v2.onnx")
    onnx.save(layers(2, LAYERS.replace("Relu", "Tanh")), "other.onnx")


@pytest.mark.usefixtures("anywhere")
def test_new_weights_for_a_library(cli):
    done = cli(*SEPARATE, "--verify", "-o", "model.so")
    assert done.status == 0 and "and model.safetensors" in done.err, done.err
    assert_computes(onnxkiln.load("model.so").run({"x": X}), layers(1))
    assert cli("compile", "v2.onnx", "--emit", "weights", "--library", "model.so").status == 0
    np.savez("x.npz", x=X)
    cli("run", "model.so", "--weights", "v2.safetensors", "--inputs", "x.npz", "-o", "y.npz")
    assert_computes([np.load("y.npz")["y"]], layers(2))
    done = cli("compile", "other.onnx", "--emit", "weights", "--library", "model.so")
    assert done.status == 1 and "no node like 'rectify'" in done.err
    assert not Path("other.safetensors").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((*SEPARATE, "-o", "-"), "makes two files"),
        ((*SEPARATE, "-o", "checkpoint.so"), "that onnxkiln did not write"),
        ((*SEPARATE, "-o", "new.safetensors"), "choose another output"),
        ((*SEPARATE, "--emit", "onnxruntime"), "always has its weights inside"),
        ((*SEPARATE, "--emit", "weights", "--verify"), "no code to run"),
        ((*SEPARATE, "--library", "v2.onnx"), "--library is for --emit weights"),
        (("compile", "v1.onnx", "--emit", "weights"), "needs --library"),
    ],
)
def test_mistakes(cli, arguments, message):
    Path("checkpoint.safetensors").write_text("of months of training")
    before = os.listdir()
    done = cli(*arguments)
    assert done.status == 2 and message in done.err
    assert os.listdir() == before


def test_a_failed_compile_leaves_both_files(cli):
    cli(*SEPARATE)
    before = {each: each.read_bytes() for each in Path().iterdir()}
    done = cli(
        "compile",
        "v2.onnx",
        *SEPARATE[2:],
        "--verify",
        "--tolerance",
        "1e-9",
        "--precision",
        "bf16",
        "-o",
        "v1.so",
    )
    assert done.status == 1
    assert {each: each.read_bytes() for each in Path().iterdir()} == before


@pytest.mark.parametrize("emit", ["so", "bundle"])
def test_a_job_gives_each_form_of_its_library(server, emit):
    options = {"weights": "separate", "target": "host", "emit": emit}
    done = server.http.post("/v1/compile", params=options, content=Path("v1.onnx").read_bytes())
    stages = ("so", "weights", "bundle", "wheel", "onnxruntime")
    got = {each: server.http.get(f"{done.headers['location']}/artifacts/{each}") for each in stages}
    assert got["onnxruntime"].status_code == 404
    for each in ("bundle", "wheel"):
        with zipfile.ZipFile(io.BytesIO(got[each].content)) as archive:
            (name,) = (name for name in archive.namelist() if name.endswith(".safetensors"))
            assert archive.read(name) == got["weights"].content
    Path("m.so").write_bytes(got["so"].content)
    Path("m.safetensors").write_bytes(got["weights"].content)
    assert_computes(onnxkiln.load("m.so").run({"x": X}), layers(1))


def test_a_job_with_its_weights_inside_has_no_file_of_them(server):
    done = server.http.post("/v1/compile?emit=tensor", content=Path("v1.onnx").read_bytes())
    assert server.http.get(f"{done.headers['location']}/artifacts/weights").status_code == 404
