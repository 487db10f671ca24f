"""Versions and corners that ONNX Runtime lacks, against values worked out in NumPy."""

import numpy as np
import pytest

from onnxkiln import CompileError, RunError
from support.operators import (
    FORMS,
    Data,
    assert_matches,
    case,
    data,
    floats,
    run_compiled,
    run_in_numpy,
)

LEAST, MOST = np.iinfo(np.int64).min, np.iinfo(np.int64).max
CUBE, IMAGE, ROW = data(2, 3, 4), data(1, 4, 2, 2), data(3)
X, V = CUBE.array, ROW.array
GROUPS = IMAGE.array.reshape(2, 8)
STANDARD = (GROUPS - GROUPS.mean(1, keepdims=True)) / np.sqrt(GROUPS.var(1, keepdims=True) + 1e-5)

CASES = [
    (case("Mul", CUBE, ROW, broadcast=1, axis=1, opset=1), X * V[:, None]),
    (case("Less", CUBE, data(4), broadcast=1, opset=6), np.less(X, data(4).array)),
    (case("PRelu", CUBE, V, opset=6), np.where(X < 0, X * V[:, None], X)),
    (case("Cast", CUBE, to="INT32", opset=1), X.astype(np.int32)),
    (case("Clip", CUBE, max=1.0, opset=1), np.minimum(X, 1)),
    (case("Reshape", CUBE, shape=[0, -1], opset=1), X.reshape(2, 12)),
    (case("Concat", CUBE, CUBE, opset=1), np.concatenate([X, X], 1)),
    (case("Pad", ROW, paddings=[1, 2], opset=1), np.pad(V, (1, 2))),
    (case("Pad", ROW, [7, 5], mode="reflect"), np.pad(V, (7, 5), "reflect")),
    *(
        (
            case("Pad", CUBE, [1, 0, 5, 3, 4, 0], mode=mode),
            np.pad(X, [(1, 3), (0, 4), (5, 0)], mode),
        )
        for mode in ("reflect", "edge", "wrap")
    ),
    (case("Pad", ROW, [-4, 3]), floats(0, 0)),
    (case("Tile", CUBE, floats(2), floats(1), opset=1), np.tile(X, (1, 2, 1))),
    (case("Slice", ROW, [MOST], [LEAST], [0], [LEAST]), V[2:]),
    (case("Slice", ROW, [LEAST], [MOST], [0], [MOST]), V[:1]),
    (
        case("Gemm", data(2, 3), data(3, 3), ROW, broadcast=1, opset=6),
        data(2, 3).array @ data(3, 3).array + V,
    ),
    (case("Upsample", IMAGE, height_scale=2.0, width_scale=1.0, opset=1), IMAGE.array.repeat(2, 2)),
    (case("OneHot", [-1, 1], 2, floats(0, 1), opset=9), floats([0, 0], [0, 1])),
    (case("Pow", Data(np.array([3, -1, 2, 1])), [39, -3, -1, MOST]), np.array([3**39, -1, 0, 1])),
    (
        case("GroupNormalization", IMAGE, floats(2, 3), floats(0, 1), num_groups=2, opset=18),
        (STANDARD * floats([2], [3]) + floats([0], [1])).reshape(1, 4, 2, 2),
    ),
    (
        case(
            "ScatterND",
            Data(np.array([MOST, -3])),
            [[0], [1]],
            [MOST, 0],
            reduction="mean",
            opset=29,
        ),
        np.array([MOST, -2]),
    ),
]


@pytest.mark.parametrize(("subject", "expected"), CASES, ids=[str(each) for each, _ in CASES])
def test_matches_numpy(subject, expected):
    for form in FORMS:
        assert_matches(run_in_numpy(*subject.build(form)), [expected])


@pytest.mark.parametrize(
    ("op_type", "attributes"),
    [("LayerNormalization", {}), ("GroupNormalization", {"num_groups": 1})],
)
def test_statistics_in_double_precision(op_type, attributes):
    x = floats(2**24, 2**24 + 2, 2**24 + 2)[None]  # whose mean f32 cannot hold
    ones, zeros = floats(1, 1, 1), floats(0, 0, 0)
    subject = case(op_type, Data(x), ones, zeros, stash_type=11, epsilon=0.0, **attributes)
    assert_matches(run_compiled(*subject.build("static")), [floats(-2, 1, 1)[None] / 2**0.5])


def test_mean_square_in_double_precision():
    x = Data(floats(1e30, -1e30))
    subject = case("RMSNormalization", x, floats(1, 1), opset=23, stash_type=11)
    assert_matches(run_compiled(*subject.build("static")), [floats(1, -1)])


@pytest.mark.parametrize("form", ["static", "dynamic"])
def test_an_operand_that_is_empty_along_the_axis_may_have_other_sizes(form):
    rows, none = data(2, 3), data(0, 5)
    for operands in ([none, rows, rows], [rows, none, rows], [rows, rows, none]):
        got = run_compiled(*case("Concat", *operands, axis=0).build(form))
        assert_matches(got, [np.tile(rows.array, (2, 1))])
    with pytest.raises((CompileError, RunError), match="differ on dimension 1"):
        run_compiled(*case("Concat", rows, data(1, 0), axis=0).build(form))
