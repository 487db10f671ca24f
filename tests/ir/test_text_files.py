"""Runs the `// RUN:` lines of every .mlir file under tests/: text in, text out."""

import io
import re
import shlex
from pathlib import Path

import pytest
from filecheck.matcher import Matcher
from filecheck.options import parse_argv_options

from onnxkiln.cli import main

TESTS = Path(__file__).parents[1]
RUNS = [
    pytest.param(path, line, id=f"{path.relative_to(TESTS)}-{number}")
    for path in sorted(TESTS.rglob("*.mlir"))
    for number, line in enumerate(re.findall(r"// RUN: (.*)", path.read_text(encoding="utf-8")))
]


@pytest.mark.parametrize(("path", "line"), RUNS)
def test_text(path, line, capsys, monkeypatch):
    """Both programs run in this process, as starting them would take longer than the test."""
    opt, *checks = (
        shlex.split(part.replace("%s", shlex.quote(str(path)))) for part in line.split("|")
    )
    assert opt[0] == "onnxkiln"
    status, printed = main(opt[1:]), capsys.readouterr()
    assert status == 0, printed.err
    for check in checks:
        assert check[0] == "filecheck"
        monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(printed.out.encode())))
        assert Matcher.from_opts(parse_argv_options(check)).run() == 0, capsys.readouterr().err
