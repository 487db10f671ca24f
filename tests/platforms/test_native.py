"""Libraries for Windows and for musl, from C."""

import re

import numpy as np
import pytest

import onnxkiln
from support.kernels import HOST
from support.libraries import model_text, run_program
from support.platforms import CLIENTS, unpack
from support.programs import require_program

DOUBLING = model_text("g (float[N, 512] x) => (float[N, 512] y) { y = Add(x, x) }")
FEEDS = {"x": np.arange(1024, dtype=np.float32).reshape(2, 512)}
on_both = pytest.mark.parametrize("system", ["wine", "musl"], indirect=True)


@pytest.fixture(scope="module")
def bundles(tmp_path_factory):
    return {
        name: unpack(tmp_path_factory.mktemp(name), DOUBLING, platform=name, tag="mine")
        for name in ("windows", "linux-musl")
    }


@pytest.fixture
def bundle(system, bundles):
    return bundles[dict(system.options)["platform"]]


@on_both
def test_the_example_runs(system, bundle):
    printed = system.start(system.build(bundle, "example.c"), "3")
    assert printed.endswith("output 0: 3x512xfloat\n")


@on_both
def test_code_is_chosen_on_load(system, bundle):
    for limit, chosen in (("", HOST.name), ("x86-64-v3", "x86-64-v3")):
        (y,) = system.run(bundle, FEEDS, ONNXKILN_CPU=limit)
        assert system.cpu == chosen and (y == 2 * FEEDS["x"]).all()
    with pytest.raises(onnxkiln.RunError, match="ONNXKILN_CPU must name x86-64-v3"):
        system.run(bundle, FEEDS, ONNXKILN_CPU="x86-64-v2")


def test_threads_and_unloading_on_windows(wine, bundles):
    program = wine.build(bundles["windows"], CLIENTS / "windows_lifecycle.c", link=False)
    assert wine.start(program) == ""


def test_threads_and_fork_on_musl(musl, bundles):
    assert musl.start(musl.build(bundles["linux-musl"], CLIENTS / "musl_lifecycle.c")) == ""


def test_a_dll_needs_only_windows_itself(bundles):
    dump = run_program(
        require_program("llvm-readobj-19"), "--coff-imports", bundles["windows"] / "model.dll"
    )
    needed = re.findall(r"Name: (\S+)", dump)
    assert needed and all(re.match(r"KERNEL32\.dll|api-ms-win-", name) for name in needed)


@pytest.mark.parametrize(("target", "machine"), [("x86-64", "X86-64"), ("aarch64", "AArch64")])
def test_a_musl_library_needs_only_musl(tmp_path, target, machine):
    onnxkiln.compile(DOUBLING, platform="linux-musl", target=target).save(tmp_path / "model.so")
    dump = run_program(require_program("readelf"), "-hdVW", tmp_path / "model.so")
    assert re.findall(r"NEEDED.*\[(.*)\]", dump) == ["libc.so"]
    assert machine in dump and "GLIBC" not in dump


def test_an_object_for_musl_links_statically(musl, bundles, tmp_path):
    onnxkiln.compile(DOUBLING, platform="linux-musl", emit="obj", tag="mine").save(tmp_path / "m.o")
    program = musl.build(
        bundles["linux-musl"], "example.c", tmp_path / "m.o", "-static", link=False
    )
    assert musl.start(program, "3").endswith("output 0: 3x512xfloat\n")


@pytest.mark.parametrize(
    ("name", "file", "message"),
    [
        ("windows", "model.dll", "compiled for Windows, and this is Linux"),
        ("linux-musl", "model.so", "linux-musl for musl"),
    ],
)
def test_the_loader_here_says_what_they_are_for(bundles, name, file, message):
    with pytest.raises(onnxkiln.RunError, match=message):
        onnxkiln.load(bundles[name] / file)
