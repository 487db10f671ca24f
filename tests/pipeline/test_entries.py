"""Several models in one library."""

import os
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest

import onnxkiln
from support.libraries import model_text
from support.retraining import assert_computes, encoder_and_decoder, normal

FEEDS = {
    "encoder": {"ids": np.array([3, 1099, 0])},
    "decoder": {"ids": np.array([7, 8]), "state": normal(0, state=(2, 64))["state"]},
}
WORDS = model_text("""g (string[n] s) => (string[n] t) <string[1] end = {"!"}> {
    t = StringConcat(s, end)
}""")


def assert_runs(library, models, tolerance=1e-5):
    for name, model in models.items():
        assert_computes(library.entries[name].run(FEEDS[name]), model, FEEDS[name], tolerance)


def errors(models, **options):
    with pytest.raises(onnxkiln.CompileError) as caught:
        onnxkiln.compile(models, target="host", **options)
    return caught.value.diagnostics


@pytest.fixture(scope="module")
def models():
    return encoder_and_decoder(1)


@pytest.fixture(scope="module")
def library(models):
    return onnxkiln.load(onnxkiln.compile({**models, "words": WORDS}, target="host"))


def test_each_entry_has_its_own_ports(library, models):
    assert list(library.entries) == ["encoder", "decoder", "words"]
    assert [port.name for port in library.entries["decoder"].inputs] == ["ids", "state"]
    assert_runs(library, models)
    assert library.entries["words"].run({"s": ["a", "b"]})[0].tolist() == ["a!", "b!"]
    with pytest.raises(onnxkiln.RunError, match="input 'state' has size 2"):
        library.entries["decoder"].run(FEEDS["decoder"] | FEEDS["encoder"])


@pytest.mark.parametrize("feeds", [{}, FEEDS["encoder"]])
def test_the_whole_asks_for_an_entry(library, feeds):
    with pytest.raises(onnxkiln.RunError, match="`entries`: 'encoder', 'decoder', 'words'"):
        library.run(feeds)


def test_entries_run_in_turn_and_at_once(library):
    def run(name):
        return library.entries[name].run(FEEDS[name])[0]

    with ThreadPoolExecutor(3) as pool:
        results = list(pool.map(run, [*FEEDS] * 50))
    for place, name in enumerate(FEEDS):
        assert all(np.array_equal(each, run(name)) for each in results[place::2])


def test_an_entry_takes_buffers_and_is_pickled(library, models):
    decoder, logits = library.entries["decoder"], np.empty((2, 1100), np.float32)
    outputs = pickle.loads(pickle.dumps(decoder)).run(FEEDS["decoder"], out={"logits": logits})
    assert outputs[0] is logits
    assert_computes(outputs, models["decoder"], FEEDS["decoder"])


@pytest.mark.parametrize("weights", ["embedded", "separate"])
def test_equal_weights_are_stored_once(models, weights, tmp_path):
    """The encoder's table too, which only the decoder multiplies by."""
    sizes = []
    for chosen in ({"decoder": models["decoder"]}, models):
        onnxkiln.compile(chosen, target="host", weights=weights, emit="obj").save(tmp_path / "m.o")
        sizes.append(
            os.path.getsize(tmp_path / ("m.o" if weights == "embedded" else "m.safetensors"))
        )
    assert sizes[1] - sizes[0] < 64 * 64 * 4


def test_new_weights_for_all_entries(models):
    library, new = (
        onnxkiln.compile(models, target="host", weights="separate"),
        encoder_and_decoder(2),
    )
    weights = onnxkiln.compile(new, emit="weights", library=library)
    assert_runs(onnxkiln.load(library, weights=weights), new)
    for given in (new["encoder"], {**new, "encoder": models["encoder"]}):
        (error,) = errors(given, emit="weights", library=library)
        assert error.code == "weights-misfit"


@pytest.mark.parametrize("stage", ["tensor", "fused", "loops"])
def test_a_dump_compiles_further(models, stage):
    dump = onnxkiln.compile(models, target="host", emit=stage)
    assert_runs(onnxkiln.load(onnxkiln.compile(dump._temporary_file)), models)


def test_sizes_go_to_the_models_that_have_them(models):
    artifact = onnxkiln.compile(models, target="host", dim={"m": 2}, shape={"state": [2, 64]})
    entries = onnxkiln.load(artifact).entries
    assert [each.inputs[0].dims for each in entries.values()] == [("n",), (2,)]
    assert "`dim` names 'k'" in errors(models, dim={"k": 1})[0].message


def test_an_error_names_its_file(models, tmp_path):
    paths = [tmp_path / f"{name}.onnx" for name in ("good", "bad", "worse")]
    for path in paths:
        onnx.save(models["encoder"], path)
    broken = onnx.load(paths[1])
    broken.graph.node[1].op_type = "Nonsense"
    onnx.save(broken, paths[1])
    assert [each.location.file for each in errors(paths)] == [str(paths[1])]
    paths[2].write_bytes(b"\xff" * 9)
    assert [each.location.file for each in errors(paths)] == [str(paths[2])]
    assert "would be the entry 'good'" in errors(paths[:1] * 2)[0].message


@pytest.mark.parametrize(
    "option", [{"verify": True}, {"emit": "inferred"}, {"emit": "onnxruntime"}]
)
def test_what_takes_one_model_says_so(models, option):
    assert "takes one model" in errors(models, **option)[0].message


def test_a_library_of_one_model_has_one_entry(models):
    for given, name in ((models["encoder"], "main_graph"), ({"only": models["encoder"]}, "only")):
        library = onnxkiln.load(onnxkiln.compile(given, target="host"))
        assert library.entries == {name: library}
        assert_computes(library.run(FEEDS["encoder"]), models["encoder"], FEEDS["encoder"])
