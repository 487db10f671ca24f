"""A bundle or a wheel is made from a library's file alone."""

import json
import zipfile

import pytest

from onnxkiln.driver.bundling import pack_library
from onnxkiln.ir import DType, Port, Signature
from onnxkiln.linking.description import HEADER, Description
from onnxkiln.target import resolve_target
from support.libraries import compile_to

GRAPH = """g (float[N, 2] x, int64[N] mask, seq(float[?]) s) => (float[?, 2] y, int64 n) {
    y = Concat<axis = 0>(x, x)
    n = SequenceLength(s)
}"""
# What release 0.1.0 embedded for a Relu.
FIRST_RELEASE = {
    "compiler_version": "onnxkiln 0.1.0",
    "format": 1,
    "target": "x86-64-v3+avxvnni",
    "tag": None,
    "inputs": [{"name": "x", "kind": "tensor", "code": 1, "dtype": "float32", "dims": ["N"]}],
    "outputs": [{"name": "y", "kind": "tensor", "code": 1, "dtype": "float32", "dims": ["N"]}],
    "kernels": [],
}


def manifest(bundle):
    with zipfile.ZipFile(bundle) as archive:
        return json.loads(archive.read("manifest.json"))


@pytest.mark.parametrize("emit", ["bundle", "wheel"])
def test_it_is_the_one_that_a_compile_gives(tmp_path, emit):
    library = compile_to(tmp_path / "so", GRAPH, tag="net")
    direct = compile_to(tmp_path / "direct", GRAPH, tag="net", emit=emit)
    assert pack_library(emit, library, "", tmp_path / "packed")
    assert (tmp_path / "packed").read_bytes() == direct.read_bytes()


def test_a_library_of_the_first_release_speaks_for_itself(tmp_path):
    header = HEADER.pack(HEADER.size, *[0] * 19, HEADER.size + 8)
    record = header + bytes(8) + json.dumps(FIRST_RELEASE).encode() + b"\0"
    (tmp_path / "so").write_bytes(b"code" + header + b"more code" + record)
    assert pack_library("bundle", tmp_path / "so", "", tmp_path / "zip")
    assert FIRST_RELEASE.items() <= manifest(tmp_path / "zip").items()
    assert pack_library("wheel", tmp_path / "so", "relu.onnx", tmp_path / "whl")


def test_weights_that_hold_a_description_are_not_believed(tmp_path):
    def record(name):
        ports = (Port(name, DType.f32, (1,)),)
        return Description(Signature(ports, ports), resolve_target("x86-64")).encode()

    (tmp_path / "so").write_bytes(record("real") + record("weights"))
    assert pack_library("bundle", tmp_path / "so", "", tmp_path / "zip")
    assert manifest(tmp_path / "zip")["inputs"][0]["name"] == "real"


@pytest.mark.parametrize("content", [b"", b"\x7fELF", HEADER.pack(*[HEADER.size] * 21)[:100]])
def test_another_file_is_not_packed(tmp_path, content):
    (tmp_path / "so").write_bytes(content)
    assert not pack_library("bundle", tmp_path / "so", "", tmp_path / "zip")
