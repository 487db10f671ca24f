"""Options, declared types, unranked values, function bodies of schemas, and large graphs."""

import numpy as np
import onnx
import pytest
from onnx import helper

from onnxkiln import frontend, ir
from onnxkiln.frontend.schemas import definitions
from onnxkiln.ops import all_operators
from onnxkiln.prims.evaluate import CheckFailed
from support.elaboration import assert_same, elaborate, errors, only_error, prepare, run, text_model

X = np.arange(-3, 3, dtype=np.float32).reshape(2, 3)


def output_types(result):
    return [str(value.type) for value in result.inferred.entries[0].body.yielded]


JOIN = text_model("g (float[N,3] a, float[M,?] b) => (float[] y) { y = Concat <axis = 0> (a, b) }")


@pytest.mark.parametrize(
    ("options", "inputs", "output"),
    [
        ({}, [("N", 3), ("M", "?0")], ("M + N", 3)),
        ({"dim": {"N": 2}}, [(2, 3), ("M", "?0")], ("M + 2", 3)),
        ({"shape": {"b": ["N", 3]}}, [("N", 3), ("N", 3)], ("2*N", 3)),
        ({"shape": {"0": [-1, 3], "b": ["k", 3]}, "dim": {"k": 1}}, [("?0", 3), (1, 3)], None),
    ],
)
def test_options_shape_the_signature(options, inputs, output):
    signature = elaborate(JOIN, **options).tensor.entries[0].signature
    assert [port.dims for port in signature.inputs] == inputs
    dims = signature.outputs[0].dims
    assert dims == output if output else dims[0].startswith("?")


def test_elaborating_leaves_its_argument_alone():
    module = frontend.read_model(JOIN.encode())
    before = ir.print_module(module)
    frontend.elaborate(module, dim={"N": 1})
    assert ir.print_module(module) == before


def test_unsorted_nodes_and_weights_listed_as_inputs():
    graph = """g (float[2,3] x, float[1] w) => (float[2,3] y) <float[1] w = {2}> {
        y = Add (t, w)
        t = Neg (x)
    }"""
    assert_same(run(text_model(graph), X), [2 - X])


def test_weights_need_no_opset_of_the_default_domain():
    text = """<ir_version: 10, opset_import: ["ai.onnx.ml" : 1]>
    g () => (float[2] y) <float[2] w = {-1, 2}> { y = ai.onnx.ml.Binarizer (w) }"""
    assert_same(run(text), [np.float32([0, 1])])


def test_stale_types_give_one_warning_and_inference_wins():
    graph = """g (float[2,3] x) => (float[9] y) <int64[2,3] t> {
        [first] t = Neg (x)
        y = Abs (t)
    }"""
    result = elaborate(text_model(graph))
    (warning,) = result.diagnostics
    assert (warning.severity, warning.code, warning.location.node) == (
        "warning",
        "stale-type",
        "first",
    )
    assert output_types(result) == ["f32[2, 3]"]


def test_a_declared_rank_fills_in_where_none_can_be_inferred():
    graph = "g (float[2,3] x, int64[R] to) => (float[?,?] y) { y = Reshape (x, to) }"
    model = prepare(text_model(graph))
    assert_same(model([X, [3, -1]]), [X.reshape(3, 2)])
    with pytest.raises(CheckFailed, match="declared rank"):
        model([X, [6]])


def test_unranked_values_pass_through_inference():
    graph = """g (float[] x) => (float[] a, int64[] b, bool[] c, int64[] d) {
        a = Relu (x)
        b = Cast <to = 7> (a)
        c = Less (a, x)
        d = Size (b)
    }"""
    result = elaborate(text_model(graph), decompose=False)
    assert (result.diagnostics, result.tensor) == ([], None)
    assert output_types(result) == ["f32[*]", "i64[*]", "bool[*]", "i64[]"]


def claiming(result, returned=None):
    return f"""
    func.func @main_graph(%x: tensor<?x3xf32>) -> {returned or result} {{
      %0 = "onnx.Relu"(%x) : (tensor<?x3xf32>) -> {result}
      return %0 : {result}
    }}"""


@pytest.mark.parametrize(
    ("claim", "code"),
    [
        ("tensor<?x4xf32>", "shape-mismatch"),
        ("tensor<3xf32>", "shape-mismatch"),
        ("tensor<*xi32>", "type-mismatch"),
    ],
)
def test_a_false_claim_is_an_error_at_its_line(claim, code):
    error = only_error(claiming(claim))
    assert (error.code, error.location.line) == (code, 3)


@pytest.mark.parametrize(
    "text", [claiming("tensor<2x3xf32>"), claiming("tensor<*xf32>", "tensor<2x?xf32>")]
)
def test_a_compatible_claim_refines_under_a_check(text):
    assert elaborate(text).tensor.entries[0].signature.outputs[0].dims == (2, 3)
    assert_same(run(text, X), [np.maximum(X, 0)])
    with pytest.raises(CheckFailed, match="declared as 2, but is 1"):
        run(text, X[:1])


def test_an_inferred_dump_is_a_fixed_point_and_takes_options():
    graph = """g (float[N,?] x, int64 n) => (float[] y, int64[] z) {
        z = NonZero (x)
        y = Loop (n, "", x) <body = b (i, c, v) => (again, w) {
            again = Identity (c)
            w = Concat <axis = 0> (v, x)
        }>
    }"""
    dump = ir.print_module(elaborate(text_model(graph)).inferred)
    assert ir.print_module(elaborate(dump).inferred) == dump
    assert_same(run(dump, X, 2, dim={"N": 2}), [np.tile(X, (3, 1)), np.array(X.nonzero())])


def test_elided_constants_serve_inference_but_not_code_generation():
    model = onnx.parser.parse_model(
        text_model("g (float[N,3] x) => (float[] y) { y = MatMul (x, w) }")
    )
    model.graph.initializer.append(
        onnx.numpy_helper.from_array(np.random.rand(3, 999).astype("f"), "w")
    )
    dump = ir.print_module(frontend.read_model(model), elide=True)
    assert output_types(elaborate(dump, decompose=False)) == ["f32[N, 999]"]
    assert only_error(dump).code == "elided-constant"


def test_an_elided_attribute_leaves_the_result_unranked():
    keys = onnx.numpy_helper.from_array(np.arange(5000))
    node = helper.make_node(
        "LabelEncoder", ["x"], ["y"], domain="ai.onnx.ml", keys_tensor=keys, values_tensor=keys
    )
    ports = [[helper.make_tensor_value_info(name, 7, [2])] for name in "xy"]
    opsets = [helper.make_opsetid("ai.onnx.ml", 4)]
    model = helper.make_model(helper.make_graph([node], "g", *ports), opset_imports=opsets)
    dump = ir.print_module(frontend.read_model(model), elide=True)
    assert not errors(dump, decompose=False)
    assert only_error(dump).code == "elided-constant"


@pytest.mark.parametrize("node", ["Elu <alpha = 0.5> (x)", "Elu (x)", "Softmax <axis = 0> (x)"])
def test_an_operator_without_a_definition_expands_from_its_schema(node, monkeypatch):
    model = text_model(f"g (float[N,3] x) => (float[] y) {{ [n] y = {node} }}")
    expected = run(model, X)
    monkeypatch.setattr(
        definitions,
        "find_operator",
        lambda domain, name, opset: (
            None
            if node.startswith(name)
            else next(o for o in all_operators()[domain, name] if o.since <= opset)
        ),
    )
    definitions.find_definition.cache_clear()
    try:
        assert_same(run(model, X), expected)
        assert {op.loc.node for op in elaborate(model).tensor.entries[0].body.ops[:-1]} == {"n"}
    finally:
        definitions.find_definition.cache_clear()


def test_a_deep_reversed_chain_needs_no_recursion():
    depth = 1500
    nodes = [helper.make_node("Neg", [f"v{i}"], [f"v{i + 1}"]) for i in reversed(range(depth))]
    nodes.append(helper.make_node("MatMul", [f"v{depth}"] * 2, ["y"], "fault"))
    ports = [[helper.make_tensor_value_info(name, 1, [2, 3])] for name in ("v0", "y")]
    (error,) = errors(helper.make_model(helper.make_graph(nodes, "g", *ports)))
    assert len(error.notes[1].trail) == depth + 1


TWO_BATCHES = text_model("g (float[batch, 64] x, float[batch] w) => (float[] y) { y = Neg(x) }")


@pytest.mark.parametrize(
    ("shape", "dim", "words"),
    [
        ({"x": [4, 64]}, {"batch": 2}, "makes it 4 in dimension 0 of 'x'"),
        ({"x": ["n", 64]}, {"batch": 2, "n": 3}, "makes it 3"),
        ({"x": [-1, 64], "w": [-1]}, {"batch": 2}, "makes it open"),
        ({"x": [4, 64], "0": [2, 64]}, {}, "by name and by position"),
    ],
)
def test_options_that_contradict_each_other_are_refused(shape, dim, words):
    error = only_error(TWO_BATCHES, shape=shape, dim=dim)
    assert error.code == "invalid-option" and words in error.message


@pytest.mark.parametrize("size", [2, "batch", "other"])
def test_shape_may_repeat_dim_or_free_an_input_of_its_name(size):
    result = elaborate(TWO_BATCHES, shape={"x": [size, 64]}, dim={"batch": 2})
    x, w = result.tensor.entries[0].signature.inputs
    assert (x.dims[0], w.dims) == ("other" if size == "other" else 2, (2,))
