"""Operands at the edge of what the com.microsoft operators allow."""

import ml_dtypes
import numpy as np
import pytest

from onnxkiln.diagnostics import CompileError
from onnxkiln.prims.evaluate import CheckFailed
from support.domains import contrib, given
from support.operators import FORMS, Data, assert_matches, data, run_compiled, run_in_numpy, weights


def n_bits(shape, bias, wrap=lambda array: array):
    b = np.ones(shape, np.uint8)
    scales = weights(5, 2) if b.size else np.ones(0, "f")
    operands = data(2, 3, 32), wrap(b), wrap(scales), None, None, bias
    return contrib("MatMulNBits", *operands, K=32, N=5, block_size=16)


@pytest.mark.parametrize("shape", [(0, 2, 8), (5, 0, 8), (5, 2, 0), (0, 0, 0)])
@pytest.mark.parametrize("bias", [None, weights(5)], ids=["plain", "bias"])
def test_an_empty_b_is_a_product_that_was_left_out(shape, bias):
    expected = n_bits(shape, bias).onnx_runtime()
    for form in FORMS:
        assert_matches(run_in_numpy(*n_bits(shape, bias).build(form)), expected)


def test_b_may_turn_out_empty_at_run_time():
    model, _ = n_bits((5, 2, 8), weights(5), Data).build("dynamic")
    model.graph.input[2].type.tensor_type.shape.dim.pop()
    for shape in (5, 2, 8), (5, 0, 8):
        subject = n_bits(shape, weights(5), lambda x: Data(x if x.ndim == 3 else x.ravel()))
        assert_matches(run_compiled(model, subject.build("dynamic")[1]), subject.onnx_runtime())
    with pytest.raises(CompileError, match="must be 0 or 5"):
        run_in_numpy(*n_bits((4, 0, 8), None).build("static"))


@pytest.mark.parametrize(
    ("dtype", "scales", "block_size", "quantize_axis"),
    [
        (ml_dtypes.float8_e4m3fn, (1, 3), 16, 1),
        (ml_dtypes.float8_e4m3fn, (1, 1), 0, 1),
        (ml_dtypes.float8_e5m2, (32, 1), 0, 1),
        (ml_dtypes.float8_e5m2, (2, 1), 16, 0),
        (ml_dtypes.float4_e2m1fn, (32, 3), 16, 1),
    ],
)
def test_a_table_of_narrow_floats(dtype, scales, block_size, quantize_axis):
    table, scales, rows = weights(32, 40).astype(dtype), weights(*scales), [31, -2, 0]
    length = table.shape[quantize_axis]
    spread = scales.take(np.arange(length) // (block_size or length), quantize_axis)
    expected = (table.astype("f") * spread)[rows]
    options = {"block_size": block_size, "quantize_axis": quantize_axis}
    subject = contrib("GatherBlockQuantized", table, given(rows), scales, **options)
    assert_matches(run_in_numpy(*subject.build("run-time")), [expected])
    assert_matches(run_compiled(*subject.build("dynamic")), [expected])


def grouped(positions=None, norms=()):
    q, k = data(2, 3, 32, fixed=(2,)), data(2, 3, 16, fixed=(2,))
    sizes, angles = (given([2, 2], "i"), given(3, "i")), (weights(9, 8), weights(9, 8))
    operands = q, k, k, None, None, *sizes, *angles, positions, None, None, None, None, *norms
    return contrib("GroupQueryAttention", *operands, num_heads=2, kv_num_heads=1, do_rotary=1)


@pytest.mark.parametrize(
    ("subject", "words"),
    [
        (grouped(norms=[weights(16)]), "must be given together"),
        (grouped(norms=[None, weights(16)]), "must be given together"),
        (grouped(norms=[weights(1), weights(16)]), "dimension 0 of q_norm_weight is 1"),
        (grouped(given([[0, 1, 2]])), "dimension 0 of position_ids is 1, but must be 2"),
        (grouped(given([[0], [0]])), "1 position_ids for 3 queries"),
    ],
)
def test_grouped_attention_ignores_no_operand(subject, words):
    for form in ("static", "dynamic"):
        with pytest.raises((CompileError, CheckFailed), match=words):
            run_in_numpy(*subject.build(form))
