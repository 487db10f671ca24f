"""The command on a Mac or on Windows, played by a Python that lacks what either of them lacks."""

import io
import subprocess
import sys
from pathlib import Path

import pytest

import onnxkiln
from onnxkiln.cli import main
from support.command_line import EXAMPLE
from support.libraries import model_text

SCRIPT = """
import mmap, os, platform, signal, sys
system, machine, *arguments = sys.argv[1:]
platform.system, platform.machine = lambda: system, lambda: machine
import subprocess, asyncio, ssl  # these choose by the real system
sys.modules |= dict.fromkeys(("fcntl", "resource", "termios", "grp", "llvmlite"))
del os.sched_getaffinity, os.memfd_create, os.fork, signal.SIGPIPE, mmap.PROT_READ
from onnxkiln.cli import main
sys.exit(main(arguments))
"""


def command(system, machine, *arguments):
    line = [sys.executable, "-c", SCRIPT, system, machine, *arguments]
    return subprocess.run(line, capture_output=True, text=True, timeout=300)


@pytest.mark.parametrize(
    ("system", "machine", "file", "start"),
    [
        ("Darwin", "arm64", "classifier.dylib", b"\xcf\xfa\xed\xfe\x0c"),
        ("Windows", "AMD64", "classifier.dll", b"MZ"),
    ],
)
def test_host_is_the_clients_own_platform(server, system, machine, file, start):
    done = command(system, machine, "compile", EXAMPLE, "--target", "host")
    assert done.returncode == 0, done.stderr
    assert Path(file).read_bytes().startswith(start)


def test_a_host_without_libraries_is_refused(server):
    done = command("Windows", "ARM64", "compile", EXAMPLE, "--target", "host")
    assert done.returncode == 2 and "no windows library for aarch64" in done.stderr


def test_a_run_needs_nothing_of_linux():
    onnxkiln.compile(EXAMPLE, target="host").save("model.so")
    done = command("Darwin", "arm64", "run", "model.so")
    assert done.returncode == 0 and "output probabilities" in done.stdout, done.stderr


def test_a_check_needs_no_server():
    done = command("Windows", "AMD64", "check", EXAMPLE)
    assert (done.returncode, done.stderr) == (0, "checked 1 model: 0 errors, 0 warnings\n")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("compile", EXAMPLE), "use --server"),
        (("serve",), "`serve` needs Linux"),
    ],
)
def test_what_cannot_be_done_there_says_why(arguments, message):
    done = command("Darwin", "arm64", *arguments)
    assert done.returncode == 2 and message in done.stderr


@pytest.mark.parametrize("format", ["text", "github"])
def test_check_through_a_pipe_in_a_windows_code_page(format, monkeypatch):
    Path("m.onnxtxt").write_bytes(model_text('g (float x) => (float y) { ["层é"] y = Add(x) }'))
    monkeypatch.setattr("sys.stdout", pipe := io.TextIOWrapper(io.BytesIO(), "cp1252"))
    assert main(["check", "m.onnxtxt", "--format", format]) == 1
    assert r"\u5c42é" in pipe.buffer.getvalue().decode("cp1252")
