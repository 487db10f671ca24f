"""onnx-mlir's text, in its three generations, computes what NumPy does."""

from pathlib import Path

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from support.elaboration import assert_same, elaborate, errors, run

SAMPLES = Path(__file__).with_name("onnx_mlir")


def floats(*shape):
    return np.random.default_rng(shape).uniform(-2, 2, shape).astype(np.float32)


X = floats(2, 3, 4)


def features(image):
    windows = sliding_window_view(image, (3, 3), (2, 3))
    maps = np.repeat(0.25 * windows.sum((1, 4, 5))[:, None], 6, 1)
    squares = sliding_window_view(np.pad(maps**2, [(0, 0), (1, 1), (0, 0), (0, 0)]), 3, 1).sum(-1)
    normal = maps / (1 + 2e-4 / 3 * squares) ** 0.75
    return sliding_window_view(normal, (3, 3), (2, 3))[:, :, ::2, ::2].max((4, 5))


@pytest.mark.parametrize(
    ("name", "x", "expected", "ports"),
    [
        ("sum_2020", floats(4, 5), lambda x: x + x, ("input_0", "output_0")),
        ("features_2020", floats(1, 3, 9, 9), features, ("image", "features")),
        ("rows_0_5", floats(5, 2, 3), lambda x: x.mean((1, 2))[:, None], ("x", "y")),
        ("linear_2026", floats(3, 2), lambda x: x @ np.float32([[1, 3], [2, 4]]), ("x", "y")),
    ],
)
def test_a_sample_of_each_generation(name, x, expected, ports):
    path = SAMPLES / f"{name}.mlir"
    assert_same(run(path, x), [expected(x)], atol=1e-5)
    signature = elaborate(path).tensor.entries[0].signature
    assert (signature.inputs[0].name, signature.outputs[0].name) == ports


def test_dim_params_name_sizes():
    signature = elaborate(SAMPLES / "rows_0_5.mlir").tensor.entries[0].signature
    assert signature.outputs[0].dims == ("batch", 1)


def function(body, keyword="func.func"):
    """`body` takes %x and gives %y. $T stands for an unranked tensor of floats."""
    text = f"{keyword} @main_graph(%x: tensor<2x3x4xf32>) -> $Y {{\n{body}\nreturn %y : $Y\n}}"
    result = body.rpartition("->")[2].strip() if "%y = " in body.split("\n")[-1] else "$T"
    return text.replace("$Y", result).replace("$T", "tensor<*xf32>")


def softmax(x, axes):
    return np.exp(x) / np.exp(x).sum(axes, keepdims=True)


def rms(x):
    return np.sqrt((x * x).mean((1, 2), keepdims=True) + np.float32(0.5))


RMS = """%s = onnx.Constant dense<2.0> : tensor<3x4xf32>
    %{}, %{} = "onnx.RMSLayerNormalization"(%x, %s, %s) {{axis = 1 : si64, epsilon = 0.5 : f32}}
        : ($T, $T, $T) -> ($T, $T)"""


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ('%y = "onnx.Softmax"(%x) {axis = 1 : i64} : ($T) -> $T', softmax(X, (1, 2))),
        ('%y = "onnx.Softmax"(%x) {axis = 1, onnx_opset = 13} : ($T) -> $T', softmax(X, 1)),
        ('%y = "onnx.Cast"(%x) {to = 6 : i64} : ($T) -> tensor<*xi32>', X.astype(np.int32)),
        ('%y = "onnx.ReduceSum"(%x) {axes = [0], keepdims = 0} : ($T) -> $T', X.sum(0)),
        # Opset 11 has neither these attributes nor this operator.
        ('%y = "onnx.Clip"(%x) {min = 0.0 : f32, max = 1} : ($T) -> $T', X.clip(0, 1)),
        ('%y = "onnx.Slice"(%x) {starts = [1], ends = [2]} : ($T) -> $T', X[1:2]),
        ('%y = "onnx.GreaterOrEqual"(%x, %x) : ($T, $T) -> tensor<*xi1>', X >= X),
        (
            """%i = "onnx.Cast"(%x) {to = 6} : ($T) -> tensor<*xi32>
            %y = "onnx.Max"(%i, %i) : (tensor<*xi32>, tensor<*xi32>) -> tensor<*xi32>""",
            X.astype(np.int32),
        ),
        (
            """%c = "onnx.Constant"() {value = dense<4.0> : tensor<3xf32>} : () -> tensor<3xf32>
            %y = "onnx.BatchNormalizationTestMode"(%x, %c, %c, %c, %c) {epsilon = 0.0 : f32}
                : ($T, $T, $T, $T, $T) -> $T""",
            (X - 4) * 2 + 4,
        ),
        (
            """%w = "onnx.Constant"() {value = dense<1.0> : tensor<1x3x1xf32>} : () -> $T
            %y = "onnx.ConvNoBias"(%x, %w) : ($T, $T) -> $T""",
            X.sum(1, keepdims=True),
        ),
    ],
    ids=range(10),
)
def test_2020(body, expected):
    assert_same(run(function(body, "func"), X), [expected], atol=1e-6)


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ('%y = "onnx.Softmax"(%x) {axis = 1 : si64} : ($T) -> $T', softmax(X, 1)),
        ('// func @old\n%y = "onnx.Softmax"(%x) {axis = 1 : si64} : ($T) -> $T', softmax(X, 1)),
        ('%y = "onnx.SoftmaxV11"(%x) <{axis = 1 : si64}> : ($T) -> $T', softmax(X, (1, 2))),
        ('%y = "onnx.UnsqueezeV11"(%x) {axes = [0]} : ($T) -> $T', X[None]),
        ('%y = "onnx.ClipV6"(%x) {min = 0.0 : f32} : ($T) -> $T', X.clip(0)),
        (
            '%y = "onnx.Cast"(%x) {saturate = 1 : si64, to = f64} : ($T) -> tensor<*xf64>',
            X.astype(float),
        ),
        ('%y = "onnx.Dim"(%x) {axis = -1 : si64} : ($T) -> tensor<1xi64>', np.array([4])),
        (
            '%y = "onnx.Scaler"(%x) {offset = [1.0 : f32], scale = [2.0 : f32]} : ($T) -> $T',
            (X - 1) * 2,
        ),
        (
            '%y = "onnx.Custom"(%x) {function_name = "QuickGelu", domain_name = "com.microsoft", '
            'alpha = 1.0 : f32, shape_infer_pattern = "SameAs"} : ($T) -> $T',
            X / (1 + np.exp(-X)),
        ),
        (RMS.format("y", "z") + "\n", X / rms(X) * 2 + 2),
        (RMS.format("z", "y") + "\n", 1 / rms(X)),
        (
            """%s = onnx.Constant {value_ints = [1, 2]} : tensor<2xi64>
            %y = onnx.ConstantOfShape(%s) {value = dense<0x7F800000> : tensor<1xf32>}
                : (tensor<2xi64>) -> $T""",
            np.full((1, 2), np.inf, np.float32),
        ),
        (
            """%s = onnx.Constant {sparse_value = sparse<[[1]], [5.0]> : tensor<4xf32>} : $T
            %y = "onnx.Mul"(%x, %s) : ($T, $T) -> $T""",
            X * np.float32([0, 5, 0, 0]),
        ),
        (
            """%none = "onnx.NoValue"() : () -> none
            %p:2 = "onnx.Split"(%x, %none) {axis = 2 : si64} : ($T, none) -> ($T, $T)
            %y = "onnx.Sub"(%p#1, %p#0) : ($T, $T) -> $T""",
            X[..., 2:] - X[..., :2],
        ),
        (
            """%n = onnx.Constant dense<3> : tensor<i64>
            %none = "onnx.NoValue"() {value} : () -> none
            %y = "onnx.Loop"(%n, %none, %x) ({
            ^bb0(%i: tensor<i64>, %go: tensor<i1>, %v: $T):
              %w = "onnx.Add"(%v, %x) : ($T, $T) -> $T
              onnx.Yield %go, %w : tensor<i1>, $T
            }) {input_names = ["i", "go", "v"]} : (tensor<i64>, none, $T) -> $T
            """,
            X * 4,
        ),
        (
            """%s = "onnx.SequenceConstruct"(%x, %x) : ($T, $T) -> !onnx.Seq<$T>
            %y = "onnx.ConcatFromSequence"(%s) {axis = 0 : si64} : (!onnx.Seq<$T>) -> $T""",
            np.concatenate([X, X]),
        ),
    ],
    ids=range(16),
)
def test_later_generations(body, expected):
    assert_same(run(function(body), X), [expected], atol=1e-6)


def test_the_entry_point_chooses_the_function():
    first, second = (function(f'%y = "onnx.{op}"(%x) : ($T) -> $T') for op in ("Abs", "Neg"))
    entry = '"onnx.EntryPoint"() {func = @other} : () -> ()'
    assert_same(run(f"{first}\n{second.replace('main_graph', 'other')}\n{entry}", X), [-X])


@pytest.mark.parametrize("elided", ["dense<__elided__>", "dense_resource<__elided__>"])
def test_elided_constants_infer_but_give_no_code(elided):
    text = function(
        f"""%w = onnx.Constant {elided} : tensor<4x500xf32>
        %y = "onnx.MatMul"(%x, %w) : ($T, $T) -> $T"""
    )
    inferred = elaborate(text, decompose=False)
    assert not inferred.diagnostics
    assert inferred.inferred.entries[0].body.yielded[0].type.shape == (2, 3, 500)
    assert [(error.code, error.location.line) for error in errors(text)] == [("elided-constant", 2)]


@pytest.mark.parametrize(
    ("attribute", "location", "node"),
    [
        ('onnx_node_name = "named"', 'loc("other")', "named"),
        ("", 'loc("named")', "named"),
        ("", 'loc(fused["named", "other"])', "named"),
        ("", 'loc("named"("f.mlir":3:10))', "named"),
        ("", "loc(#late)", "named"),
        ("", 'loc("f.mlir":3:10)', "Transpose#0"),
        ("", "loc(unknown)", "Transpose#0"),
    ],
)
def test_an_error_names_its_node_and_line(attribute, location, node):
    op = f'  %y = "onnx.Transpose"(%x) <{{perm = [0, 0, 1]}}> {{{attribute}}} : ($T) -> $T'
    op += f" {location}"
    (error,) = errors(function(op + "\n") + '\n#late = loc("named")')
    assert (error.location.node, error.location.line, error.location.column) == (node, 2, 3)


@pytest.mark.parametrize("keyword", ["func", "func.func"])
@pytest.mark.parametrize(
    ("operands", "types"),
    [
        ("%x", ""),
        ("%x, %no, %no", ", none, none"),
        ("%x, %no, %trains", ", none, tensor<i1>"),
        ("%x, %zero, %trains", ", tensor<f32>, tensor<i1>"),
    ],
)
def test_dropout_with_its_ratio_as_an_attribute(keyword, operands, types):
    ratio = 0.0 if "%no, %trains" in operands else 0.9
    body = f"""%no = "onnx.NoValue"() {{value}} : () -> none
        %zero = onnx.Constant dense<0.0> : tensor<f32>
        %trains = onnx.Constant dense<true> : tensor<i1>
        %d, %mask = "onnx.Dropout"({operands}) {{ratio = {ratio} : f32}}
            : (tensor<2x3x4xf32>{types}) -> ($T, tensor<*xi1>)
        %y = "onnx.Identity"(%d) : ($T) -> $T"""
    assert_same(run(function(body, keyword), X), [X])


def test_a_string_attribute_may_have_a_type():
    body = """%ids = onnx.Constant dense<[2, 7]> : tensor<2xi64>
        %y = "onnx.CategoryMapper"(%ids) {cats_int64s = [1, 2],
            cats_strings = ["cat", "dog" : !onnx.String], default_string = "?" : !onnx.String}
            : (tensor<2xi64>) -> tensor<*x!onnx.String>"""
    text = function(body).replace("tensor<*xf32>", "tensor<*x!onnx.String>")
    assert run(text, X)[0].tolist() == ["dog", "?"]
