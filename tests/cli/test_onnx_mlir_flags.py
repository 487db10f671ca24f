import ctypes
import json
import os
import zipfile
from pathlib import Path

import pytest

from onnxkiln.target import resolve_target
from support.command_line import EXAMPLE, assert_is_the_example, write_model


@pytest.fixture
def model():
    signature = "(float[?, 3, ?] a, float[?] b, float[] c) => (float[] x, float[] y, float[] z)"
    return write_model(Path("m.onnxtxt"), signature, "x = Neg(a) y = Neg(b) z = Neg(c)")


def manifest_of(cli, *arguments):
    result = cli("compile", *arguments, "--emit", "bundle", "-o", "bundle.zip")
    assert result.status == 0, result.err
    return json.loads(zipfile.ZipFile("bundle.zip").read("manifest.json"))


@pytest.mark.parametrize(
    ("flag", "mark"),
    [
        ("--EmitONNXBasic", '"imported"'),
        ("--EmitONNXIR", '"inferred"'),
        ("--EmitMLIR", '"loops"'),
        ("--EmitLLVMIR", "target triple"),
    ],
)
def test_a_text_stage_writes_two_files(cli, flag, mark):
    assert cli("compile", flag, EXAMPLE, "-o", "out.v1").status == 0
    assert sorted(os.listdir()) == ["out.v1.onnx.mlir", "out.v1.tmp"]
    assert all(mark in Path(name).read_text() for name in os.listdir())


@pytest.mark.usefixtures("anywhere")
def test_the_second_file_has_no_large_constants(cli):
    weights = f"w = Constant<value = float[2000] {{{', '.join(map(str, range(2000)))}}}>()"
    model = write_model(Path("m.onnxtxt"), "() => (float[2000] w)", weights)
    assert cli("compile", "--EmitONNXIR", model).status == 0
    assert "__elided__" in Path("m.tmp").read_text()
    assert "__elided__" not in Path("m.onnx.mlir").read_text()


def test_a_library_and_an_object(cli):
    assert (
        cli("compile", "--EmitLib", "-O3", "--parallel", "--tag=t", EXAMPLE, "-o", "m").status == 0
    )
    assert_is_the_example("m.so")
    assert cli("compile", "--EmitObj", "-O0", EXAMPLE, "-o", "m").status == 0
    assert Path("m.o").read_bytes().startswith(b"\x7fELF")


@pytest.mark.parametrize(
    ("flags", "library", "tag"),
    [
        ("--EmitLib -o MNIST", "MNIST.so", "mnist"),
        ("-EmitLib --O3 -parallel -o mnist-12.v1", "mnist-12.v1.so", "mnist-12.v1"),
        ("-O3 -o mnist.so", "mnist.so", "mnist"),
        ("-EmitLib -tag=a.b -o mnist", "mnist.so", "a.b"),
        ("--EmitLib --tag=NONE -o mnist", "mnist.so", None),
        ("--EmitLib -o a+b", "a+b.so", None),
        ("-o mnist.so", "mnist.so", None),
    ],
)
def test_the_entry_functions_have_the_tag_that_their_loader_looks_for(cli, flags, library, tag):
    result = cli("compile", EXAMPLE, "--target=host", *flags.split())
    assert (result.status, "cannot be a tag" in result.err) == (0, "+" in library)
    loaded, suffix = ctypes.CDLL(str(Path(library).resolve())), f"_{tag}" if tag else ""
    query, signature = loaded[f"omQueryEntryPoints{suffix}"], loaded[f"omInputSignature{suffix}"]
    query.restype, signature.restype = ctypes.POINTER(ctypes.c_char_p), ctypes.c_char_p
    entry = f"run_main_graph{suffix}"
    assert query(None)[1] == (entry.encode() if tag else None)
    assert json.loads(signature(entry.encode()))[0]["type"] == "f32"
    assert all(hasattr(loaded, name) for name in (entry, f"omOutputSignature{suffix}"))


def test_sizes_and_names_go_by_index(cli, model):
    flags = ["--shapeInformation=0:1x3x-1,2:-1x8", "--dimParams=0:0=fixed,2=n|1:0=n|2:0=m"]
    inputs = manifest_of(cli, model, *flags)["inputs"]
    assert [port["dims"] for port in inputs] == [[1, 3, "n"], ["n"], ["m", 8]]


@pytest.mark.parametrize("flag", ["--shapeInformation=-1:2x5", "-shapeInformation=0-1:2x5"])
def test_an_entry_may_be_for_several_inputs(cli, flag):
    model = write_model(Path("m.onnxtxt"), "(float[] a, float[] b) => (float[] y)", "y = Add(a, b)")
    inputs = manifest_of(cli, model, flag)["inputs"]
    assert [port["dims"] for port in inputs] == [[2, 5], [2, 5]]


@pytest.mark.parametrize(
    ("flags", "target"),
    [
        ("--mtriple=aarch64-unknown-linux-gnu --mcpu=neoverse-n1", "aarch64"),
        ("-march arm64 -mcpu=generic", "aarch64"),
        ("--mtriple=x86_64-linux-gnu", "x86-64"),
        ("--march=x86-64 --mcpu=icelake-server", "x86-64-v4"),
        ("-mcpu=ivybridge", "x86-64-v2"),
        ("--march=x86-64-v2", "x86-64-v2"),
        ("--march=native", "host"),
    ],
)
def test_targets(cli, flags, target):
    result = cli("compile", EXAMPLE, *flags.split(), "--emit", "fused", "-o", "-")
    assert f'kiln.target = "{resolve_target(target).name}"' in result.out


@pytest.mark.parametrize(
    ("given", "triple"),
    [
        ("x86_64-alpine-linux-musl", "x86_64-unknown-linux-musl"),
        ("x86_64-redhat-linux", "x86_64-unknown-linux-gnu"),
        ("x86_64-pc-windows-msvc", "x86_64-w64-windows-gnu"),
        ("arm64-apple-darwin23.1.0", "aarch64-apple-macosx11.0.0"),
        ("wasm32-unknown-unknown", "wasm32-unknown-wasi"),
    ],
)
def test_a_triple_chooses_the_platform(cli, given, triple):
    result = cli("compile", EXAMPLE, "--mtriple", given, "--emit", "llvm", "-o", "-")
    assert f'target triple = "{triple}"' in result.out


@pytest.mark.parametrize(
    ("flags", "mention"),
    [
        ("--mcpu=z16", "'z16' is not supported"),
        ("--mtriple=aarch64-linux-android", "'aarch64-linux-android' is not supported"),
        ("--mtriple=x86_64-linux-gnux32", "'x86_64-linux-gnux32' is not supported"),
        ("--mtriple=arm64-apple-ios", "'arm64-apple-ios' is not supported"),
        ("--mtriple=x86_64-apple-macosx10.15", "macOS 11 and later"),
        ("--mtriple=wasm32-unknown-emscripten", "is not supported"),
        ("--mtriple=aarch64-pc-windows-msvc", "no windows library for aarch64"),
        ("--mtriple=x86_64-linux-musl --platform linux", "--platform contradicts"),
        ("--march=arm64 --mcpu=haswell", "different architectures"),
        ("--march=arm64 --target x86-64-v3", "--target contradicts"),
        ("--EmitLib --emit llvm", "--emit contradicts"),
        ("--EmitLib --EmitObj", "not allowed with"),
        ("--shapeInformation=3:1", "no input 3"),
        ("--shapeInformation=1-3:1", "no input 3"),
        ("--shapeInformation=2-1:1", "runs backwards"),
        ("--shapeInformation=0:1,3,4", "cannot read"),
        ("--dimParams=1:1=n", "no dimension 1"),
        ("--dimParams=2:0=n", "has no rank"),
    ],
)
def test_wrong_usage(cli, model, flags, mention):
    result = cli("compile", model, *flags.split())
    assert result.status == 2
    assert mention in result.err


def test_an_unreadable_model_gets_its_own_diagnostic(cli):
    Path("empty.onnx").touch()
    result = cli("compile", "empty.onnx", "--shapeInformation=0:1")
    assert result.status == 1
    assert "error[" in result.err
