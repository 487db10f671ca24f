"""What is wrong with a node is a diagnostic if it is known early, and a run-time error if not."""

import numpy as np
import pytest

from onnxkiln import RunError
from support.elaboration import errors
from support.operators import case, data, floats, run_compiled, weights

LEAST, MOST = np.iinfo(np.int64).min, np.iinfo(np.int64).max
CUBE, IMAGE = data(3, 4, 5), data(1, 4, 6, 6)

BAD_VALUES = [
    (case("Div", data(3, dtype=np.int64), [1, 0, 2]), "division by zero"),
    (case("Mod", data(3, dtype=np.int64), 0), "division by zero"),
    (case("Add", data(17), data(18)), "17 and 18"),
    (case("Reshape", CUBE, [7, 5]), "60 elements"),
    (case("Reshape", CUBE, [-1, -1]), "-1 more than once"),
    (case("Reshape", CUBE, [-2, 30]), "negative"),
    (case("Reshape", data(0), [2**32, 2**32]), "too many elements"),
    (case("Expand", CUBE, [2, 1, 1]), "3 cannot be expanded to 2"),
    (case("ConstantOfShape", [MOST]), "too large"),
    (case("Tile", CUBE, [2**40, 2**40, 1]), "too many elements"),
    (case("Squeeze", CUBE, [1]), "whose size is 4"),
    (case("Unsqueeze", CUBE, [0, -5]), "twice"),
    (case("ReduceSum", CUBE, [3]), "axis 3 is out of range"),
    (case("CumSum", CUBE, LEAST), "out of range"),
    (case("Range", 0, 5, 0), "delta"),
    (case("Range", LEAST, MOST, 1), "too large"),
    (case("Slice", CUBE, [0], [1], [0], [0]), "step"),
    (case("Split", CUBE, [2, 2], outputs=2), "add up to 4"),
    (case("Split", CUBE, [4, -1], outputs=2), "negative"),
    (case("Pad", data(3), [-2, -2]), "negative"),
    (case("Pad", data(3), [LEAST, MOST]), "too large"),
    (case("Pad", data(3), [-4, 0], mode="edge"), "negative"),
    (case("Pad", data(0), [1, 1], mode="edge"), "empty"),
    (case("Gather", CUBE, 3), "out of range"),
    (case("Gather", CUBE, [0, LEAST]), "out of range"),
    (case("ScatterND", CUBE, [[0, 4]], data(1, 5)), "out of range"),
    (case("GatherElements", data(2, 2), np.zeros((3, 1), np.int64), axis=1), "only 2"),
    (case("TopK", CUBE, [6], outputs=2), "k is 6"),
    (case("ArgMax", data(0, 2)), "empty"),
    (case("Conv", IMAGE, weights(2, 3, 1, 1)), "4 channels"),
    (case("Conv", IMAGE, weights(2, 4, 7, 1)), "spans 7"),
    (case("Resize", IMAGE, None, floats(1, 1, -1, 1)), "greater than 0"),
    (case("RoiAlign", IMAGE, data(1, 4), [1]), "outside the batch"),
]

BAD_NODES = [
    (case("Conv", IMAGE, weights(2, 4, 3, 3), strides=[0, 1]), "strides must be positive"),
    (case("Conv", IMAGE, weights(2, 4, 3, 3), kernel_shape=[3, 2]), "is 3, but must be 2"),
    (case("MaxPool", IMAGE, kernel_shape=[2]), "needs 2 values"),
    (case("Pad", CUBE, [0] * 6, mode="mirror"), "'mirror'"),
    (case("Einsum", CUBE, equation="ab->a"), "rank 3"),
    (case("Einsum", CUBE, equation="abc->d"), "'d'"),
    (case("Resize", IMAGE), "scales or sizes"),
    (case("Gemm", data(2, 3), data(3, 1), data(2, 4)), "cannot be broadcast"),
    (case("Add", data(2, 3), data(3), opset=6), "rank 2"),
]


@pytest.mark.parametrize(("subject", "mention"), BAD_VALUES + BAD_NODES, ids=str)
def test_refused_while_compiling(subject, mention):
    (error,) = errors(subject.build("static")[0])
    assert error.location.node == "subject"
    assert mention in error.message


@pytest.mark.parametrize(("subject", "mention"), BAD_VALUES, ids=str)
def test_refused_while_running(subject, mention):
    with pytest.raises(RunError, match=mention):
        run_compiled(*subject.build("run-time"))
