"""Separate weights, as Python saves, loads and ships them."""

import os
import pickle
import sys
import time
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

import onnxkiln
from support.libraries import run_program
from support.retraining import LAYERS, X, assert_computes, layers, normal


def compiled(seed=1, **options):
    return onnxkiln.compile(layers(seed), target="host", weights="separate", **options)


@pytest.fixture(scope="module")
def artifact():
    return compiled()


@pytest.fixture
def library(artifact, tmp_path):
    onnxkiln.compile(layers(2), emit="weights", library=artifact).save(tmp_path / "v2.safetensors")
    return artifact.save(tmp_path / "v1.so")


def test_the_library_has_no_weight_and_safetensors_reads_them_all(library):
    bias = layers(1).graph.initializer[1].raw_data
    assert bias not in library.read_bytes()
    tensors = safetensors.numpy.load_file(library.with_suffix(".safetensors"))
    (found,) = (array for name, array in tensors.items() if name.endswith(".b1"))
    assert found.dtype == np.float32 and found.tobytes() == bias


def test_a_file_that_safetensors_wrote_again_is_refused(library, tmp_path):
    with safetensors.safe_open(tmp_path / "v2.safetensors", "np") as file:
        metadata = file.metadata()
    tensors = safetensors.numpy.load_file(tmp_path / "v2.safetensors")
    safetensors.numpy.save_file(tensors, tmp_path / "again.safetensors", metadata)
    with pytest.raises(onnxkiln.RunError, match=r"again\.safetensors is"):
        onnxkiln.load(library, weights=tmp_path / "again.safetensors")


def test_several_sets_are_mapped_and_run_at_once(library, tmp_path):
    models = [onnxkiln.load(library), onnxkiln.load(library, weights=tmp_path / "v2.safetensors")]
    assert str(tmp_path / "v2.safetensors") in Path("/proc/self/maps").read_text()
    with ThreadPoolExecutor(2) as pool:
        results = list(pool.map(lambda model: model.run({"x": X}), models * 50))
    for seed in (1, 2):
        assert_computes(results[seed - 1], layers(seed))
        assert all(np.array_equal(each, results[seed - 1]) for each in results[seed - 1 :: 2])


def test_a_faulty_file_is_refused_at_load(library, tmp_path):
    own = library.with_suffix(".safetensors")
    whole = own.read_bytes()
    for length in (0, 5, 60, 200, 4096, len(whole) - 1):
        own.write_bytes(whole[:length])
        with pytest.raises(onnxkiln.RunError, match=r"v1\.safetensors is cut short"):
            onnxkiln.load(library)
    other = layers(1, LAYERS.replace("Relu", "Tanh"))
    onnxkiln.compile(other, target="host", weights="separate", emit="weights").save(own)
    with pytest.raises(onnxkiln.RunError, match="made for another library"):
        onnxkiln.load(library)
    own.unlink()
    with pytest.raises(onnxkiln.RunError, match=r"cannot read the weights .*v1\.safetensors"):
        onnxkiln.load(library)


def test_a_library_with_its_weights_inside_takes_none(library, tmp_path):
    with pytest.raises(onnxkiln.RunError, match="has its weights inside it"):
        onnxkiln.load(
            onnxkiln.compile(layers(1), target="host"), weights=tmp_path / "v2.safetensors"
        )


def test_a_file_may_be_replaced_but_not_written_into(library, tmp_path):
    own, new = library.with_suffix(".safetensors"), tmp_path / "v2.safetensors"
    first, second = onnxkiln.load(library), onnxkiln.load(library, weights=new)
    new.replace(own)
    assert_computes(first.run({"x": X}), layers(1))
    assert_computes(pickle.loads(pickle.dumps(first)).run({"x": X}), layers(1))
    os.truncate(own, 0)
    time.sleep(0.01)
    with pytest.raises(onnxkiln.RunError, match="was written into"):
        second.run({"x": X})


def test_a_pickle_keeps_its_weights(artifact, library, tmp_path):
    new = onnxkiln.load(library, weights=tmp_path / "v2.safetensors")
    for seed, model in ((1, onnxkiln.load(artifact)), (2, new)):
        assert_computes(pickle.loads(pickle.dumps(model)).run({"x": X}), layers(seed))


def test_a_checkpoint_of_the_same_name_is_kept(artifact, tmp_path):
    safetensors.numpy.save_file(normal(1, w=3), tmp_path / "model.safetensors")
    with pytest.raises(FileExistsError, match="that onnxkiln did not write"):
        artifact.save(tmp_path / "model.so")
    assert os.listdir(tmp_path) == ["model.safetensors"]
    assert "w" in safetensors.numpy.load_file(tmp_path / "model.safetensors")


@pytest.mark.parametrize("emit", ["bundle", "wheel"])
def test_an_archive_has_them(emit, library, tmp_path):
    archive = compiled(emit=emit, verify=True).save(tmp_path / "archive")
    assert_computes(onnxkiln.load(archive).run({"x": X}), layers(1))
    assert_computes(
        onnxkiln.load(archive, weights=tmp_path / "v2.safetensors").run({"x": X}), layers(2)
    )


def test_an_installed_wheel_finds_them_and_has_them_in_its_version(library, tmp_path):
    wheels = [compiled(seed, emit="wheel", tag="net").save(tmp_path) for seed in (1, 2)]
    assert wheels[0].name != wheels[1].name
    with zipfile.ZipFile(wheels[0]) as wheel:
        wheel.extractall(tmp_path)
    np.save(tmp_path / "x.npy", X)
    script = """import net, numpy as np
for name, model in ("1", net.load()), ("2", net.load(weights="v2.safetensors")):
    np.save(name, model.run({"x": np.load("x.npy")}))"""
    run_program(sys.executable, "-c", script, cwd=tmp_path)
    for seed in (1, 2):
        assert_computes(np.load(tmp_path / f"{seed}.npy"), layers(seed))
