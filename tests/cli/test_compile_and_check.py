"""`compile` and `check` behave alike with and without a server."""

import json
import os
import zipfile
from pathlib import Path

import numpy as np
import pytest

import onnxkiln
from support.command_line import (
    BROKEN,
    EXAMPLE,
    HEADER,
    POINTS,
    assert_is_the_example,
    save_example,
    write_model,
)

pytestmark = pytest.mark.usefixtures("anywhere")


@pytest.fixture
def broken():
    path = Path("models/broken.onnxtxt")
    path.parent.mkdir()
    path.write_text(BROKEN)
    return path


def test_the_output_is_named_after_the_model(cli):
    result = cli("compile", EXAMPLE)
    assert (result.status, result.out) == (0, "")
    assert "wrote classifier.so" in result.err
    assert os.listdir() == ["classifier.so"]
    assert_is_the_example("classifier.so")


def test_options_reach_the_compiler(cli):
    options = "--emit bundle --shape points:n,2 --dim n=3 --tag mine --target x86-64-v2 -q"
    result = cli("compile", EXAMPLE, *options.split())
    assert (result.status, result.err) == (0, "")
    manifest = json.loads(zipfile.ZipFile("classifier.zip").read("manifest.json"))
    assert (manifest["target"], manifest["tag"]) == ("x86-64-v2", "mine")
    assert manifest["inputs"][0]["dims"] == [3, 2]


def test_a_dash_is_standard_output(cli):
    result = cli("compile", EXAMPLE, "--profile", "--format", "json", "-o", "-")
    Path("piped.so").write_bytes(result.bytes)
    assert cli("compile", EXAMPLE, "--profile", "-o", "file.so").status == 0
    assert result.bytes == Path("file.so").read_bytes()


def test_errors_quote_the_source_and_leave_the_output_alone(cli, broken):
    Path("old.so").write_text("the last good library")
    result = cli("compile", broken, "-o", "old.so")
    assert result.status == 1
    assert "error[shape-mismatch]" in result.err
    assert "models/broken.onnxtxt:3:" in result.err
    assert "[sum] y = Add(a, b)" in result.err
    assert Path("old.so").read_text() == "the last good library"


def test_a_failed_inference_still_gives_its_dump(cli, broken):
    result = cli("compile", broken, "--emit", "inferred", "-o", "-")
    assert result.status == 1
    assert '"onnx.Add"' in result.out


def test_errors_in_a_binary_model_quote_the_node(cli):
    result = cli("check", save_example(Path("model.onnx")), "--shape", "points:1,3")
    assert result.status == 1
    assert "| MatMul (points, w1)" in result.out


def test_check_gives_one_document_for_all_models(cli, broken):
    Path("empty.onnx").touch()
    result = cli("check", EXAMPLE, broken, "empty.onnx", "--format", "json")
    assert result.status == 1
    assert [each["model"] for each in json.loads(result.out)] == [str(broken), "empty.onnx"]
    assert "checked 3 models: 2 errors, 0 warnings" in result.err


def test_tools_get_the_path_of_the_model(cli, broken):
    annotation = cli("check", broken, "--format", "github").out
    assert annotation.startswith("::error file=models/broken.onnxtxt,line=3,")
    (run,) = json.loads(cli("check", broken, "--format", "sarif").out)["runs"]
    place = run["results"][0]["locations"][0]["physicalLocation"]
    assert place["artifactLocation"]["uri"] == "models/broken.onnxtxt"


def test_a_valid_model_checks_in_silence(cli):
    result = cli("check", EXAMPLE, "--quiet")
    assert (result.status, result.out, result.err) == (0, "", "")
    assert os.listdir() == []


@pytest.mark.parametrize("location", ["model.data", "weights/all.bin", 'a "b"; ü.bin'])
def test_external_data_is_found(cli, location):
    model = save_example(Path("models/model.onnx"), location)
    assert cli("compile", model).status == 0
    assert_is_the_example("model.so")


def test_external_data_may_lie_elsewhere(cli):
    model = save_example(Path("models/model.onnx"), "model.data")
    Path("models/model.data").rename("moved.bin")
    missing = cli("compile", model)
    assert missing.status == 1
    assert "error[external-data]" in missing.err
    assert cli("compile", model, "--data", "model.data=moved.bin").status == 0
    assert_is_the_example("model.so")


def test_functions_define_custom_operators(cli):
    model = write_model(Path("m.onnxtxt"), "(float[2] x) => (float[2] y)", "y = my.Twice(x)")
    library = Path("twice.onnxtxt")
    library.write_text('<domain: "my", opset_import: ["" : 21]> Twice (x) => (y) { y = Add(x, x) }')
    assert cli("check", model).status == 1
    assert cli("compile", model, "--functions", library).status == 0
    assert onnxkiln.load("m.so").run({"x": [1.0, 2.0]})[0].tolist() == [2, 4]


def test_reports_are_printed_and_saved(cli):
    np.savez("inputs.npz", points=POINTS)
    options = "--verify --profile --inputs inputs.npz --reports reports.json"
    result = cli("compile", EXAMPLE, *options.split())
    assert result.status == 0
    assert "verify: matches ONNX Runtime" in result.out
    assert "normalize" in result.out  # a node, in the profile
    reports = json.loads(Path("reports.json").read_text())
    assert (reports["verify"]["inputs"], reports["verify"]["passed"]) == ("given", True)
    assert reports["profile"]["kernels"]


def test_names_cannot_forge_lines(cli):
    model = Path("a\n::error::forged\x1b[2J.onnxtxt")
    model.write_text(f'{HEADER}g (float x) => (float y) {{ ["b\n::error::c"] y = Foo(x) }}')
    result = cli("check", model)
    assert result.status == 1
    assert "\x1b" not in result.out + result.err
    assert not any(line.startswith("::") for line in (result.out + result.err).splitlines())


def test_a_wheel_gets_the_name_that_pip_needs(cli, anywhere):
    named = cli("compile", EXAMPLE, "--emit", "wheel")
    (wheel,) = Path().iterdir()
    assert wheel.match("classifier-0+h*-py3-none-manylinux_2_17_*.whl")
    assert (named.status, f"wrote {wheel} " in named.err) == (0, True)
    assert "output probabilities: float32[1, 2]" in cli("run", wheel).out
    renamed = cli("compile", EXAMPLE, "--emit", "wheel", "-o", "mine.whl")
    assert f"pip needs it to be named {wheel};" in renamed.err
    assert Path("mine.whl").read_bytes() == wheel.read_bytes()
