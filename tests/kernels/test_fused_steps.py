"""Steps that run as one: GELU, a division before an approximation, and what follows a join."""

import math

import numpy as np
import pytest

from onnxkiln import lower
from onnxkiln import prims as p
from onnxkiln.ir import DType
from onnxkiln.loops.ops import lanes_of
from onnxkiln.ops.activations import gelu, softmax
from support.kernels import (
    HOST,
    assert_matches_numpy,
    build,
    every_target,
    fuse,
    fused_ops,
    run,
    trace,
)

F32 = DType.f32


@every_target
def test_gelu_however_it_is_spelt(target):
    def spellings(x):
        gate = p.erf(x * math.sqrt(0.5)) + 1
        return [gelu(x), x * gate * 0.5, 0.5 * gate * x, gate * (x * 0.5)]

    every_magnitude = np.arange(0, 2**32, 43_201, np.uint32).view(np.float32)
    ends = np.array([np.inf, -np.inf, np.nan], "f")
    x = np.concatenate([every_magnitude[np.isfinite(every_magnitude)], ends])
    x = np.concatenate([x, np.linspace(-8, 8, 50_001, dtype="f")])
    with np.errstate(invalid="ignore"):
        half = x.astype("d") / 2
        want = half * (1 + np.vectorize(math.erf)(half * math.sqrt(2)))
    is_finite = np.isfinite(want)
    for got in run(build(trace(spellings, (F32, "n")), target), x):
        error = np.abs(got[is_finite] - want[is_finite])
        assert (error <= 3e-7 * np.abs(x[is_finite]) + 2.0**-148).all()
        np.testing.assert_array_equal(got[~is_finite], want[~is_finite])
        np.testing.assert_array_equal(got[is_finite & (x < -7)], 0)
        np.testing.assert_array_equal(got[x > 7], x[x > 7])


@pytest.mark.parametrize(
    ("function", "divisions"),
    [
        (lambda x, y: p.erf(p.matmul(x, y) / 49), 0),
        (lambda x, y: softmax(p.matmul(x, y) / 49 + x), 0),
        (lambda x, y: p.matmul(x, y) / 49, 1),
        (lambda x, y: p.exp(x / 49), 1),
        (lambda x, y: [z := p.matmul(x, y) / 49, p.erf(z)], 1),
        (lambda x, y: p.apply("floor", p.exp(p.matmul(x, y) / 49)), 1),
        (lambda x, y: p.erf(p.matmul(x, y) / 1e-40), 1),
    ],
)
def test_a_division_goes_only_where_nothing_can_tell(function, divisions):
    module = trace(function, (F32, 20, 20), (F32, 20, 20))
    maps = [op for op in fused_ops(module, "kiln.map") if op.result.type.shape == (20, 20)]
    assert [op.attrs["fn"] for op in maps].count("div") == divisions
    assert_matches_numpy(module)


@every_target
@pytest.mark.parametrize("axis", range(3))
def test_a_join_writes_through_maps_and_padding(axis, target):
    def joined(x, y):
        whole = p.concat([x, y.slice(axis, 0, 0), -y, x.slice(axis, 0, 1)], axis)
        bias = x.graph.constant(np.arange(whole.shape[1], dtype="f").reshape(1, -1, 1))
        return [whole, p.maximum(whole + bias, 0).pad([0, 1, 2], [1, 0, 3], 0.5)]

    module = trace(joined, (F32, 3, 5, "n"), (F32, 3, 5, "n"))
    assert len(fused_ops(module, "kiln.kernel")) == 1
    assert_matches_numpy(module, [{"n": 1}, {"n": 19}, {"n": 3000}], target)


def test_a_join_of_many_pieces_does_not_repeat_what_follows():
    module = trace(lambda x: p.exp(p.concat([x] * 40, 0)), (F32, 3, 5))
    assert len(fused_ops(module, "kiln.kernel")) == 2


@pytest.mark.parametrize("activation", [gelu, lambda x: x * (1 / (1 + p.exp(-x)))])
def test_an_activation_is_computed_once_for_all_passes_of_a_normalisation(activation):
    def normalised(x):
        centred = (y := activation(x)) - y.mean(1, keepdims=True)
        return centred * (centred * centred).mean(1, keepdims=True)

    module = trace(normalised, (F32, 40, 256))
    loops = lower.lower(fuse(module), HOST)
    divisions = (
        op for each in loops.functions for op in each.body.walk() if op.name == "arith.divf"
    )
    assert sum(lanes_of(op.result.type) > 1 for op in divisions) == 1
    assert_matches_numpy(module)
