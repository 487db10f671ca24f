"""Diagnostics find the cause through subgraphs, functions, reshapes and damaged files."""

import numpy as np
import onnx
import pytest
from google.protobuf import json_format

from onnxkiln import Options
from onnxkiln.driver.opt import Opt
from onnxkiln.ir import stream_module
from support.elaboration import elaborate, errors, only_error, run, text_model, wording

HEADER = '<domain: "com.example", opset_import: ["" : 21]>\n'
TWICE = HEADER + "Twice (a) => (b) { b = Add (a, a) }"
LOOP = """g (float[2,3] x, float[4] z, int64 n) => (float[] y) {
    [outside] u = %s (x, z)
    y = Loop (n, "", x, u) <body = b (i, c, v, w) => (c, o, w) { [inside] o = Mul (v, z) }>
}"""


def calling(name):
    return text_model(f"g (float[N,3] x) => (float[] y) {{ y = {name} (x) }}")


def test_a_fault_before_a_loop_does_not_hide_one_in_its_body():
    outside, inside = errors(text_model(LOOP % "Add"))
    assert (outside.location.node, inside.location.node) == ("outside", "inside")
    assert "3 is dimension 1 of input 'x'" in wording(inside)


def test_a_size_is_traced_out_of_a_subgraph():
    graph = """g (float[3] s, float[5,4] xs) => (float[] y) {
        y = Scan <num_scan_inputs = 1, body = b (a, e) => (o) { o = Add (a, e) }> (s, xs) }"""
    text = wording(only_error(text_model(graph)))
    assert "3 is dimension 0 of input 's'" in text
    assert "4 is dimension 1 of input 'xs'" in text


def test_a_size_is_traced_through_a_reshape_and_back():
    graph = """g (float[1,4,6,6] x, float[5] z) => (float[] y) <int64[3] groups = {1,2,-1}> {
        shape = Shape (x)  merged = Reshape (x, groups)  same = Relu (merged)
        back = Reshape (same, shape)  y = Add (back, z) }"""
    assert "6 is dimension 3 of input 'x'\n" in wording(only_error(text_model(graph)))


def test_a_wrong_shape_says_where_it_was_made_and_help_prefers_the_declared_size():
    graph = """g (float[1,9] x) => (float[] y) <int64[1] two = {2}, int64[2] flat = {1,5}> {
        zero = Constant <value_ints = [0]> ()  end = Constant <value_ints = [99]> ()
        one = Constant <value_ints = [1]> ()
        half = Slice (x, zero, end, one, two)  y = Reshape (half, flat) }"""
    error = only_error(text_model(graph), shape={"x": [1, 20]})
    assert "[1, 5] comes from Constant 'flat'" in wording(error)
    assert error.options == (("shape", "x:1,9"),)


@pytest.mark.parametrize(
    ("node", "mention"),
    [
        ("Conv (x, w, b)", "8 is dimension 0 of input 'w'"),
        ("BatchNormalization (x, b, b, b, b)", "3 is dimension 1 of input 'x'"),
        ("Conv (x, b)", "differ in rank"),
        ("MaxPool <kernel_shape = [7, 7]> (x)", "the window spans 7"),
    ],
)
def test_both_sides_of_a_conflict_are_named(node, mention):
    graph = f"g (float[1,3,4,4] x, float[8,3,1,1] w, float[5] b) => (float[] y) {{ y = {node} }}"
    assert mention in wording(only_error(text_model(graph)))


@pytest.mark.parametrize("fill", [np.zeros, np.arange])
def test_sizes_are_traced_to_the_weights_of_a_linear_layer(fill):
    def notes(rows, columns, biases):
        graph = "g (float[N,4] x) => (float[] y) { y = Gemm <transB = 1> (x, w, b) }"
        model = onnx.parser.parse_model(text_model(graph))
        for name, shape in ("w", (rows, columns)), ("b", (biases,)):
            array = fill(np.prod(shape)).reshape(shape).astype(np.float32)
            model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
        return wording(only_error(model))

    assert "5 is dimension 1 of weight 'w'" in notes(3, 5, 3)
    assert "4 is dimension 0 of weight 'b'\n3 is dimension 0 of weight 'w'" in notes(3, 4, 4)


def test_help_changes_equal_sizes_together_before_it_offers_a_size_of_1():
    graph = """g (float[N] ids, float[M] mask) => (float[] y) <float[2] table = {1,2}> {
        placed = Add (ids, table)  y = Mul (placed, mask) }"""
    error = only_error(text_model(graph), shape={"ids": [5], "mask": [5]})
    assert error.options == (("shape", "ids:2"), ("shape", "mask:2"))


@pytest.mark.parametrize(
    ("name", "meant"), [("com.example.Twise", "Twice?"), ("Twice", "of the domain com.example")]
)
def test_an_unknown_operator_is_compared_with_the_library(name, meant):
    assert meant in only_error(calling(name), functions=[TWICE]).help


def test_a_misspelt_attribute_reference_is_not_taken_as_omitted():
    library = HEADER + "F <slope> (a) => (b) {\nb = LeakyRelu <alpha: float = @slop> (a) }"
    error = only_error(calling("com.example.F"), functions=[library])
    assert (error.code, error.location.line) == ("invalid-attribute", 3)
    assert "@slop " in error.message


def test_the_inferred_dump_types_a_function_as_far_as_its_calls_agree():
    graph = """g (float[2,3] x, float[4,3] z) => (float[] a, float[] b) {
        a = com.example.Twice (x)  b = com.example.Twice (z) }"""
    dump = "".join(stream_module(elaborate(text_model(graph), functions=[TWICE]).inferred))
    (add,) = (line for line in dump.splitlines() if "onnx.Add" in line)
    assert "-> tensor<?x3xf32>" in add
    a, b = run(dump, np.ones((2, 3)), np.ones((4, 3)))
    assert (a.sum(), b.sum()) == (12, 24)


def test_opt_takes_a_library(tmp_path):
    (library := tmp_path / "ops.onnxtxt").write_text(TWICE)
    printed = []
    opt = Opt(["tensor"], Options(), functions=[library])
    report = opt.run(calling("com.example.Twice").encode(), "model", printed.append)
    assert not report.diagnostics
    assert 'fn = "add"' in "".join(printed)


@pytest.mark.parametrize(
    ("old", "new"), [('"opType"', '"opTyp"'), ('"dimValue": "3"', '"dimValue": "three"')]
)
def test_a_wrong_field_in_json_has_its_line(old, new):
    text = json_format.MessageToJson(onnx.parser.parse_model(calling("Abs"))).replace(old, new)
    place = only_error(text).location
    assert text.splitlines()[place.line - 1][place.column - 1 :].startswith(new)


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda content: content.replace(b"\n", b"\r\n"), "converted line ends"),
        (lambda content: content.decode(errors="replace").encode(), "saved as text"),
        (lambda content: bytes(len(content)), "zeros"),
        (lambda content: TWICE, "a library of functions"),
    ],
)
def test_a_damaged_or_mistaken_file_is_named(damage, cause):
    model = onnx.parser.parse_model(calling("Abs"))
    model.graph.doc_string = "long enough for a length of two bytes " * 5
    assert cause in only_error(damage(model.SerializeToString())).message


def test_an_error_at_a_fused_op_has_its_line():
    text = """func.func @main_graph(%x: tensor<2xf32>) -> tensor<2xf32> {
      %0 = "kiln.map"(%x) {fn = "no"} : (tensor<2xf32>) -> tensor<2xf32> loc(fused["a", "b"])
      return %0 : tensor<2xf32>
    }"""
    place = only_error(text).location
    assert (place.node, place.line) == ("a", 2)


def test_operands_that_2020_text_holds_as_attributes():
    text = """func @main_graph(%x: tensor<2xf32>) -> tensor<*xf32> {
      %n = constant unit
      %0 = "onnx.Pad"(%x, %n, %n) {constant_value = dense<7.0> : tensor<1xf32>,
        pads = dense<[1, 1]> : tensor<2xi32>} : (tensor<2xf32>, none, none) -> tensor<*xf32>
      %1 = "onnx.Reshape"(%0, %n) {shape = dense<[2, 2]> : tensor<2xi64>}
        : (tensor<*xf32>, none) -> tensor<*xf32>
      return %1 : tensor<*xf32>
    }"""
    assert run(text, [1, 2])[0].tolist() == [[7, 1], [2, 7]]


def test_a_constant_without_a_value_in_2020_text_is_elided():
    text = """func @main_graph() -> tensor<*xf32> {
      %0 = "onnx.Constant"() : () -> tensor<3x4xf32>
      %1 = "onnx.Transpose"(%0) : (tensor<3x4xf32>) -> tensor<*xf32>
      return %1 : tensor<*xf32>
    }"""
    assert elaborate(text, decompose=False).inferred.entries[0].body.yielded[0].type.shape == (4, 3)
    assert only_error(text).code == "elided-constant"
