"""Targets, the linker's cache, and what a library asks of the system."""

import hashlib
import json
import os
import platform
import re
import shutil
import sys
import zipfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import pytest

import onnxkiln
from onnxkiln.codegen.object_cache import cached_object_code
from onnxkiln.linking import toolchain
from onnxkiln.target import LEVELS, resolve_target
from support.libraries import build_program, compile_to, model_text, run_program, unpack_bundle
from support.programs import require_program

CLIENT = Path(__file__).with_name("clients") / "product.c"
PRODUCT = """g (float[N, 3] x) => (float[N, 2] y) <float[3, 2] w = {1, 2, 3, 4, 5, -6}> {
    p = MatMul(x, w)
    y = Relu(p)
}"""
EXPECTED = "[[13, 0], [40, 0]]\n"
CALLS_MICROKERNELS = "g (float[N, K] a, float[K, M] b) => (float[N, M] y) { y = MatMul(a, b) }"
DEFAULT = resolve_target(None)
on_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="needs an x86-64 machine")


@pytest.mark.parametrize("target", [name for name in LEVELS if name != "wasm32"])
def test_every_target_links_against_glibc_2_17_alone(tmp_path, target):
    library = compile_to(tmp_path / "model.so", PRODUCT, target=target)
    dump = run_program(require_program("readelf"), "-hdlVW", library)
    assert ("AArch64" if target == "aarch64" else "X86-64") in dump
    for needed in re.findall(r"NEEDED.*\[(.*)\]", dump):
        assert re.match(r"lib(c|m|pthread)\.so|ld-linux", needed)
    assert max(map(int, re.findall(r"GLIBC_2\.(\d+)", dump))) <= 17
    assert re.search(r"GNU_STACK.* RW ", dump)


def test_an_aarch64_library_runs(tmp_path):
    qemu = require_program("qemu-aarch64")
    root = Path(require_program("/usr/aarch64-linux-gnu/lib/ld-linux-aarch64.so.1")).parents[1]
    unpack_bundle(tmp_path, PRODUCT, target="aarch64")
    cc = ["cc", "-target", "aarch64-linux-gnu.2.17", "-O2", "-s", "-I.", "-Wl,-rpath,$ORIGIN"]
    run_program(sys.executable, "-m", "ziglang", *cc, CLIENT, "./model.so", "-oa.out", cwd=tmp_path)
    assert run_program(qemu, "-L", root, "./a.out", cwd=tmp_path) == EXPECTED


@on_x86
@pytest.mark.parametrize(
    ("target", "cpu", "lacking"),
    [
        ("x86-64-v2", "Nehalem", None),
        ("x86-64-v2", "kvm64,-sse4.1", "SSSE3"),
        ("x86-64-v3", "Nehalem", "AVX"),
        ("x86-64-v3", "max,-avx2", "AVX2"),
        ("x86-64-v4", "max,-avx512f", "AVX512F"),
    ],
)
def test_a_cpu_that_is_too_old_is_refused(tmp_path, target, cpu, lacking):
    qemu = require_program("qemu-x86_64")
    program = build_program(unpack_bundle(tmp_path, PRODUCT, target=target), CLIENT, "-l:model.so")
    refusal = f"ENOTSUP: this library was compiled for {target}, but this CPU lacks {lacking}\n"
    assert run_program(qemu, "-cpu", cpu, program) == (refusal if lacking else EXPECTED)


@on_x86
def test_a_library_for_another_architecture_says_so(tmp_path):
    with pytest.raises(onnxkiln.RunError, match="compiled for aarch64, and this is x86_64"):
        onnxkiln.load(compile_to(tmp_path / "model.so", PRODUCT, target="aarch64"))


def test_an_object_file_is_all_that_a_program_needs(tmp_path):
    unpack_bundle(tmp_path, PRODUCT)
    compile_to(tmp_path / "model.o", PRODUCT, emit="obj")
    assert run_program(build_program(tmp_path, CLIENT, "model.o", "-lm")) == EXPECTED


def test_a_bundle_lists_its_files(tmp_path):
    with zipfile.ZipFile(compile_to(tmp_path / "b.zip", PRODUCT, emit="bundle")) as bundle:
        manifest = json.loads(bundle.read("manifest.json"))
        names = set(bundle.namelist()) - {"manifest.json"}
        assert manifest["sha256"] == {n: hashlib.sha256(bundle.read(n)).hexdigest() for n in names}
    assert manifest["inputs"][0]["dims"] == ["N", 3]


@pytest.mark.slow
def test_processes_share_a_new_cache_and_give_the_same_bytes(tmp_path):
    here = compile_to(tmp_path / "here.zip", CALLS_MICROKERNELS, emit="bundle", target=None)
    (tmp_path / "model.onnxtxt").write_bytes(model_text(CALLS_MICROKERNELS))
    script = (
        "import onnxkiln as k, sys; k.compile('model.onnxtxt', emit='bundle').save(sys.argv[1])"
    )
    environment = {**os.environ, "ONNXKILN_CACHE_DIR": "new cache"}

    def compile_there(name):
        run_program(sys.executable, "-c", script, name, cwd=tmp_path, env=environment)
        return (tmp_path / name).read_bytes()

    with ThreadPoolExecutor() as pool:
        assert list(pool.map(compile_there, "ab")) == [here.read_bytes()] * 2
    folders = {path.name for path in (tmp_path / "new cache").iterdir() if path.is_dir()}
    assert folders == {toolchain.link_inputs(DEFAULT).folder.name, "microkernels"}


@pytest.fixture
def cache(tmp_path, monkeypatch):
    """One that has the runtime, and no micro-kernel."""
    warm = toolchain.link_inputs(DEFAULT).folder
    shutil.copytree(warm, tmp_path / "cache" / warm.name)
    monkeypatch.setenv("ONNXKILN_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def compile_afresh(path):
    cached_object_code.cache_clear()
    return compile_to(path, CALLS_MICROKERNELS).read_bytes()


def test_a_link_only_reads_the_cache(tmp_path, cache):
    def state(folder):
        return {path: path.stat().st_mtime_ns for path in [folder, *folder.rglob("*")]}

    (linker,) = cache.iterdir()
    before = state(linker)
    compile_afresh(tmp_path / "model.so")
    assert state(linker) == before
    before = state(cache)
    compile_afresh(tmp_path / "model.so")
    assert state(cache) == before


def test_the_cache_of_microkernels_changes_no_byte(tmp_path, cache):
    first = compile_afresh(library := tmp_path / "model.so")
    kept = {path: path.read_bytes() for path in (cache / "microkernels").iterdir()}
    assert kept and compile_afresh(library) == first
    for number, (path, content) in enumerate(kept.items()):
        path.write_bytes(content[:-1] if number % 2 else b"")
    assert compile_afresh(library) == first
    assert {path: path.read_bytes() for path in kept} == kept
    shutil.rmtree(cache / "microkernels")
    (cache / "microkernels").touch()  # so that none can be stored
    assert compile_afresh(library) == first


def _copies(files, target, work):
    return [Path(shutil.copy(path, work)) for path in files]


@pytest.mark.parametrize(
    "damage",
    [
        lambda folder: shutil.rmtree(folder.parent),
        lambda folder: shutil.rmtree(toolchain._places(DEFAULT).runtime[0].parent),
        lambda folder: (folder / "libm.so.6").write_bytes(b""),
    ],
    ids=["all deleted", "one deleted", "one emptied"],
)
def test_a_damaged_cache_is_filled_again(tmp_path, monkeypatch, damage):
    built = toolchain.link_inputs(DEFAULT)
    folder = shutil.copytree(built.folder, tmp_path / "cache" / built.folder.name)
    monkeypatch.setenv("ONNXKILN_CACHE_DIR", str(folder.parent))
    # A real build takes seconds, and the test of a new cache makes one.
    objects = built.objects
    for name, files in (("_build_libraries", built.libraries), ("_build_runtime", objects)):
        monkeypatch.setattr(toolchain, name, partial(_copies, files))
    assert toolchain.is_warm(DEFAULT)
    damage(folder)
    assert not toolchain.is_warm(DEFAULT)
    onnxkiln.load(compile_to(tmp_path / "model.so", PRODUCT))
    assert toolchain.is_warm(DEFAULT)


def test_a_cache_that_cannot_be_made_names_its_setting(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("ONNXKILN_CACHE_DIR", str(tmp_path / "file" / "cache"))
    with pytest.raises(OSError, match="ONNXKILN_CACHE_DIR"):
        compile_to(tmp_path / "model.so", PRODUCT)
