"""If, Loop, Scan, sequences and optionals, against ONNX Runtime where it runs them."""

import numpy as np
import onnx
import pytest

from onnxkiln.prims.evaluate import CheckFailed
from support.elaboration import assert_same, elaborate, only_error, prepare, run, text_model
from support.peers import onnx_runtime


def floats(*shape):
    return np.random.default_rng(sum(shape)).standard_normal(shape).astype(np.float32)


def ints(values):
    return np.array(values, np.int64)


def agrees(graph, *input_lists, opset=21):
    model = onnx.parser.parse_model(text_model(graph, opset))
    session = onnx_runtime(model.SerializeToString())
    ours = prepare(model)
    for inputs in input_lists:
        feeds = {each.name: x for each, x in zip(model.graph.input, inputs, strict=True)}
        assert_same(ours(inputs), session.run(None, feeds), atol=1e-6)


YES, NO = np.array(True), np.array(False)


def test_branches_capture_values_and_may_differ_in_size():
    graph = """
    g (bool p, float[N] x) => (float[?] y) {
        y = If (p) <
            then_branch = t () => (float[?] a) { a = Concat <axis = 0> (late, x) },
            else_branch = e () => (float[?] b) { b = Neg (x) }>
        late = Abs (x)
    }"""
    x = floats(3)
    model = prepare(text_model(graph))
    assert_same(model([YES, x]), [np.concatenate([abs(x), x])])
    assert_same(model([NO, x]), [-x])


def test_a_known_condition_leaves_the_other_branch_unchecked():
    graph = """
    g (float[2,3] x) => (float[?,?] y) <bool p = {0}> {
        y = If (p) <
            then_branch = t () => (float[?,?] a) { a = MatMul (x, x) },
            else_branch = e () => (float[?,?] b) { b = Neg (x) }>
    }"""
    assert_same(run(text_model(graph), floats(2, 3)), [-floats(2, 3)])


def test_loop_with_a_growing_value_an_early_exit_and_stacked_rows():
    graph = """
    g (int64 limit, bool go, float[N] x) => (float[?] grown, float[?] sums) <int64 most = {20}> {
        grown, sums = Loop (limit, go, x) <body = b (int64 i, bool c, float[?] v)
                => (bool again, float[?] w, float sum) {
            w = Concat <axis = 0> (v, x)
            count = Size (w)
            again = Less (count, most)
            sum = ReduceSum <keepdims = 0> (w)
        }>
    }"""
    x = floats(3)
    agrees(graph, *([ints(n), go, x] for n in (0, 2, 100) for go in (YES, NO)))


def test_only_later_iterations_read_a_value_that_starts_empty():
    graph = """
    g (int64 n, float[1,2] x) => (float[?,2] y) <float[0,2] none = {}, int64[1] last = {-1}> {
        y = Loop (n, "", none) <body = b (int64 i, bool c, float[?,2] rows)
                => (bool again, float[?,2] more) {
            again = Identity (c)
            later = Cast <to = 9> (i)
            row = If (later) <
                then_branch = t () => (float[1,2] a) { r = Gather (rows, last)  a = Add (r, x) },
                else_branch = e () => (float[1,2] b) { b = Identity (x) }>
            more = Concat <axis = 0> (rows, row)
        }>
    }"""
    agrees(graph, [ints(3), floats(1, 2)], [ints(0), floats(1, 2)])


def test_a_counted_loop_knows_how_many_rows_it_stacks():
    graph = """
    g (float[N] x) => (int64[] steps) {
        n = Size (x)
        steps = Loop (n, "") <body = b (int64[1] i, bool c) => (bool again, int64[1] row) {
            again = Identity (c)
            row = Identity (i)
        }>
    }"""
    result = elaborate(text_model(graph, 13))
    assert result.inferred.entries[0].signature.outputs[0].dims == ("N", 1)
    assert_same(run(text_model(graph, 13), floats(3)), [ints([[0], [1], [2]])])


@pytest.mark.parametrize("axis", [0, 1, -1])
@pytest.mark.parametrize("new_axis", [0, 1])
def test_a_loop_gathers_a_sequence_and_joins_it(axis, new_axis):
    graph = """
    g (int64 n, float[A,3,B] x) => (float[] y) {
        empty = SequenceEmpty ()
        all = Loop (n, "", empty) <body = b (int64 i, bool c, seq(float[]) s)
                => (bool again, seq(float[]) t) {
            again = Identity (c)
            f = Cast <to = 1> (i)
            item = Add (x, f)
            t = SequenceInsert (s, item)
        }>
        y = ConcatFromSequence <axis = %d, new_axis = %d> (all)
    }"""
    agrees(graph % (axis, new_axis), [ints(3), floats(2, 3, 4)], [ints(1), floats(1, 3, 2)])


@pytest.mark.parametrize("axis", [0, 1, 2])
@pytest.mark.parametrize(
    ("declared", "split"),
    [("int64", 2), ("int64", 9), ("int64[K]", [1, 0, 4]), ("int64[2]", [3, 2])],
)
def test_splitting_at_run_time_and_joining_again(axis, declared, split):
    graph = f"""
    g (float[A,B,C] x, {declared} split) => (seq(float[]) pieces, float[] y) {{
        pieces = SplitToSequence <axis = {axis}> (x, split)
        y = ConcatFromSequence <axis = {axis}> (pieces)
    }}"""
    x = np.moveaxis(floats(5, 2, 3), 0, axis)
    cuts = np.cumsum(split)[:-1] if isinstance(split, list) else range(split, 5, split)
    assert_same(run(text_model(graph), x, ints(split)), [np.split(x, cuts, axis), x])


@pytest.mark.parametrize("size", ["N", "3"])
@pytest.mark.parametrize("keepdims", [0, 1])
@pytest.mark.parametrize("inputs", ["x", "x, one"])
def test_splitting_into_single_rows(size, keepdims, inputs):
    graph = f"""
    g (float[2,{size}] x, int64 i) => (seq(float[]) rows, float[] row, int64 n) {{
        one = Constant <value_int = 1> ()
        rows = SplitToSequence <axis = 1, keepdims = {keepdims}> ({inputs})
        row = SequenceAt (rows, i)
        n = SequenceLength (rows)
    }}"""
    agrees(graph, [floats(2, 3), ints(1)], [floats(2, 3), ints(-1)])


def test_pieces_of_one_have_a_known_length():
    """As in PyTorch's export of `repeat_interleave`."""
    graph = """
    g (int64[N] counts, int64 i) => (float[] y) {
        n = Shape (counts)
        ones = ConstantOfShape <value = int64[1] {1}> (n)
        pieces = SplitToSequence (counts, ones)
        count = SequenceAt (pieces, i)
        y = ConstantOfShape (count)
    }"""
    agrees(graph, [ints([3, 5, 2]), ints(1)])


def test_a_carried_value_may_change_its_rank_in_the_first_step():
    ours = prepare(
        text_model("""
    g (float[N] x, int64 n) => (float[] y, int64[] steps) <float zero = {0}> {
        y, steps = Loop (n, "", zero) <body = b (i, c, total) => (c, sum, i) {
            sum = Add (total, x)
        }>
    }""")
    )
    for trips in (1, 3):
        assert_same(ours([floats(2), ints(trips)]), [floats(2) * trips, ints(range(trips))])
    with pytest.raises(CheckFailed, match="at least once"):
        ours([floats(2), ints(0)])


def test_a_carried_value_may_change_its_rank_in_each_step_once_the_trip_count_is_known():
    model = text_model("""
    g (float[N] x) => (float[] y) <int64[1] front = {0}> {
        n = Size (x)
        y = Loop (n, "", x) <body = b (i, c, old) => (c, new) { new = Unsqueeze (old, front) }>
    }""")
    assert only_error(model).help.endswith("`shape=x:SIZE`")
    assert_same(run(model, floats(2), dim={"N": 2}), [floats(2).reshape(1, 1, 2)])


@pytest.mark.parametrize(
    "read",
    [
        """later = Cast <to = 9> (i)
        item = If (later) <
            then_branch = t () => (float[N] a) { r = SequenceAt (items, last)  a = Add (r, x) },
            else_branch = e () => (float[N] b) { b = Identity (x) }>""",
        """item = Loop (i, "", x) <body = e (int64 j, bool k, float[N] sum)
                => (bool k, float[N] a) {
            r = SequenceAt (items, j)
            a = Add (sum, r)
        }>""",
    ],
    ids=["branch", "loop"],
)
def test_only_later_iterations_read_a_sequence_that_starts_empty(read):
    graph = """
    g (int64 n, float[N] x) => (seq(float[N]) y) <int64 last = {-1}> {
        none = SequenceEmpty ()
        y = Loop (n, "", none) <body = b (int64 i, bool c, seq(float[N]) items)
                => (bool c, seq(float[N]) more) {
            READ
            more = SequenceInsert (items, item)
        }>
    }"""
    agrees(graph.replace("READ", read), [ints(4), floats(3)], [ints(0), floats(3)])


def test_a_body_may_list_its_weights_as_inputs():
    graph = """
    g (int64 n, float[2] x) => (float[2] y) {
        y = Loop (n, "", x) <body = b (int64 i, bool c, float[2] old, float[1] w = {3})
            => (bool c, float[2] new) { new = Mul (old, w) }>
    }"""
    agrees(graph, [ints(2), floats(2)])


EDITS = """
g (seq(float[?,2]) s, float[N,2] x, int64 i) => (seq(float[]) more, seq(float[]) less, float[] at) {
    more = SequenceInsert (s, x, i)
    less = SequenceErase (s, i)
    at = SequenceAt (more, i)
}"""


def test_editing_a_sequence_at_a_run_time_position():
    items = [floats(1, 2), floats(0, 2), floats(3, 2)]
    agrees(EDITS, *([items, floats(4, 2), ints(i)] for i in (0, 1, 2, -1, -3)))


@pytest.mark.parametrize(
    ("items", "position", "message"),
    [
        ([floats(1, 2)], 2, "position 2 is out of range for a sequence of length 1"),
        ([floats(1, 2)], -2, "position -2 is out of range"),
        ([floats(2), floats(2)], -1, "has rank 1, not 2"),
    ],
)
def test_a_bad_position_or_element_is_refused_at_run_time(items, position, message):
    graph = "g (seq(float[?,2]) s, int64 i) => (float[] y) { y = SequenceAt (s, i) }"
    with pytest.raises(CheckFailed, match=message):
        run(text_model(graph), items, ints(position))


def test_a_sequence_of_known_length_may_mix_ranks():
    graph = """
    g (float[N] a, float[2,N] b) => (float[] y, seq(float[]) s) <int64 last = {-1}> {
        s = SequenceConstruct (a, b)
        y = SequenceAt (s, last)
    }"""
    agrees(graph, [floats(3), floats(2, 3)])


def test_sequence_map_over_any_length():
    graph = """
    g (seq(float[?]) s, float k) => (seq(float[]) scaled, seq(int64[]) sizes) {
        scaled, sizes = SequenceMap (s, k) <body = b (float[?] x, float f) => (y, n) {
            y = Mul (x, f)
            n = Size (x)
        }>
    }"""
    model, items = prepare(text_model(graph)), [floats(2), floats(0), floats(5)]
    assert_same(model([items, 2]), [[x * 2 for x in items], [ints(2), ints(0), ints(5)]])
    assert model([[], 2]) == [[], []]


def test_optionals_pass_through_branches():
    graph = """
    g (optional(float[N]) maybe) => (optional(float[N]) y, bool has) {
        has = OptionalHasElement (maybe)
        y = If (has) <
            then_branch = t () => (optional(float[N]) a) {
                x = OptionalGetElement (maybe)
                minus = Neg (x)
                a = Optional (minus)
            },
            else_branch = e () => (optional(float[N]) b) { b = Optional <type = float[N]> () }>
    }"""
    model = prepare(text_model(graph))
    assert_same(model([floats(3)]), [-floats(3), YES])
    assert_same(model([None]), [None, NO])


def test_getting_an_absent_element_is_refused():
    graph = "g (optional(float[2]) maybe) => (float[2] y) { y = OptionalGetElement (maybe) }"
    with pytest.raises(CheckFailed, match="no element"):
        run(text_model(graph), None)


SCAN_BODY = """body = b (float[2] s, float[2] a, float[2] c) => (float[2] t, float[2] row) {
    product = Mul (a, c)
    t = Add (s, product)
    row = Sub (t, a)
}"""


def test_scan_along_any_axis_and_direction():
    graph = f"""
    g (float[2] start, float[T,2] x, float[2,T] z) => (float[2] last, float[2,T] rows) {{
        last, rows = Scan (start, x, z) <num_scan_inputs = 2, scan_input_axes = [0, -1],
            scan_input_directions = [1, 0], scan_output_axes = [1], scan_output_directions = [1],
            {SCAN_BODY}>
    }}"""
    agrees(graph, [floats(2), floats(5, 2), floats(2, 5)], [floats(2), floats(1, 2), floats(2, 1)])


def test_the_first_scan_has_batches_and_lengths():
    graph = f"""
    g (int64[B] n, float[B,2] start, float[B,T,2] x) => (float[B,2] last, float[B,T,2] rows) {{
        last, rows = Scan (n, start, x, x) <num_scan_inputs = 2, directions = [0, 1], {SCAN_BODY}>
    }}"""
    agrees(graph, [ints([4, 2, 3]), floats(3, 2), floats(3, 4, 2)], opset=8)
