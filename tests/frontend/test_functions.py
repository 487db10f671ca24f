"""Custom operators: function libraries, the example library, and faults inside functions."""

from pathlib import Path

import numpy as np
import onnx
import pytest

from onnxkiln import frontend, ir
from support.elaboration import assert_same, elaborate, errors, only_error, run, text_model, wording

EXAMPLES = Path(__file__).parents[2] / "examples" / "custom_operators.onnxtxt"
HEADER = '<domain: "com.example", opset_import: ["" : 21, "com.example" : 1]>\n'
X = np.array([[4.0, -1.0, 0.25]], np.float32)


def calling(call):
    return text_model(f"g (float[N,3] x) => (float[] y) {{\n[call] y = com.example.{call}\n}}")


def primitives(call):
    module = elaborate(calling(call), functions=[EXAMPLES]).tensor
    return [op.name for op in module.entries[0].body.walk() if op.name != "kiln.constant"]


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        ("PassThrough (x)", X),
        ("Rsqrt (x)", np.array([[0.5, np.nan, 2]], np.float32)),
        ("Leaky (x)", np.maximum(X, X * 0.1)),
        ("Leaky <slope = 0.5> (x)", np.maximum(X, X * 0.5)),
        ("Convert <to = 6> (x)", X.astype(np.int32)),
        ("Convert <to: type_proto = double> (x)", X.astype(np.float64)),
        ("Stack (x)", X[None]),
        ("Stack <axis = -1> (x, x, x)", np.stack([X] * 3, -1)),
        ("AddN (x)", X),
        ("AddN (x, x, x, x)", X * 4),
        ("InverseNorm (x, x)", 1 / np.sqrt(2 * X * X)),
    ],
)
def test_example_library(call, expected):
    assert_same(run(calling(call), X, functions=[EXAMPLES]), [expected])


def test_an_identity_vanishes_and_a_loop_over_the_inputs_unrolls():
    assert primitives("PassThrough (x)") == ["func.return"]
    assert primitives("AddN (x, x, x)") == ["kiln.map", "kiln.map", "func.return"]


def test_summed_inputs_may_differ_in_rank():
    graph = (
        "g (float a, float[3] b, float[2,1] c) => (float[] y) { y = com.example.AddN (a, b, c) }"
    )
    inputs = np.float32(1), X[0], np.float32([[1], [2]])
    assert_same(run(text_model(graph), *inputs, functions=[EXAMPLES]), [sum(inputs)])


DOUBLE = HEADER + "Double (x) => (y) { y = Add (x, x) }"


def test_libraries_come_in_every_form():
    function = onnx.parser.parse_function(DOUBLE)
    model = onnx.ModelProto(ir_version=10, functions=[function])
    as_json = onnx.serialization.registry.get("json").serialize_proto(model)
    as_model = text_model("g () => () {}") + DOUBLE
    for library in (
        function,
        function.SerializeToString(),
        model.SerializeToString(),
        as_json,
        as_model,
    ):
        assert_same(run(calling("Double (x)"), X, functions=[library]), [X * 2])


def test_the_models_own_definition_wins():
    library = HEADER + "Double (x) => (y) { y = Neg (x) }"
    assert_same(run(calling("Double (x)") + DOUBLE, X, functions=[library]), [X * 2])


def test_a_dump_keeps_its_functions():
    module = frontend.read_model(calling("AddN (x, x)").encode(), functions=[EXAMPLES])
    for stage in (module, frontend.elaborate(module).inferred):
        assert_same(run(ir.print_module(stage), X), [X * 2])


def test_omitted_inputs_and_attributes_reach_the_body_as_omitted():
    library = (
        HEADER
        + """F <axis> (x, low) => (y) {
        clipped = Clip (x, low)
        y = Softmax <axis: int = @axis> (clipped)
    }"""
    )
    assert_same(run(calling("F (x)"), X, functions=[library]), [np.exp(X) / np.exp(X).sum()])


def test_an_error_inside_points_at_the_definition_and_the_call():
    library = HEADER + "Square (x) => (y) {\n  [product] y = MatMul (x, x)\n}"
    error = only_error(
        calling("Square (x)"), functions=[("ops.txt", library.encode())], dim={"N": 2}
    )
    place = error.location
    assert (place.node, place.path) == ("product", ("call", "Square"))
    assert (place.file, place.line, place.column) == ("ops.txt", 3, 3)
    (call,) = (note.location for note in error.notes if "called by" in note.message)
    assert (call.node, call.file, call.line) == ("call", "model", 3)


def test_recursion_is_refused():
    library = f"{HEADER}A (x) => (y) {{ y = com.example.B (x) }}\n"
    library += f"{HEADER}B (x) => (y) {{ y = com.example.A (x) }}"
    error = only_error(calling("A (x)"), functions=[library])
    assert error.code == "recursive-function"
    assert "A -> B -> A" in error.message


@pytest.mark.parametrize(
    ("call", "code", "mention"),
    [
        ("Rsqrt (x, x)", "invalid-operands", "as a sequence"),
        ("Leaky <slop = 0.5> (x)", "invalid-attribute", "slope"),
        ("Convert (x)", "invalid-attribute", "needs the attribute 'to'"),
    ],
)
def test_a_call_that_does_not_fit(call, code, mention):
    error = only_error(calling(call), functions=[EXAMPLES])
    assert error.code == code
    assert mention in wording(error)


def test_the_skeleton_of_an_unknown_operator_is_a_working_library():
    model = calling('Fancy <eps = 0.1, mode = "a"> (x, x)')
    help = only_error(model).help
    assert not errors(model, functions=[help[help.index("\n<") :]])


def test_inlining_that_would_explode_is_refused_before_it_starts():
    library = HEADER + "F0 (x) => (y) { y = Neg (x) }\n"
    for n in range(1, 26):
        body = f"t = com.example.F{n - 1} (x)\ny = com.example.F{n - 1} (t)"
        library += f"{HEADER}F{n} (x) => (y) {{ {body} }}\n"
    error = only_error(calling("F25 (x)"), functions=[library])
    assert error.code == "limit-exceeded"
    assert "max_inlined_nodes" in error.help


def test_a_function_that_is_defined_twice_is_an_error():
    graph = text_model("g (float[1] x) => (float[1] y) { y = com.example.F(x) }")
    negating = '<domain: "com.example", opset_import: ["" : 21]>\nF (a) => (b) { b = Neg(a) }\n'
    other = negating.replace("Neg", "Abs")
    assert run(graph + negating + negating, [2]) == [-2]
    for error in (
        only_error(graph + negating + other),
        only_error(graph, functions=[negating + other]),
    ):
        assert (error.code, error.message) == ("invalid-graph", "the function 'F' is defined twice")
    assert error.location.line == 4
