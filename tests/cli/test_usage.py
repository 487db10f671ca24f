"""Exit statuses, messages for wrong usage, and what the command imports."""

import errno
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest

import onnxkiln
from onnxkiln.cli import COMMANDS
from onnxkiln.passes import PASSES
from support.command_line import COMMAND, EXAMPLE


@pytest.mark.parametrize(
    ("arguments", "mention"),
    [
        ("", "COMMAND"),
        ("bake", "invalid choice"),
        ("compile missing.onnx", "No such file"),
        ("compile .", "not a regular file"),
        ("compile m.mlir --emit wasm", "invalid choice"),
        ("compile m.mlir --target z16", "--target: unknown target"),
        ("compile m.mlir --dim batch", "--dim: 'batch' is not of the form"),
        ("compile m.mlir --shape points:1x2", "separate sizes with commas"),
        ("compile m.mlir --tag a+b", "--tag"),
        ("compile m.mlir --ver", "unrecognized"),
        ("compile m.mlir -o .", "is a folder"),
        ("compile m.mlir -o no/such.so", "does not exist"),
        ("compile m.mlir --emit loops", "is an input"),
        ("compile m.mlir --inputs m.mlir", "--inputs is for"),
        ("compile m.mlir --data weights=missing.bin", "missing.bin"),
        ("check m.mlir --server ftp://", "not an http"),
        ("check m.mlir --server http://[:port", "not an http"),
        ("check m.mlir --retry-for soon", "whole number"),
        ("run m.mlir", "not a shared library"),
        ("run m.mlir --threads 0", "whole number"),
        ("serve --port 99999", "--port"),
        ("serve --max-upload-bytes much", "--max-upload-bytes"),
        ("worker", "database_url"),
    ],
)
def test_wrong_usage(cli, arguments, mention):
    Path("m.mlir").write_text(EXAMPLE.read_text())
    result = cli(*arguments.split())
    assert (result.status, result.out) == (2, "")
    assert mention in result.err
    assert os.listdir() == ["m.mlir"]


def test_a_wrong_setting_names_its_variable_and_a_flag_overrides_it(cli, monkeypatch):
    monkeypatch.setenv("ONNXKILN_PORT", "eighty")
    assert "ONNXKILN_PORT: " in cli("serve").err
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = str(taken.getsockname()[1])
        command = [*COMMAND, "serve", "--port", port, "--data-dir", "data"]
        result = subprocess.run(command, capture_output=True, text=True, timeout=240)
    assert result.returncode == 2
    assert f"cannot listen on 127.0.0.1, port {port}" in result.stderr


def test_a_fault_of_ours_is_status_3(cli, monkeypatch):
    monkeypatch.setitem(PASSES, "simplify", lambda *_, **__: 1 / 0)
    result = cli("compile", EXAMPLE)
    assert result.status == 3
    assert "error[internal-error]" in result.err
    assert "ZeroDivisionError" in result.err


def test_a_full_disk_is_status_3(cli, monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "replace", refuse)
    result = cli("compile", EXAMPLE, "--emit", "imported")
    assert (result.status, os.listdir()) == (3, [])
    assert "No space left" in result.err


def test_the_output_may_be_a_named_pipe(cli):
    os.mkfifo("pipe")
    with open(os.open("pipe", os.O_RDONLY | os.O_NONBLOCK)) as pipe:
        assert cli("compile", EXAMPLE, "--emit", "imported", "-o", "pipe").status == 0
        assert '"onnx.Softmax"' in pipe.read()


def test_a_failed_verification_is_status_1(cli, monkeypatch):
    run = onnxkiln.Model.run
    monkeypatch.setattr(onnxkiln.Model, "run", lambda *given: [y + 1 for y in run(*given)])
    result = cli("compile", EXAMPLE, "--verify")
    assert result.status == 1
    assert "DIFFERS" in result.out


def test_a_reader_that_leaves_is_no_error():
    reader, writer = os.pipe()
    os.close(reader)
    command = [*COMMAND, "compile", EXAMPLE, "--emit", "imported", "-o", "-"]
    result = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE, timeout=240)
    os.close(writer)
    assert (result.returncode, result.stderr) == (141, b"")


@pytest.mark.parametrize(
    ("code", "unwanted"),
    [
        ("pass", "numpy pydantic dbos"),
        (f"main(['compile', {str(EXAMPLE)!r}])", "dbos fastapi httpx onnxruntime rich.console"),
    ],
    ids=["the script", "a compile"],
)
def test_slow_imports_are_avoided(code, unwanted):
    script = f"import sys; from onnxkiln.cli import main; {code}; print(*sys.modules)"
    imported = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not set(imported) & set(unwanted.split())


@pytest.mark.parametrize("command", COMMANDS)
def test_help(cli, command):
    result = cli(command, "--help")
    assert result.status == 0
    assert f"usage: onnxkiln {command}" in result.out
