"""RNN, GRU and LSTM against ONNX Runtime."""

import numpy as np
import pytest

from onnxkiln.prims.evaluate import CheckFailed
from support.operators import (
    FORMS,
    Data,
    assert_matches,
    case,
    data,
    run_compiled,
    run_in_numpy,
    weights,
)

STEPS, BATCH, FEATURES, HIDDEN = 5, 3, 4, 6
GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}


def layer(op_type, lengths=None, bare=False, **attributes):
    count = 2 if attributes.get("direction") == "bidirectional" else 1
    rows, states = GATES[op_type] * HIDDEN, 2 if op_type == "LSTM" else 1
    inputs = [data(STEPS, BATCH, FEATURES, fixed=(2,))]
    inputs += [weights(count, rows, size) / 8 for size in (FEATURES, HIDDEN)]
    if not bare:
        inputs += [weights(count, 2 * rows) / 8, lengths and Data(np.array(lengths, np.int32))]
        inputs += [data(count, BATCH, HIDDEN, low=-1 - i, high=1) for i in range(states)]
        inputs += [weights(count, 3 * HIDDEN) / 8] * (states - 1)
    return case(op_type, *inputs, outputs=1 + states, hidden_size=HIDDEN, **attributes)


CASES = [
    *(layer(name, bare=True, opset=7) for name in GATES),
    *(layer(name, [5, 1, 3], direction="bidirectional") for name in GATES),
    *(layer(name, direction="reverse", clip=0.7) for name in GATES),
    layer("GRU", [2, 0, 4], linear_before_reset=1),
    layer("LSTM", [2, 0, 4], input_forget=1),
    layer("RNN", activations=["Affine"], activation_alpha=[0.5], activation_beta=[0.1]),
    layer("GRU", activations=["Softsign", "Relu"]),
    layer(
        "LSTM",
        activations=["HardSigmoid", "LeakyRelu", "ScaledTanh"],
        activation_alpha=[0.3, 0.1, 1.5],
        activation_beta=[0.4, 0.7],
    ),
]


@pytest.mark.parametrize("subject", CASES, ids=str)
def test_against_onnx_runtime(subject):
    expected = subject.onnx_runtime()
    for form in FORMS:
        assert_matches(run_in_numpy(*subject.build(form)), expected)
    assert_matches(run_compiled(*subject.build("dynamic")), expected)


def test_a_length_beyond_the_sequence_is_an_error():
    with pytest.raises(CheckFailed, match="sequence_lens"):
        run_in_numpy(*layer("GRU", [1, 6, 2]).build("dynamic"))
