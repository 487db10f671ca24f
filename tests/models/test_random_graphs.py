"""Seeded random graphs against ONNX Runtime. `ONNXKILN_TEST_SEEDS=1000` tries more of them."""

import os
from contextlib import nullcontext

import pytest

from support.guard_pages import at_guard_page, guarded_libraries
from support.kernels import TARGETS, assert_close
from support.peers import compiled, onnx_runtime
from support.random_graphs import RandomGraph

SIZES = ((1, 1, 1), (2, 7, 5), (1, 18, 33), (3, 4, 16))


@pytest.mark.parametrize("seed", range(int(os.environ.get("ONNXKILN_TEST_SEEDS", 40))))
def test_matches_onnx_runtime(seed):
    graph = RandomGraph(seed)
    content = graph.model().SerializeToString()
    target = [*(target.name for target in TARGETS), None][seed % (len(TARGETS) + 1)]
    # Guard pages give each tensor memory of its own, so some graphs try the arena instead.
    with guarded_libraries() if seed % 7 else nullcontext():
        library, session = compiled(content, target=target), onnx_runtime(content)
    for a, b, c in SIZES:
        feeds = {name: at_guard_page(x) for name, x in graph.feeds(a=a, b=b, c=c).items()}
        for got, want in zip(library.run(feeds), session.run(None, feeds), strict=True):
            assert_close(got, want, tolerance=2e-4)
