"""A library of the default target holds code for several CPUs, and chooses on load."""

import platform
from pathlib import Path

import numpy as np
import pytest

import onnxkiln
from onnxkiln.target import resolve_target
from support.kernels import HOST, TARGETS
from support.libraries import build_program, compile_to, run_program, unpack_bundle
from support.programs import require_program

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="needs an x86-64 machine")

CLIENT = Path(__file__).with_name("clients") / "chosen.c"
PRODUCTS = """g (float[N, 64] x) => (int32 y) <int64[2] size = {64, 64}> {
    w = ConstantOfShape <value = float[1] {2}> (size)
    p = MatMul(x, w)
    codes = Cast <to = 2> (p)
    v = ConstantOfShape <value = int8[1] {-3}> (size)
    q = MatMulInteger(codes, v)
    y = ReduceSum <keepdims = 0> (q)
}"""
ONES, EXPECTED = {"x": np.ones((40, 64), np.float32)}, 40 * 64 * 64 * 128 * -3
USABLE = [target.name for target in TARGETS if target.cpus[0] in resolve_target(None).cpus]


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    return unpack_bundle(tmp_path_factory.mktemp("bundle"), PRODUCTS, target=None)


def test_the_best_code_is_chosen(bundle, monkeypatch):
    monkeypatch.delenv("ONNXKILN_CPU", raising=False)
    library = onnxkiln.load(bundle / "model.so")
    assert (library.cpu, library.run(ONES)) == (HOST.name, [EXPECTED])


@pytest.mark.parametrize("limit", USABLE)
def test_the_environment_can_ask_for_less(bundle, monkeypatch, limit):
    monkeypatch.setenv("ONNXKILN_CPU", limit)
    library = onnxkiln.load(bundle / "model.so")
    assert (library.cpu, library.run(ONES)) == (limit, [EXPECTED])


@pytest.mark.parametrize("limit", ("x86-64-v2", "avx2", "x86-64-v3+"))
def test_a_limit_that_cannot_be_kept_is_refused(bundle, monkeypatch, limit):
    monkeypatch.setenv("ONNXKILN_CPU", limit)
    library = onnxkiln.load(bundle / "model.so")
    assert library.cpu is None
    with pytest.raises(onnxkiln.RunError, match="ONNXKILN_CPU must name x86-64-v3 or a higher"):
        library.run(ONES)


def test_it_runs_on_a_haswell(bundle):
    program = build_program(bundle, CLIENT, "-l:model.so")
    # Less what qemu cannot emulate, and would warn of.
    haswell = "Haswell-noTSX,-pcid,-x2apic,-tsc-deadline,-invpcid"
    printed = run_program(require_program("qemu-x86_64"), "-cpu", haswell, program)
    assert printed == f"x86-64-v3 {EXPECTED}\n"


def test_a_tagged_object_chooses_too(bundle, tmp_path):
    compile_to(tmp_path / "model.o", PRODUCTS, target=None, emit="obj", tag="t")
    program = build_program(tmp_path, CLIENT, f"-I{bundle}", "model.o", "-lm")
    assert run_program(program, env={}) == f"{HOST.name} {EXPECTED}\n"


def test_the_loops_dump_keeps_every_version(tmp_path):
    text = compile_to(tmp_path / "dump", PRODUCTS, target=None, emit="loops").read_text()
    assert all(f'kiln.cpu = "{cpu.name}"' in text for cpu in resolve_target(None).cpus[1:4])
    onnxkiln.compile(tmp_path / "dump").save(tmp_path / "model.so")
    assert onnxkiln.load(tmp_path / "model.so").run(ONES) == [EXPECTED]
