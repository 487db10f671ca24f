"""Ranks, and lengths of lists of sizes, that are decided at run time. ONNX Runtime is the judge."""

import itertools
import re

import numpy as np
import onnx
import pytest

from onnxkiln import RunError, backend
from onnxkiln.prims.evaluate import CheckFailed
from support.cases import read_case
from support.elaboration import assert_same, elaborate, only_error, prepare, text_model
from support.peers import onnx_runtime

CONSTANTS = """<int64[1] zero = {0}, int64[1] one = {1}, int64[1] last = {-1}, int64 first = {0},
    int64 two = {2}, float[3,2] w = {1, 2, 3, 4, 5, -6}>"""


def floats(*shape):
    return np.asarray(np.random.default_rng(sum(shape)).standard_normal(shape), np.float32)


def ints(*values):
    return np.array(values, np.int64)


def model_of(inputs, nodes, outputs="y"):
    return onnx.parser.parse_model(
        text_model(f"g ({inputs}) => ({outputs}) {CONSTANTS} {{{nodes}}}")
    )


def agrees(model, input_lists):
    """Where ONNX Runtime refuses the inputs, so must we, at the same node or one around it."""
    session, ours, matched = onnx_runtime(model.SerializeToString()), prepare(model), 0
    library = None
    for inputs in input_lists:
        feeds = {each.name: x for each, x in zip(model.graph.input, inputs, strict=True)}
        try:
            expected = session.run(None, feeds)
        except Exception as refusal:
            operators = "|".join(re.findall(r"while running (\w+) node", str(refusal)))
            library = library or backend.prepare(model)  # whose messages name the node
            with pytest.raises(RunError, match=rf"^({operators}) '"):
                library.run(list(inputs))
        else:
            assert_same(ours(inputs), expected, atol=1e-6)
            matched += 1
    assert matched


def output_dims(model):
    return elaborate(model).tensor.entries[0].signature.outputs[0].dims


SQUEEZES = {
    "all": "s = Squeeze (x)",
    "if": """n = Shape <end = 1> (x)
        single = Equal (n, one)
        s = If (single) <then_branch = t () => (a) { a = Squeeze (x, zero) },
                         else_branch = e () => (b) { b = Neg (x) }>""",
    "nested": """total = ReduceSum <keepdims = 0> (x)
        sign = Cast <to = 1> (first)
        positive = Less (sign, total)
        s = If (positive) <then_branch = t () => (a) { m = Abs (x)  a = Squeeze (m) },
                           else_branch = e () => (b) { b = Identity (x) }>""",
}
USES = {
    "output": "y = Sigmoid (s)",
    "itself": "r = Softmax <axis = 0> (s)  y = Add (r, s)",
    "shape": "d = Shape (s)  c = ConstantOfShape (d)  m = Add (c, s)  y = Reshape (m, last)",
    "rank": "d = Shape (s)  y = Size (d)",
    "sizes": "y = Shape (s)",
    "product": "y = MatMul (s, w)",
    "linear layer": "y = Gemm (s, w)",
    "one rank only": "y = Transpose <perm = [1, 0]> (s)",
    "again": "k = ReduceMax (s, last)  y = Squeeze (k)",
    "rank test": """d = Shape (s)  r = Size (d)  flat = Less (r, two)
        y = If (flat) <then_branch = t () => (u) { u = Unsqueeze (s, zero) },
                       else_branch = e () => (v) { v = Transpose <perm = [1, 0]> (s) }>""",
    "a branch that fits one rank": """k = Size (s)  some = Less (two, k)
        y = If (some) <then_branch = t () => (u) {
            e = ReduceSum <keepdims = 0> (x)  z = Cast <to = 1> (first)  up = Less (z, e)
            u = If (up) <then_branch = tt () => (f) { f = Transpose <perm = [1, 0]> (s) },
                         else_branch = te () => (g) { g = Neg (s) }> },
            else_branch = e () => (v) { v = Abs (s) }>""",
    "carried": """y = Loop (two, "", s) <body = b (int64 i, bool c, old) => (bool again, new) {
        again = Identity (c)  new = Add (old, s) }>""",
    "carried, one rank only": """y = Loop (two, "", s) <body = b (int64 i, bool c, old)
        => (bool again, new) { again = Identity (c)  new = Transpose <perm = [1, 0]> (old) }>""",
    "stacked": """y = Loop (two, "") <body = b (int64 i, bool c) => (bool again, row) {
        again = Identity (c)  q = Squeeze (x)  row = Mul (q, q) }>""",
    "sequence": """none = SequenceEmpty ()  some = SequenceInsert (none, s)
        more = SequenceInsert (some, s)  y = ConcatFromSequence <axis = 0, new_axis = 1> (more)""",
}


@pytest.mark.parametrize("use", USES)
@pytest.mark.parametrize("squeeze", SQUEEZES)
def test_a_rank_that_varies_reaches_any_node(squeeze, use):
    model = model_of("float[N,3] x", f"{SQUEEZES[squeeze]}\n{USES[use]}")
    agrees(model, [[sign * floats(n, 3)] for n in (1, 2, 4) for sign in (1, -1)])


def test_squeeze_drops_whichever_sizes_are_one():
    model = model_of("float[2,A,1,B,3,C] x", "y = Squeeze (x)")
    shapes = itertools.product((0, 1, 4), (1, 5), (1, 6))
    agrees(model, [[floats(2, a, 1, b, 3, c)] for a, b, c in shapes])


@pytest.mark.parametrize(
    "node",
    [
        "ReduceSum (s, zero)",
        "ReduceL2 <keepdims = 0> (s, last)",
        "ArgMax <axis = -1> (s)",
        "ArgMin <keepdims = 0> (s)",
    ],
)
def test_what_is_squeezed_to_a_scalar_can_still_be_reduced(node):
    model = model_of("float[N,1] x", f"s = Squeeze (x)  y = {node}")
    agrees(model, [[sign * floats(n, 1)] for n in (1, 3) for sign in (1, -1)])


def test_a_detector_may_keep_one_box():
    nodes = """least = Cast <to = 1> (first)  good = Greater (scores, least)
        found = NonZero (good)  places = Squeeze (found)  y = Gather (boxes, places)"""
    scores = np.array([[1, -1, 1], [-1, 1, -1], [-1, -1, -1]], np.float32)
    agrees(
        model_of("float[N,4] boxes, float[N] scores", nodes), [[floats(3, 4), s] for s in scores]
    )


def test_the_work_grows_gently_with_the_open_sizes():
    def op_count(rank):
        sizes = ",".join(f"d{axis}" for axis in range(rank))
        nodes = "s = Squeeze (x)  a = Relu (s)  b = Add (a, s)  y = Reshape (b, last)"
        return len(
            list(elaborate(model_of(f"float[{sizes}] x", nodes)).tensor.entries[0].body.walk())
        )

    assert op_count(12) < 8 * op_count(6)


def test_many_operands_whose_ranks_vary_apart_do_not_multiply_without_end():
    names = [f"x{i}" for i in range(20)]
    nodes = "".join(f"s{x} = Squeeze ({x}) " for x in names)
    model = model_of(
        ", ".join(f"float[n{x},3] {x}" for x in names),
        f"{nodes} y = Concat <axis = 0> ({', '.join(f's{x}' for x in names)})",
    )
    agrees(model, [[floats(2, 3)] * 20])


def test_sizes_keep_their_names_where_the_ranks_meet_again():
    nodes = (
        "s = Squeeze (x)  r = Relu (s)  to = Constant <value_ints = [-1, 3]> () y = Reshape (r, to)"
    )
    assert output_dims(model_of("float[N,3] x", nodes)) == ("N", 3)


def test_a_rank_that_one_node_rules_out_is_gone_for_the_others():
    nodes = "[drop] s = Squeeze (x)  z = Transpose <perm = [1, 0]> (s)  y = Relu (s)"
    model = model_of("float[N,3] x", nodes, "y, z")
    assert output_dims(model) == ("N", 3)
    with pytest.raises(CheckFailed, match=r"what Squeeze 'drop' gives in this run: perm \[1, 0\]"):
        prepare(model)([floats(1, 3)])


def test_a_node_that_fits_no_rank_is_an_error():
    nodes = "s = Squeeze (x)  [turn] y = Transpose <perm = [2, 1, 0]> (s)"
    assert only_error(model_of("float[N,3] x", nodes)).location.node == "turn"


def test_a_body_that_fits_no_rank_is_an_error_at_its_own_node():
    nodes = """s = Squeeze (x)
        y = Loop (two, "", s) <body = b (int64 i, bool c, old) => (c, new) {
            [turn] new = Transpose <perm = [2, 1, 0]> (old) }>"""
    assert only_error(model_of("float[N,3] x", nodes)).location.node == "turn"


def test_a_recurrent_cell_keeps_the_one_rank_that_can_run():
    model = read_case("if_rank_varies_inside_branch").model
    assert (output_dims(model), elaborate(model).diagnostics) == (("N", 3), [])


def test_a_check_stays_though_its_branch_only_reshapes():
    nodes = """y = If (p) <then_branch = t () => (a) { a = Squeeze (x, zero) },
                           else_branch = e () => (b) { b = Identity (x) }>"""
    model = backend.prepare(model_of("float[N,3] x, bool p", nodes))
    assert model.run([floats(1, 3), np.array(True)])[0].shape == (3,)
    with pytest.raises(RunError, match="cannot squeeze dimension 0, whose size is 2"):
        model.run([floats(2, 3), np.array(True)])


@pytest.mark.parametrize(
    "node",
    [
        "ReduceSum (x, axes)",
        "ReduceMax <keepdims = 0> (x, axes)",
        "ReduceMean <keepdims = 0, noop_with_empty_axes = 1> (x, axes)",
        "Squeeze (x, axes)",
    ],
)
def test_axes_of_open_length(node):
    lists = [ints(), ints(1), ints(-1), ints(3, 1), ints(0, 1, 2, 3), ints(4)]
    model = model_of("float[N,1,3,1] x, int64[K] axes", f"y = {node}")
    agrees(model, [[floats(2, 1, 3, 1), axes] for axes in lists])


@pytest.mark.parametrize(
    ("node", "lists"),
    [
        ("Slice (x, a, b)", [([1], [2]), ([0, 1], [1, 3]), ([0], [1, 1])]),
        ("Slice (x, a, b, one)", [([1], [2]), ([0, 1], [1, 3])]),
        ("Pad (x, a)", [([1, 0, 0, 2], []), ([1, 0], [])]),
        ('Pad (x, a, "", b)', [([1, 2], [1]), ([1, 0, 0, 2], [1, 0])]),
        ("Tile (x, a)", [([2, 1], []), ([2], [])]),
    ],
)
def test_other_lists_of_open_length(node, lists):
    model = model_of("float[N,3] x, int64[A] a, int64[B] b", f"y = {node}")
    agrees(model, [[floats(2, 3), ints(*a), ints(*b)] for a, b in lists])


def test_a_branch_may_choose_a_shape_of_another_length():
    nodes = """to = If (p) <then_branch = t () => (a) { a = Identity (last) },
                            else_branch = e () => (b) { b = Concat <axis = 0> (last, one) }>
        y = Reshape (x, to)"""
    model = model_of("float[N,3] x, bool p", nodes, "y, to")
    agrees(model, [[floats(2, 3), np.array(p)] for p in (True, False)])


@pytest.mark.parametrize(
    ("entry", "other"),
    [
        ("is = Equal (n, one)  k = Where (is, zero, n)", "t"),
        ("is = Less (one, n)  k = Where (is, last, one)", "t"),
        ("k = Sub (n, two)", "t"),
        ("k = Sub (n, one)", "last"),
        ("k = Div (n, two)", "last"),
    ],
)
def test_a_computed_entry_of_a_shape_may_be_zero_or_minus_one(entry, other):
    nodes = f"""n = Shape <end = 1> (x)  t = Shape <start = 1> (x)  {entry}
        to = Concat <axis = 0> (k, {other})  y = Reshape (x, to)"""
    agrees(model_of("float[N,T] x", nodes), [[floats(n, 6)] for n in (1, 2, 3, 4)])


def test_a_reshape_error_shows_the_model_s_own_minus_one():
    nodes = "to = Constant <value_ints = [2, -1, 5]> ()  y = Reshape (x, to)"
    message = r"cannot reshape 12 elements into \[2, -1, 5\], which needs a multiple of 10"
    assert only_error(model_of("float[4,3] x", nodes)).message == message.replace("\\", "")
    with pytest.raises(CheckFailed, match=message):
        prepare(model_of("float[N,3] x", nodes))([floats(4, 3)])


@pytest.mark.parametrize("x", ["float[0,3] x", "float[N,3] x"])
@pytest.mark.parametrize("allowzero", [0, 1])
def test_minus_one_beside_a_size_of_zero_is_an_invalid_value(x, allowzero):
    nodes = (
        f"to = Constant <value_ints = [0, -1]> ()  y = Reshape <allowzero = {allowzero}> (x, to)"
    )
    model = model_of(x, nodes)
    if allowzero or "N" not in x:
        error = only_error(model)
        assert (error.code, "-1" in error.message) == ("invalid-value", True)
    else:
        assert prepare(model)([floats(0, 3)])[0].shape == (0, 3)  # what it is for any other N
