"""The first examples of docs/c.md and docs/python.md, as they are written."""

import re
import sys
from pathlib import Path

import onnxkiln
from support.libraries import build_program, run_program

ROOT = Path(__file__).parents[2]


def first_example(page, language):
    return re.search(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.S)[1]


def test_c(tmp_path):
    model = ROOT / "examples" / "classifier.onnxtxt"
    onnxkiln.compile(model, emit="bundle", target="host").save(tmp_path / "b.zip")
    run_program(sys.executable, "-m", "zipfile", "-e", "b.zip", ".", cwd=tmp_path)
    (tmp_path / "main.c").write_text(first_example("c.md", "c"))
    printed = run_program(build_program(tmp_path, "main.c", "-l:model.so"))
    assert printed.startswith("3x2xfloat: [[0.999")


def test_python(tmp_path, monkeypatch):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    monkeypatch.chdir(tmp_path)
    exec(first_example("python.md", "python"), names := {})
    assert names["probabilities"].argmax(axis=1).tolist() == [0, 1]
