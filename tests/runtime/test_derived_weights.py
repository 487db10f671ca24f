"""Winograd's filters are not stored: a library's first run derives them from the plain ones."""

import gc
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import onnxkiln
from support.retraining import assert_computes, normal, with_weights

GRAPH = """g (float[1, 256, 16, 16] x) => (float[1, 256, 16, 16] y) {
    a = Conv(x, mix)
    y = Conv<pads = [1, 1, 1, 1]>(a, w)
}"""
FEEDS = normal(0, x=(1, 256, 16, 16))


def network(seed):
    return with_weights(GRAPH, **normal(seed, mix=(256, 256, 1, 1), w=(256, 256, 3, 3)))


def unshared_megabytes():
    return int(re.search(r"RssAnon:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


@pytest.fixture(scope="module")
def library():
    return onnxkiln.compile(network(1), target="host")


@pytest.mark.parametrize(("precision", "share", "error"), [("f32", 1.1, 1e-5), ("i16", 0.6, 3e-3)])
def test_a_library_holds_only_the_plain_filters(precision, share, error, tmp_path):
    model, options = network(1), {"precision": precision, "target": "host"}
    dump = onnxkiln.compile(model, emit="fused", elide=True, **options).save(tmp_path / "dump")
    assert "kiln.defer" in dump.read_text()
    path = onnxkiln.compile(model, **options).save(tmp_path / "model.so")
    assert path.stat().st_size < share * model.ByteSize()
    loaded = onnxkiln.load(path)
    first, second = loaded.run(FEEDS), loaded.run(FEEDS)
    assert_computes(first, model, FEEDS, error)
    np.testing.assert_array_equal(first, second)


def test_first_runs_may_overlap(library):
    want = onnxkiln.load(library).run(FEEDS)
    for _ in range(3):
        model, barrier = onnxkiln.load(library, threads=2), threading.Barrier(6)

        def run(_, model=model, barrier=barrier):
            barrier.wait()
            return model.run(FEEDS)

        with ThreadPoolExecutor(6) as pool:
            for got in pool.map(run, range(6)):
                np.testing.assert_array_equal(got, want)


def test_they_go_with_their_library(library):
    onnxkiln.load(library).run(FEEDS)
    before = unshared_megabytes()
    for _ in range(10):
        onnxkiln.load(library).run(FEEDS)
        gc.collect()
    assert unshared_megabytes() < before + 30  # each load derives 9 MB


def test_each_entry_has_its_own(tmp_path):
    models = {"first": network(1), "second": network(2)}
    for name, model in models.items():
        (tmp_path / f"{name}.onnx").write_bytes(model.SerializeToString())
    both = onnxkiln.load(onnxkiln.compile(sorted(tmp_path.glob("*.onnx")), target="host"))
    for name in ("second", "first", "second"):
        assert_computes(both.entries[name].run(FEEDS), models[name], FEEDS)
