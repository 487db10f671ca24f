"""The examples of docs/reference/c.md and docs/reference/python.md, as they are written."""

import re
import sys
from pathlib import Path

import numpy as np
import pytest

import onnxkiln
from support.libraries import build_program, run_program
from support.programs import require_program

ROOT = Path(__file__).parents[2]


def example(page, language, position=0):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.S)[
        position
    ]


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bundle")
    model = ROOT / "examples" / "classifier.onnxtxt"
    onnxkiln.compile(model, emit="bundle", target="host").save(folder / "b.zip")
    run_program(sys.executable, "-m", "zipfile", "-e", "b.zip", ".", cwd=folder)
    return folder


def test_c(bundle):
    (bundle / "main.c").write_text(example("reference/c.md", "c"))
    printed = run_program(build_program(bundle, "main.c", "-l:model.so"))
    assert printed.startswith("3x2xfloat: [[0.999")


def test_python(tmp_path, monkeypatch):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    monkeypatch.chdir(tmp_path)
    exec(example("reference/python.md", "python"), names := {})
    assert names["probabilities"].argmax(axis=1).tolist() == [0, 1]


def test_python_session(tmp_path, monkeypatch):
    monkeypatch.setattr("onnxkiln.library_cache.cache_folder", lambda: tmp_path)
    monkeypatch.chdir(ROOT)
    exec(example("reference/python.md", "python", 1), names := {})
    assert names["probabilities"].argmax(axis=1).tolist() == [0, 1]


@pytest.mark.parametrize(("file", "tool"), [("classify.rs", "rustc"), ("classify.go", "go")])
def test_other_languages(bundle, file, tool):
    require_program(tool)
    (bundle / file).write_text((ROOT / "examples" / file).read_text())
    (command,) = (
        line for line in example("reference/c.md", "sh", 1).splitlines() if line.startswith(tool)
    )
    printed = run_program("sh", "-c", command, cwd=bundle)
    inside = 1 / (1 + np.exp(8 * (np.array([0, 0.5, 3]) - 1)))  # from |x| + |y|
    values = [float(word) for word in re.findall(r"[\d.e-]+", printed)]
    np.testing.assert_allclose(values, np.stack([inside, 1 - inside], 1).ravel(), atol=1e-6)
