"""The bundle's example and `onnxkiln run` find inputs that a particular model accepts."""

import pytest

import onnxkiln
from onnxkiln.ir import DType, Port, Signature
from onnxkiln.linking.likely_inputs import likely_inputs
from onnxkiln.reports.seeded_inputs import candidate_inputs, first_accepted
from support.libraries import build_program, run_program, unpack_bundle

# Neither 1, 16, 224 nor 512 fits these sizes.
IMAGE = """g (float[batch, 3, height, width] x, float[rows, 2] v) => (float[?, ?] y, float[?, 2] z)
    <int64[2] flat = {0, 75}, float[7, 2] k = {1, 2, 3, 4, 5, 6, 7, 1, 2, 3, 4, 5, 6, 7}> {
    pooled = MaxPool<kernel_shape = [3, 3], strides = [2, 2]>(x)
    y = Reshape(pooled, flat)
    z = Concat<axis = 1>(v, k)
}"""
TABLE = """g (string[N, 2] row, int64[N, 1] zone, string[N] price, int32[N] parts)
    => (float[N, 1, 2] a, float[N, 1, 2] b, float[N, 1, 2] c, float[N] d, int32[N] e)
    <int64[1] first = {0}, int64[1] second = {1}, int32 whole = {12}> {
    colour = Gather<axis = 1>(row, first)
    size = ai.onnx.ml.ArrayFeatureExtractor(row, second)
    a = ai.onnx.ml.OneHotEncoder<cats_strings = ["grün \\"??/", "red"], zeros = 0>(colour)
    b = ai.onnx.ml.OneHotEncoder<cats_strings = ["S", "M"], zeros = 0>(size)
    c = ai.onnx.ml.OneHotEncoder<cats_int64s = [-40, 50], zeros = 0>(zone)
    d = Cast<to = 1>(price)
    e = Div(whole, parts)
}"""


@pytest.mark.parametrize(
    ("graph", "line"), [(IMAGE, "output 0: 1x75xfloat"), (TABLE, "output 0: 1x1x2xfloat")]
)
def test_made_up_inputs_are_accepted(tmp_path, graph, line):
    unpack_bundle(tmp_path, graph)
    program = build_program(tmp_path, "-std=c99", "-pedantic", "example.c", "-l:model.so")
    assert line in run_program(program).splitlines()
    model = onnxkiln.load(tmp_path / "model.so")
    inputs = first_accepted(model, candidate_inputs(model))
    if graph is IMAGE:
        assert inputs["v"].shape == (7, 2)
        wide = first_accepted(model, candidate_inputs(model, {"height": 3, "batch": 2}))
        assert wide["x"].shape == (2, 3, 3, 51)
    else:
        assert inputs["row"].tolist() == [['grün "??/', "S"]]


def likely_sizes(shapes, *conditions):
    ports = tuple(Port(f"x{i}", DType.f32, dims) for i, dims in enumerate(shapes))
    return (guess.sizes for guess in likely_inputs(Signature(ports, (), conditions)))


def test_a_thousand_free_sizes_beside_a_bound_one():
    first = next(likely_sizes([(f"n{i}",) for i in range(1500)], "eq(n7, 5)"))
    assert (len(first), first["n6"], first["n7"]) == (1500, 16, 5)


def test_a_state_s_batch_may_be_in_the_middle_and_have_no_name():
    assert {"?0": 1, "?1": 512, "?2": 1} in likely_sizes([("?0", "?1"), (2, "?2", 128)])


def test_masks_are_ones_and_lengths_follow_the_sizes():
    ports = (
        Port("ids", DType.i64, (1, "n")),
        Port("attention_mask", DType.bool, (1, "n")),
        Port("seqlens_k", DType.i32, (1,)),
        Port("total_length", DType.i32, ()),
    )
    guess = next(likely_inputs(Signature(ports, ()), {"n": 9}))
    assert [each.values for each in guess.inputs] == [(), (1,), (8,), (9,)]
