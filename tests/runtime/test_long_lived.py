"""A library in a program that runs for long: signals, memory, and a file that changes."""

import contextlib
import multiprocessing
import os
import platform
import re
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import onnxkiln
from onnxkiln import RunError
from support.libraries import (
    COUNTING,
    build_program,
    compile_to,
    model_text,
    run_program,
    unpack_bundle,
)
from support.programs import require_program

MEGABYTE = 1 << 20
ROWS = 4096
SORTING = """g (float[N] x) => (float[1] y) <int64[1] one = {1}, int64 first = {0}> {
    sums = CumSum(x, first)
    y, at = TopK(sums, one)
}"""
PRODUCTS = """g (float[N, N] x) => (float[N, N] y) {
    p0 = Identity(x)
    PRODUCTS
    y = Identity(p200)
}""".replace("PRODUCTS", "\n".join(f"p{i + 1} = MatMul(p{i}, x)" for i in range(200)))


class Alarm(Exception):
    pass


@contextlib.contextmanager
def alarm_after(seconds, *, raises=True):
    def ring(number, frame):
        rung.append(number)
        if raises:
            raise Alarm

    rung, before = [], signal.signal(signal.SIGALRM, ring)
    signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        yield rung
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)


def megabytes(kind):
    return int(re.search(rf"{kind}:\s+(\d+)", Path("/proc/self/status").read_text())[1]) // 1024


def load(graph, **options):
    return onnxkiln.load(onnxkiln.compile(model_text(graph), target="host"), **options)


def save_table(path, start):
    """A library of 16 MB, whose row i holds start + i."""
    text = model_text("g (int64[N] at) => (float[N, 1024] y) { y = Gather(table, at) }")
    model = onnx.parser.parse_model(text.decode())
    table = np.arange(start, start + ROWS, dtype=np.float32)[:, None].repeat(1024, 1)
    model.graph.initializer.append(onnx.numpy_helper.from_array(table, "table"))
    return onnxkiln.compile(model, target="host").save(path)


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    return save_table(tmp_path_factory.mktemp("table") / "table.so", 0)


@pytest.mark.parametrize(
    ("graph", "endless", "brief"),
    [
        (COUNTING, {"n": 2**62}, {"n": 3}),
        (PRODUCTS, {"x": np.eye(2048, dtype=np.float32)}, {"x": np.float32([[1]])}),
    ],
    ids=["loop", "kernels"],
)
def test_a_signal_ends_a_run(graph, endless, brief):
    model = load(graph)
    (expected,) = model.run(brief)
    for _ in range(2):
        with pytest.raises(Alarm), alarm_after(0.05):
            model.run(endless)
        assert model._library.last_error() == b"the run was cancelled"
        assert model.run(brief)[0] == expected


def test_a_handler_that_returns_lets_the_run_finish():
    model, trips = load(COUNTING), 2**20
    while True:
        with alarm_after(0.15, raises=False) as rung:
            assert model.run({"n": trips})[0] == trips
        if rung:
            break
        trips *= 4


def test_a_signal_just_after_a_run_leaks_no_output(monkeypatch):
    model = load("g (float[N] x) => (float[N] a, float[N] b) { a = Neg(x) b = Abs(x) }")
    x, run = np.ones(10 * MEGABYTE, np.float32), model._run

    def interrupted(*arguments):
        run(*arguments)
        raise KeyboardInterrupt

    monkeypatch.setattr(model, "_run", interrupted)
    before = megabytes("RssAnon")
    for _ in range(4):
        with pytest.raises(KeyboardInterrupt):
            model.run({"x": x})
    assert megabytes("RssAnon") < before + 40


def test_c_can_cancel_a_run(tmp_path):
    (unpack_bundle(tmp_path, COUNTING) / "main.c").write_text("""
        #include <errno.h>
        #include "model.h"
        static bool second_time(void *calls) { return ++*(int *)calls == 2; }
        int main(void) {
            int calls = 0;
            OMTensor *n = omTensorCreate(&(int64_t){INT64_MAX}, NULL, 0, ONNX_TYPE_INT64);
            kiln_set_cancel_check(second_time, &calls);
            if (run_main_graph(omTensorListCreate(&n, 1)) || errno != ECANCELED) return 1;
            printf("%s after %d checks", kiln_last_error(), calls);
        }""")
    program = build_program(tmp_path, "main.c", "-l:model.so")
    assert run_program(program) == "the run was cancelled after 2 checks"


def test_the_arena_shrinks_after_one_huge_input():
    model = load(SORTING)
    huge, small = np.ones(16 * MEGABYTE, np.float32), np.ones(9, np.float32)
    before = megabytes("RssAnon")
    for _ in range(2):  # it stays while such inputs keep coming
        model.run({"x": huge})
        model.run({"x": small})
        assert megabytes("RssAnon") > before + 50
    for _ in range(4):
        assert model.run({"x": small})[0] == 9
    assert megabytes("RssAnon") < before + 16


def test_a_library_leaves_the_settings_of_malloc_alone(table):
    assert "mallopt" not in run_program(require_program("nm"), "--dynamic", table)


def unshared_megabytes():
    return megabytes("RssAnon") + megabytes("RssShmem")


def read_every_row(model):
    for start in range(0, ROWS, 64):
        (rows,) = model.run({"at": np.arange(start, start + 64)})
        assert (rows == np.arange(start, start + 64)[:, None]).all()
    return id(model)


def test_every_load_of_a_file_shares_its_weights(table):
    before = unshared_megabytes()
    models = [onnxkiln.load(table, threads) for threads in (1, 1, 2, 2)]
    for model in models:
        read_every_row(model)
    assert len({model._library.name for model in models}) == 4
    assert unshared_megabytes() < before + 16


@pytest.mark.skipif(platform.libc_ver()[1].split(".") < ["2", "35"], reason="it ignores alignment")
def test_weights_lie_where_they_can_take_huge_pages(table):
    model = onnxkiln.load(table)
    mappings = re.findall(
        rf"(?m)^(\w+)-\S+ \S+ (\w+) .*{table}$", Path("/proc/self/maps").read_text()
    )
    assert model and mappings
    for address, offset in mappings:
        assert (int(address, 16) - int(offset, 16)) % (2 * MEGABYTE) == 0


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_pool_runs_the_model_that_it_inherits(table):
    model = onnxkiln.load(table)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.map_async(read_every_row, [model] * 2, 1).get(60) == [id(model)] * 2


def test_a_file_that_is_written_into_gives_no_wrong_result(table, tmp_path):
    path = save_table(tmp_path / "model.so", 1)
    model = onnxkiln.load(path)
    path.write_bytes(table.read_bytes())
    with pytest.raises(RunError, match=r"model\.so was written into while it was loaded"):
        model.run({"at": [0]})
    assert onnxkiln.load(path).run({"at": [0]})[0][0, 0] == 0


def test_loading_where_no_file_can_be_run(table, tmp_path):
    """As under conda-forge's Python, which lacks `os.memfd_create`."""
    small, folder = compile_to(tmp_path / "small.so", COUNTING), tmp_path / "noexec"
    folder.mkdir()
    unshare = [require_program("unshare"), "--map-root-user", "--mount", "sh", "-ec"]
    mount = f"mount -t tmpfs -o noexec tmpfs {folder}"
    if subprocess.run([*unshare, mount], capture_output=True).returncode:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("this user cannot mount a folder")
    script = """if True:
        import os, onnxkiln
        vars(os).pop("memfd_create", None)
        small, large = onnxkiln.load("small.so"), onnxkiln.load("table.so")
        print(small.run({"n": 3})[0], large.run({"at": [7]})[0][0, 0])
    """
    shell = f'{mount}; cd {folder}; cp {small} {table} .; TMPDIR=$PWD exec "$0" -c "$1"'
    assert run_program(*unshare, shell, sys.executable, script) == "3 7.0\n"
