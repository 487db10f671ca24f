"""A large library's weights are written before its code is there."""

import stat
import zipfile

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import onnxkiln
from onnxkiln.driver.build import build
from onnxkiln.driver.request import InternalError, Request
from onnxkiln.linking import head_start, link_elf
from support.libraries import model_text

TABLE = np.random.default_rng(0).standard_normal((40_000, 64), np.float32)
ROWS = np.array([0, 39_999, 123])


@pytest.fixture(scope="module")
def model():
    graph = "g (int64[n] rows) => (float[n, 64] y) { y = Gather(table, rows) }"
    proto = onnx.parser.parse_model(model_text(graph).decode())
    proto.graph.initializer.append(numpy_helper.from_array(TABLE, "table"))
    return proto


@pytest.mark.parametrize("code_fits", [True, False])
def test_the_library_is_whole_and_nothing_else_is_left(model, tmp_path, monkeypatch, code_fits):
    fits, answers = link_elf.fits, []
    monkeypatch.setattr(link_elf, "fits", lambda *a: answers.append(fits(*a)) or answers[-1])
    if not code_fits:
        monkeypatch.setattr(head_start, "_RUNTIME_BYTES", 0)
    library = tmp_path / "model.so"
    assert build(Request(model), library).written
    assert answers == [code_fits]
    assert list(tmp_path.iterdir()) == [library] and library.stat().st_mode & stat.S_IXUSR
    np.testing.assert_array_equal(onnxkiln.load(library).run({"rows": ROWS})[0], TABLE[ROWS])


@pytest.mark.parametrize("has_head_start", [True, False])
def test_the_room_allows_for_arms_larger_pages(model, tmp_path, monkeypatch, has_head_start):
    if not has_head_start:
        monkeypatch.setattr(head_start, "_LEAST_WEIGHTS_PER_ROOM", 1000)
    onnxkiln.compile(model, target="aarch64").save(tmp_path / "model.so")
    assert 0 < (tmp_path / "model.so").read_bytes().find(TABLE.tobytes()) < 256 << 10


def test_a_bundle_holds_the_same_bytes(model, tmp_path):
    onnxkiln.compile(model).save(tmp_path / "model.so")
    onnxkiln.compile(model, emit="bundle").save(tmp_path / "model.zip")
    with zipfile.ZipFile(tmp_path / "model.zip") as bundle:
        assert bundle.read("model.so") == (tmp_path / "model.so").read_bytes()


def test_a_failed_link_leaves_the_old_library(model, tmp_path, monkeypatch):
    (library := tmp_path / "model.so").write_bytes(b"old")
    monkeypatch.setattr(link_elf, "_LIBRARY_FLAGS", ["--no-such-flag"])
    with pytest.raises(InternalError):
        build(Request(model), library)
    assert list(tmp_path.iterdir()) == [library] and library.read_bytes() == b"old"
