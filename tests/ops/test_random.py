"""Random operators follow their distributions. Each bound is over six standard errors wide."""

import numpy as np
import pytest

from onnxkiln import backend
from support.operators import Data, case, run_compiled

COUNT = 200_000


def draw(op_type, *inputs, **attributes):
    return run_compiled(*case(op_type, *inputs, seed=1.0, **attributes).build("dynamic"))[0]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_uniform(dtype):
    values = draw("RandomUniformLike", Data(np.zeros((2, COUNT // 2), dtype)), low=2.0, high=6.0)
    assert values.dtype == dtype
    shares = np.histogram(values, 8, (2, 6))[0] / COUNT
    assert shares.sum() == 1
    np.testing.assert_allclose(shares, 1 / 8, atol=0.005)
    assert abs(np.corrcoef(values.ravel()[1:], values.ravel()[:-1])[0, 1]) < 0.015


def test_normal():
    values = draw("RandomNormal", shape=[COUNT], mean=3.0, scale=2.0)
    below = [(values < 3 + 2 * deviations).mean() for deviations in (-2, -1, 0, 1, 2)]
    np.testing.assert_allclose(below, [0.0228, 0.1587, 0.5, 0.8413, 0.9772], atol=0.007)


def test_bernoulli():
    chances = np.array([0, 0.2, 1], np.float32)
    shares = draw("Bernoulli", Data(np.tile(chances, (COUNT, 1))), dtype=9).mean(0)
    assert (shares[0], shares[2]) == (0, 1)
    assert shares[1] == pytest.approx(0.2, abs=0.006)


def test_multinomial():
    logits = np.array([[-np.inf, 0, np.log(3), -np.inf], [100, 100, 100, 100]], np.float32)
    samples = draw("Multinomial", Data(logits), sample_size=COUNT)
    shares = [np.bincount(row, minlength=4) / COUNT for row in samples]
    assert samples.dtype == np.int32
    np.testing.assert_allclose(shares, [[0, 0.25, 0.75, 0], [0.25] * 4], atol=0.006)


def test_only_a_seed_makes_runs_repeat():
    def twice(**seed):
        prepared = backend.prepare(case("RandomUniform", shape=[16], **seed).build("static")[0])
        return [prepared.run([])[0].tolist() for _ in range(2)]

    seeded, reseeded, unseeded = twice(seed=1.0), twice(seed=2.0), twice()
    assert seeded[0] == seeded[1] != reseeded[0]
    assert unseeded[0] != unseeded[1]
