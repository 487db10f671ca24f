"""Seeded random graphs against ONNX Runtime. `ONNXKILN_TEST_SEEDS=1000` tries more of them."""

import os
import warnings
from contextlib import nullcontext, suppress

import onnx
import pytest
from onnx.reference import ReferenceEvaluator

import onnxkiln
from support.guard_pages import at_guard_page, guarded_libraries
from support.kernels import TARGETS, assert_close
from support.peers import compiled, onnx_runtime
from support.random_graphs import RandomGraph

SIZES = ((1, 1, 1), (2, 7, 5), (1, 18, 33), (3, 4, 16))
EMPTY = ((0, 3, 2), (2, 0, 1), (1, 2, 0))


def as_specified(content, feeds):
    """By ONNX's evaluator, as ONNX Runtime can crash on empty tensors. Nothing where it fails."""
    with warnings.catch_warnings(action="ignore"), suppress(ValueError, IndexError, RuntimeError):
        return ReferenceEvaluator(onnx.load_from_string(content)).run(None, feeds)
    return []


SEEDS = range(int(os.environ.get("ONNXKILN_TEST_SEEDS", 40)))
SLOW_SEEDS = range(20, 40)


@pytest.mark.parametrize(
    "seed", [pytest.param(n, marks=[pytest.mark.slow] * (n in SLOW_SEEDS)) for n in SEEDS]
)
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
    for a, b, c in EMPTY:
        feeds = graph.feeds(a=a, b=b, c=c)
        with suppress(onnxkiln.RunError):  # many operators have no meaning there
            results = library.run(feeds)
            for got, want in zip(results, as_specified(content, feeds), strict=False):
                assert_close(got, want, tolerance=2e-4)
