"""What a library knows of its model, and the forms that it travels in: pickles, bundles, wheels."""

import gzip
import hashlib
import multiprocessing
import os
import pickle
import sys
import zipfile

import numpy as np
import onnx
import pytest
from packaging.tags import sys_tags
from packaging.utils import parse_wheel_filename

import onnxkiln
from onnxkiln import RunError
from onnxkiln.basics.wheel_names import wheel_name
from onnxkiln.ir import Signature
from onnxkiln.linking.description import Description
from onnxkiln.linking.wheel import write_wheel
from onnxkiln.runtime import loader
from onnxkiln.target import resolve_target
from support.libraries import compile_to, model_text, run_program

TEXT = b"""<ir_version: 10, opset_import: ["" : 21, "ai.onnx.ml" : 3], model_version: 3,
    metadata_props: ["stride": "32", "": "no key"]>
classify (float[N, 2] x) => (int64[N] label, float[N, 2] shares) {
    label, scores = ai.onnx.ml.LinearClassifier<classlabels_ints = [10, 20],
        coefficients = [1.0, 0.0, 0.0, 1.0], intercepts = [0.0, 0.0]>(x)
    shares = ai.onnx.ml.Normalizer<norm = "L1">(scores)
}"""
X = {"x": np.float32([[1, 3]])}
NEGATE = "g (float[1, 2] x) => (float[1, 2] y) { y = Neg(x) }"


@pytest.fixture(scope="module")
def artifact():
    return onnxkiln.compile(TEXT, target="host")


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    (model := folder / "My Net-v2.onnxtxt").write_bytes(TEXT)
    return onnxkiln.compile(model, emit="wheel", target="host").save(folder)


def is_right(model):
    return [each.tolist() for each in model.run(X)] == [[20], [[0.25, 0.75]]]


@pytest.mark.parametrize("stage", [None, "imported", "loops"])
def test_a_library_knows_its_source(artifact, stage, tmp_path):
    if stage:
        dump = onnxkiln.compile(TEXT, emit=stage, target="host").save(tmp_path / "dump.mlir")
        artifact = onnxkiln.compile(dump, target="host")
    model = onnxkiln.load(artifact)
    assert model.metadata == {"stride": "32", "": "no key"}
    assert model.labels == {"shares": [10, 20]}
    assert model.source["sha256"] == hashlib.sha256(TEXT).hexdigest()
    assert (model.source["version"], model.source["name"]) == (3, "classify")


def test_the_hash_is_that_of_the_plain_file(tmp_path):
    proto = onnx.parser.parse_model(TEXT.decode())
    binary = proto.SerializeToString()
    crlf = b"\xef\xbb\xbf" + TEXT.replace(b"\n", b"\r\n")
    for given, plain in ((proto, binary), (gzip.compress(binary), binary), (crlf, TEXT)):
        dump = onnxkiln.compile(given, emit="imported").save(tmp_path / "dump.mlir")
        assert hashlib.sha256(plain).hexdigest() in dump.read_text()


def test_archives_load(wheel, tmp_path):
    bundle = onnxkiln.compile(TEXT, emit="bundle", target="host")
    path = bundle.save(tmp_path / "b.zip")
    assert all(is_right(onnxkiln.load(each)) for each in (bundle, path, wheel))
    content = path.read_bytes()
    for damaged in (content[:20_000], content[:9000] + b"damage" + content[9006:]):
        path.write_bytes(damaged)
        with pytest.raises(RunError, match="truncated or damaged"):
            onnxkiln.load(path)
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("model.onnx", "")
    with pytest.raises(RunError, match="no bundle"):
        onnxkiln.load(path)


def test_a_model_goes_to_another_process(artifact):
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        _, shares = pool.apply_async(onnxkiln.load(artifact).run, [X]).get(60)
    assert shares.tolist() == [[0.25, 0.75]]


def test_a_pickle_never_becomes_another_model(artifact, tmp_path, monkeypatch):
    path = artifact.save(tmp_path / "model.so")
    small = onnxkiln.load(path)
    monkeypatch.setattr(loader, "_COPIED_BYTES", 0)
    large, temporary = onnxkiln.load(path), onnxkiln.load(artifact)
    by_path = pickle.dumps(large)
    assert len(by_path) < 1000
    assert is_right(pickle.loads(by_path))
    compile_to(path, NEGATE)
    with pytest.raises(RunError, match="has changed"):
        pickle.loads(by_path)
    assert all(is_right(pickle.loads(pickle.dumps(each))) for each in (small, large, temporary))


def test_pip_installs_a_wheel_that_needs_only_numpy(wheel, tmp_path):
    name, version, _, tags = parse_wheel_filename(wheel.name)
    assert (name, version.public) == ("my-net-v2", "3")
    assert tags <= set(sys_tags())
    flags = ("--quiet", "--disable-pip-version-check", "--no-index", "--no-deps", "--no-compile")
    environment = {"PIP_ROOT_USER_ACTION": "ignore", "PIP_CONFIG_FILE": os.devnull}
    pip = (sys.executable, "-m", "pip", "install", *flags)
    run_program(*pip, "--target", tmp_path, wheel, env=environment)
    script = """if True:
        import importlib.metadata, pickle, sys
        sys.modules.update(onnxkiln=None, onnx=None, ml_dtypes=None)
        import my_net_v2
        model = pickle.loads(pickle.dumps(my_net_v2.load(threads=1)))
        print(model.run({"x": [[1, 3]]})[1], importlib.metadata.requires("my_net_v2"))
    """
    assert run_program(sys.executable, "-c", script, cwd=tmp_path) == "[[0.25 0.75]] ['numpy']\n"


@pytest.mark.parametrize(
    ("file", "options", "name"),
    [
        ("numpy.onnx", {}, "model-numpy"),
        ("3D.onnx.gz", {}, "model-3d"),
        ("模型.onnx", {}, "model"),
        ("a.onnx", {"tag": "Encoder"}, "encoder"),
    ],
)
def test_a_wheel_has_a_name_that_can_be_imported(tmp_path, file, options, name):
    (model := tmp_path / file).write_bytes(model_text(NEGATE))
    wheel = onnxkiln.compile(model, emit="wheel", target="host", **options).save(tmp_path)
    assert parse_wheel_filename(wheel.name)[0] == name


@pytest.mark.parametrize(
    ("target", "platform", "tag", "file"),
    [
        ("aarch64", "linux", "manylinux_2_17_aarch64", "model.so"),
        ("x86-64", "linux-musl", "musllinux_1_2_x86_64", "model.so"),
        ("aarch64", "linux-musl", "musllinux_1_2_aarch64", "model.so"),
        ("x86-64", "windows", "win_amd64", "model.dll"),
        ("x86-64", "macos", "macosx_11_0_x86_64", "model.dylib"),
        ("aarch64", "macos", "macosx_11_0_arm64", "model.dylib"),
    ],
)
def test_a_wheel_is_tagged_for_its_platform(tmp_path, target, platform, tag, file):
    (library := tmp_path / "library").write_bytes(b"only packed, so any content will do")
    description = Description(Signature((), ()), resolve_target(target, platform))
    write_wheel(library, description, "tiny.onnx", tmp_path / "wheel")
    assert wheel_name(tmp_path / "wheel").endswith(f"-py3-none-{tag}.whl")
    with zipfile.ZipFile(tmp_path / "wheel") as wheel:
        assert f"tiny/{file}" in wheel.namelist()
        assert file in wheel.read("tiny/__init__.py").decode()
