"""The cache of what sessions have compiled."""

import os
import pty
import shutil
import subprocess
import sys

import pytest

import onnxkiln
from onnxkiln.linking import toolchain
from onnxkiln.target import resolve_target
from support.sessions import ONES, save_scaling

START = """if True:
    import sys, time, onnxkiln
    from onnxkiln import api
    compile = api.compile
    api.compile = lambda *a, **k: print("compiling") or time.sleep(1) or compile(*a, **k)
    print(onnxkiln.InferenceSession(sys.argv[1]).run(None, {"x": [1, 1]})[0])
"""


@pytest.fixture
def result(tmp_path, cache, compiles):
    """Of a model that scales by `factor`, and how many compiles there have been."""

    def run(factor, **options):
        session = onnxkiln.InferenceSession(save_scaling(tmp_path / "m.onnx", factor), **options)
        assert session.run(None, ONES)[0].tolist() == [factor] * 2
        return len(compiles)

    return run


@pytest.fixture
def environment(cache):
    warm = toolchain.link_inputs(resolve_target(None)).folder
    shutil.copytree(warm, cache / warm.name)
    return {**os.environ, "ONNXKILN_CACHE_DIR": str(cache), "TERM": "xterm"}


def test_a_model_is_compiled_again_only_if_it_must_be(result, cache):
    assert [result(2), result(2)] == [1, 1]
    # Only its external data differs.
    assert [result(3), result(3), result(2), result(3, precision="strict")] == [2, 2, 2, 3]
    (stale := cache / "models" / "stale").mkdir()
    os.utime(stale, (0, 0))
    for file in [*cache.glob("models/*/*.so"), *cache.glob("models/*/*.json")]:
        file.write_bytes(file.read_bytes()[: file.stat().st_size // 2])
    assert [result(3), result(3)] == [4, 4]
    assert not stale.exists()


def test_the_libraries_used_longest_ago_make_room(result, cache, monkeypatch):
    result(1)
    (library,) = cache.glob("models/*/*.so")
    limit = library.stat().st_size * 5 // 2
    monkeypatch.setenv("ONNXKILN_MODEL_CACHE_BYTES", str(limit))
    assert [result(2), result(1), result(3), result(1), result(2)] == [2, 2, 3, 3, 4]
    assert sum(file.stat().st_size for file in cache.glob("models/*/*")) <= limit
    monkeypatch.setenv("ONNXKILN_MODEL_CACHE_BYTES", "1kB")
    assert [result(4), result(4)] == [5, 6]
    monkeypatch.setenv("ONNXKILN_MODEL_CACHE_BYTES", "plenty")
    with pytest.raises(ValueError, match="ONNXKILN_MODEL_CACHE_BYTES is 'plenty'"):
        result(5)


def test_a_library_for_the_whole_architecture_serves_any_session(result):
    assert [result(2, target=None), result(2), result(2, target="host")] == [1, 1, 2]


def test_a_cache_that_cannot_be_written(result, cache):
    cache.touch()
    assert [result(5), result(5)] == [1, 2]


def test_processes_that_start_together_share_one_compile(tmp_path, environment):
    command = [sys.executable, "-c", START, save_scaling(tmp_path / "m.onnx", 2)]
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    processes = [subprocess.Popen(command, env=environment, **streams) for _ in range(3)]
    printed = sorted(each.communicate(timeout=120)[0] for each in processes)
    assert printed == ["[2. 2.]\n", "[2. 2.]\n", "compiling\n[2. 2.]\n"]


def test_a_terminal_shows_the_first_compile(tmp_path, environment):
    command = [sys.executable, "-c", START, save_scaling(tmp_path / "m.onnx", 2).name]
    screen, terminal = pty.openpty()
    streams = {"stdout": subprocess.DEVNULL, "stderr": terminal}
    with subprocess.Popen(command, env=environment, cwd=tmp_path, **streams):
        os.close(terminal)
        shown = b""
        with open(screen, "rb", 0) as output, pytest.raises(OSError, match="Input/output"):
            while True:  # until the process has closed it
                shown += output.read(4096)
    assert b"onnxkiln: m.onnx: compiling it, once" in shown
