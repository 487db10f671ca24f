"""One error for each cause, at its node, with notes that trace it and help that works."""

from pathlib import Path

import onnx
import pytest

from onnxkiln import Options
from onnxkiln.diagnostics.codes import CODES
from onnxkiln.ir.onnx_types import POISON
from support.elaboration import elaborate, errors, only_error, text_model, wording

HEALTHY_TAIL = "[after_relu] t = Relu (bad)\n[after_tanh] y = Tanh (t)"


def faulty(inputs, nodes, weights="", opset=17):
    weights = f"<{weights}>" if weights else ""
    graph = f"g ({inputs}) => (float[] y) {weights} {{\n{nodes}\n{HEALTHY_TAIL}\n}}"
    return text_model(graph, opset)


X, CUBE = "float[2,3] x", "float[2,3,4] x"
BRANCHES = """bad = If (p) <
    then_branch = a () => (float[] u) { u = Abs (x) },
    else_branch = b () => (float[] e) { [fault] m = MatMul (x, x)  e = Abs (m) }>"""
FAULTS = [
    ("float[N,17] x, float[18] b", "[fault] bad = Add (x, b)", "", "shape-mismatch", "17 and 18"),
    ("float[N,17] x, float[19,5] w", "[fault] bad = MatMul (x, w)", "", "shape-mismatch", "19"),
    (f"{X}, int64[3] n", "[fault] bad = Mul (x, n)", "", "type-mismatch", "f32[2, 3] and i64[3]"),
    ("int64[3] n", "[fault] bad = Sqrt (n)", "", "type-mismatch", "accepts f16, f32"),
    (X, "[fault] a = Add (x, bad)\n[other] bad = Neg (a)", "", "cycle", "'fault', 'other'"),
    (X, "[fault] bad = Add (x, bad)", "", "cycle", "'fault'"),
    (f"bool p, {X}", BRANCHES, "", "shape-mismatch", "3 and 2"),
    (X, "[fault] bad = Gelu (x)", "", "invalid-opset", "opset 20, but the model imports opset 17"),
    (CUBE, "[fault] bad = Reshape (x, s)", "int64[2] s = {5,7}", "shape-mismatch", "35"),
    (CUBE, "[fault] bad = Reshape (x, s)", "int64[3] s = {-1,2,-1}", "invalid-value", "-1"),
    (CUBE, "[fault] bad = Transpose <perm = [0,2,2]> (x)", "", "invalid-attribute", "[0, 2, 2]"),
    (X, "hidden = Abs (x)\n[fault] bad = Add (x, hiden)", "", "undefined-value", "mean 'hidden'"),
    (X, "[fault] bad = com.example.Fancy (x)", "", "unknown-operator", "domain com.example"),
    (X, "[fault] bad = Sofmax (x)", "", "unknown-operator", "did you mean Softmax?"),
    (X, "[first] bad = Abs (x)\n[fault] bad = Neg (x)", "", "invalid-graph", "by 'first'"),
    (X, "[fault] x = Neg (x)\nbad = Abs (x)", "", "invalid-graph", "by an input"),
    (X, "[fault] bad = Add (x)", "", "invalid-operands", "takes 2 inputs, but has 1"),
    (X, '[fault] bad = Add ("", x)', "", "invalid-operands", "('A') of Add cannot be omitted"),
    (X, "[fault] bad, extra = Abs (x)", "", "invalid-operands", "takes 1 output, but has 2"),
    (X, "[fault] bad = Concat (x, x)", "", "invalid-attribute", "needs the attribute 'axis'"),
    (X, "[fault] bad = Softmax <axes = 1> (x)", "", "invalid-attribute", "mean 'axis'"),
    (X, "[fault] bad = Softmax <axis = 1.5> (x)", "", "invalid-attribute", "of type int"),
    (X, "[fault] bad = Squeeze <axes = [0]> (x)", "", "invalid-attribute", "'axes' is an input"),
    (X, "[fault] bad = Softmax <axis = 5> (x)", "", "invalid-axis", "5"),
    (X, "[fault] bad = ai.onnx.ml.Binarizer (x)", "", "invalid-opset", "no opset of 'ai.onnx.ml'"),
]


@pytest.mark.parametrize("binary", [False, True])
@pytest.mark.parametrize(("inputs", "nodes", "weights", "code", "mention"), FAULTS)
def test_one_fault_gives_one_error(inputs, nodes, weights, code, mention, binary):
    text = faulty(inputs, nodes, weights)
    error = only_error(onnx.parser.parse_model(text).SerializeToString() if binary else text)
    assert (error.code, error.location.node) == (code, "fault")
    assert error.code in CODES
    assert mention in wording(error)
    if code not in ("shape-mismatch", "type-mismatch"):  # after which checking may go on
        assert "later nodes from being checked" in wording(error)
    if binary:
        assert (error.location.file, error.location.line > 0) == ("imported.mlir", True)
    else:
        line = text.splitlines()[error.location.line - 1]
        assert line[error.location.column - 1 :].startswith("[fault]")


def test_independent_faults_come_together_even_behind_another():
    nodes = """
        [vendor] a = com.example.Fancy (x)
        [behind] b = Softmax <axes = 1> (a)
        [beside] c = MatMul (x, x)
        p = IsNaN (a)
        bad = If (p) <then_branch = t () => (float[] u) { [inside] u = Concat (x) },
                      else_branch = e () => (float[] v) { v = Add (b, c) }>"""
    found = errors(faulty(X, nodes))
    assert [each.location.node for each in found] == ["vendor", "behind", "beside", "inside"]
    assert found[-1].location.path == ("If#4", "then_branch")


def test_an_unknown_operator_is_reported_once_with_its_other_uses():
    error = only_error(faulty(X, "[a] s = com.example.F (x)\n[b] bad = com.example.F (s)"))
    assert "1 other node: 'b'" in wording(error)
    assert "blocks 2 later nodes" in wording(error)


def test_inference_goes_on_around_a_fault():
    result = elaborate(faulty(X, "bad = MatMul (x, x)\n[fine] z = Transpose (x)"))
    types = {op.loc.node: op.result.type for op in result.inferred.entries[0].body.ops[:-1]}
    assert (str(types["fine"]), types["after_tanh"], result.tensor) == ("f32[3, 2]", POISON, None)


def cured(model, error, **options):
    chosen = Options(**{name: [value] for name, value in error.options})
    return errors(model, **{**options, "shape": chosen.input_shapes, "dim": chosen.dim_sizes})


def test_a_size_is_traced_to_its_source():
    nodes = """
        [down] d = MaxPool <kernel_shape = [2,2], strides = [2,2], ceil_mode = 1> (image)
        [up] u = Resize (d, "", scales)
        [turn] r = Transpose <perm = [0,1,3,2]> (u)
        [flip] f = Transpose <perm = [0,1,3,2]> (image)
        [join] bad = Concat <axis = 1> (r, f)"""
    model = faulty("float[N,2,4,13] image", nodes, "float[4] scales = {1,1,2,2}")
    error = only_error(model)
    grown, kept = (note for note in error.notes if note.trail)
    assert grown.message == "14 comes from Resize 'up', from dimension 3 of input 'image' (13)"
    assert [loc.node for loc in grown.trail] == ["turn", "up", "down", "image"]
    assert kept.message == "13 is dimension 3 of input 'image'"
    assert error.options == (("shape", "image:N,2,4,12"),)
    assert not cured(model, error)


def test_a_size_is_traced_to_a_weight_and_no_option_is_offered_for_it():
    weights = "float[3,2] v = {1,2,3,4,5,6}, float[3,1] w = {1,2,3}"
    error = only_error(faulty(X, "h = MatMul (x, v)\nbad = MatMul (h, w)", weights))
    assert "2 is dimension 1 of weight 'v'" in wording(error)
    assert "3 is dimension 0 of weight 'w'" in wording(error)
    assert (error.options, error.help) == ((), None)


def test_a_wrong_dim_is_cured_by_the_right_one():
    model = faulty("float[N,K] x, float[7,2] w", "bad = MatMul (x, w)")
    error = only_error(model, dim={"K": 5})
    assert error.options == (("dim", "K=7"),)
    assert not cured(model, error)


def test_a_wrong_image_size_is_cured_on_both_axes():
    model = Path(onnx.__file__).parent / "backend/test/data/light/light_bvlc_alexnet.onnx"
    error = only_error(model, shape={"data_0": [1, 3, 180, 180]})
    assert "of input 'data_0' (180)" in wording(error)
    _, _, height, width = error.options[0][1].split(",")
    assert height == width
    assert not cured(model, error)


def test_an_unknown_rank_says_which_shape_to_give():
    model = faulty("float[] x", "bad = Abs (x)")
    error = only_error(model)
    assert (error.code, error.location.node) == ("unknown-rank", "x")
    assert "shape=x:" in error.help
    assert not errors(model, shape={"x": ["n", 3]})

    error = only_error(faulty("float[] x", "bad = Transpose <perm = [2, 0, 1]> (x)"))
    assert error.options == (("shape", "x:?,?,?"),)

    model = faulty("float[N] x, int64[R] to", "[fault] bad = Reshape (x, to)")
    error = only_error(model)
    assert (error.code, error.location.node) == ("unknown-rank", "fault")
    assert error.help.endswith("in `shape=to:SIZE`")
    assert not errors(model, shape={"to": [2]})


@pytest.mark.parametrize(
    ("options", "mention"),
    [
        ({"shape": {"imag": [1, 2]}}, "did you mean 'image'?"),
        ({"shape": {"image": [1]}}, "gives 1 sizes"),
        ({"dim": {"n": 1}}, "are: batch"),
    ],
)
def test_an_option_that_does_not_fit_the_model(options, mention):
    error = only_error(faulty("float[batch,3] image", "bad = Abs (image)"), **options)
    assert error.code == "invalid-option"
    assert mention in wording(error)


def test_an_opset_from_the_future_is_one_error():
    assert only_error(faulty(X, "bad = Abs (x)", opset=99)).code == "invalid-opset"
