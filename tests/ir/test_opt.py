"""`onnxkiln opt` as a command. The .mlir files under tests/ test the passes through it."""

import io

import pytest

from onnxkiln.cli import main

RELU = """func.func @main_graph(%x: tensor<?x3xf32>) -> tensor<*xf32> {
  %0 = "onnx.Relu"(%x) : (tensor<?x3xf32>) -> tensor<*xf32>
  return %0 : tensor<*xf32>
}
"""
BROKEN = RELU.replace('Relu"(%x)', 'Transpose"(%x) {perm = [0, 0]}')


@pytest.fixture
def opt(capsys, monkeypatch):
    def run(text, *arguments):
        monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(text.encode())))
        return main(["opt", "-", *arguments]), *capsys.readouterr()

    return run


def test_shape_inference_is_a_name_for_infer_shapes(opt):
    status, out, err = opt(RELU, "--shape-inference", "--shape", "input_0:7,3")
    assert (status, err) == (0, "") and "-> tensor<7x3xf32>" in out
    assert opt(RELU, "--passes", "infer-shapes", "--shape", "input_0:7,3")[1] == out


def test_passes_one_by_one_or_piped_give_the_whole_stage(opt):
    whole = opt(RELU, "--passes", "loops")[1]
    piped = RELU
    for name in ("infer-shapes", "decompose", "simplify", "fused", "loops"):
        status, piped, err = opt(piped, "--passes", name)
        assert (status, err) == (0, "")
    assert piped.split("\n")[1:] == whole.split("\n")[1:] and "scf.for" in whole


def test_print_after_all(opt):
    _, out, err = opt(RELU, "--passes", "infer-shapes,tensor", "--print-after-all")
    _, inferred, tensor = err.split("// -----// IR Dump After ")
    assert inferred.startswith("infer-shapes") and '"onnx.Relu"' in inferred
    assert tensor.startswith("tensor") and tensor.endswith(out)


def test_a_faulty_part_keeps_its_line_and_spares_the_others(opt):
    parts = "// -----\n".join((RELU, BROKEN, "func.func @", RELU))
    status, out, err = opt(parts.replace("@//", "@\n//"), "--split-input-file", "--shape-inference")
    assert status == 1 and out.count('"onnx.Relu"') == 2 and "!kiln.poison" in out
    assert "<stdin>:7:3" in err and "<stdin>:11:" in err


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (BROKEN, "unexpected error"),
        ("// expected-error @+2 {{other words}}\n" + BROKEN, "unexpected error"),
        ("// expected-error @+3 {{perm}}\n" + BROKEN, "was not produced"),
        ("// expected-warning @+2 {{perm}}\n" + BROKEN, "was not produced"),
        ("// expected-error @+2 {{perm}}\n" + RELU, "was not produced"),
    ],
    ids=range(5),
)
def test_verify_diagnostics_fails_on_any_difference(opt, text, words):
    status, _, err = opt(text, "--shape-inference", "--verify-diagnostics")
    assert status == 1 and words in err


def test_a_pass_for_another_stage_says_what_to_run(opt):
    status, _, err = opt(RELU, "--passes", "simplify")
    assert status == 1 and "run `decompose` before it" in err


def test_an_unknown_pass_is_wrong_usage(opt, capsys):
    with pytest.raises(SystemExit, match="2"):
        opt(RELU, "--passes", "vectorise")
    assert "infer-shapes" in capsys.readouterr().err


def test_a_file_can_be_rewritten_in_place(tmp_path):
    path = tmp_path / "model.mlir"
    path.write_text(BROKEN)
    assert main(["opt", str(path), "--shape-inference", "-o", str(path)]) == 1
    assert path.read_text() == BROKEN
    path.write_text(RELU)
    assert main(["opt", str(path), "--shape-inference", "-o", str(path)]) == 0
    assert 'kiln.stage = "inferred"' in path.read_text()
