"""What a usual compile leaves unloaded. It is listed, not timed."""

import importlib
import sys

import pytest

from onnxkiln import ops
from onnxkiln.basics.postponing import postpone
from onnxkiln.cli.seldom_used import SELDOM_USED
from support.command_line import assert_is_the_example, save_example
from support.libraries import run_program

LISTS_WHAT_RAN = """
import os, sys
from onnxkiln.cli import main

def leave(status):
    print(*(name for name, each in sys.modules.items() if "__builtins__" in vars(each)), flush=True)
    end(status)

end, os._exit = os._exit, leave
main()
"""


def test_a_usual_compile_runs_none_of_the_seldom_used_modules(tmp_path):
    model, library = save_example(tmp_path / "model.onnx"), tmp_path / "model.so"
    command = ["compile", "-q", model, "-o", library]
    ran = set(run_program(sys.executable, "-c", LISTS_WHAT_RAN, *command).split())
    assert_is_the_example(library)
    assert "onnxkiln.driver.pipeline" in ran
    assert ran & {*SELDOM_USED, "pydantic", "onnxkiln.ops.attention"} == set()


def test_no_rare_family_defines_a_version_of_a_common_operator():
    """It would be missed until something else had loaded that family."""
    for versions in ops.all_operators().values():
        families = {each.function.__module__.split(".")[2] for each in versions}
        assert len(families) == 1 or families <= set(ops._COMMON_FAMILIES)


@pytest.fixture
def package(tmp_path, monkeypatch):
    (folder := tmp_path / "late").mkdir()
    (folder / "__init__.py").write_text("from late.core import *\nfrom late import extra\nown = 1")
    (folder / "core.py").write_text("exported = 2")
    (folder / "extra.py").write_text("rare = 3")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "meta_path", list(sys.meta_path))
    postpone({"late": "late.core", "late.extra": None})
    yield importlib.import_module("late")
    for name in ("late", "late.core", "late.extra"):
        sys.modules.pop(name, None)


def test_a_postponed_module_runs_when_it_is_first_used(package):
    from late import exported, extra

    assert exported == 2 and "own" not in vars(package) and "rare" not in vars(extra)
    assert (package.own, extra.rare) == (1, 3)
    assert not hasattr(package, "absent") and not hasattr(extra, "absent")
