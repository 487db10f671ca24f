"""Seeded random graphs against ONNX Runtime. `ONNXKILN_TEST_SEEDS=1000` tries more of them."""

import os

import pytest

from support.kernels import TARGETS, assert_close
from support.peers import compiled, onnx_runtime
from support.random_graphs import RandomGraph

SIZES = ((1, 1, 1), (2, 7, 5), (1, 18, 33), (3, 4, 16))


@pytest.mark.parametrize("seed", range(int(os.environ.get("ONNXKILN_TEST_SEEDS", 40))))
def test_matches_onnx_runtime(seed):
    graph = RandomGraph(seed)
    content = graph.model().SerializeToString()
    target = [*(target.level for target in TARGETS[:-1]), "host"][seed % len(TARGETS)]
    library, session = compiled(content, target=target), onnx_runtime(content)
    for a, b, c in SIZES:
        feeds = graph.feeds(a=a, b=b, c=c)
        for got, want in zip(library.run(feeds), session.run(None, feeds), strict=True):
            assert_close(got, want, tolerance=2e-4)
