"""What the exporter recorded of its author's machine is in a library only with `debug`."""

import io
import zipfile

import numpy as np
import onnx
import pytest

import onnxkiln
from onnxkiln.driver.private_details import without_folders
from support.libraries import model_text

PRIVATE = (b"/home/me", b"secret_recipe")
INPUTS = {"x": np.ones(3, "f"), "at": np.int64([0])}


def exported():
    graph = "g (float[N] x, int64[1] at) => (float[1] y) { [pick] y = Gather(x, at) }"
    model = onnx.parser.parse_model(model_text(graph).decode())
    trace = 'File "/home/me/src/net.py", line 41, in forward\n    return secret_recipe(x)'
    model.graph.node[0].metadata_props.add(key="pkg.torch.onnx.stack_trace", value=trace)
    model.graph.doc_string = "converted from /home/me/runs/saved_model"
    return model


def compiled(path, model=None, **options):
    return onnxkiln.compile(model or exported(), target="host", **options).save(path)


def leaks(path):
    content = path.read_bytes()
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            content = b"".join(map(archive.read, archive.namelist()))
    assert b"pick" in content
    return [text for text in (*PRIVATE, bytes(path.parent)) if text in content]


@pytest.mark.parametrize("emit", ["llvm", "asm", "obj", "so", "bundle", "wheel"])
def test_by_default_only_the_names_of_nodes_are_kept(tmp_path, emit):
    onnx.save(exported(), model := tmp_path / "model.onnx")
    assert not leaks(compiled(tmp_path / "out", model, emit=emit, profile=True))


def test_debug_puts_the_line_into_a_run_time_error(tmp_path):
    for debug, place in (False, "Gather 'pick': "), (True, "net.py:41: return secret_recipe"):
        model = onnxkiln.load(compiled(tmp_path / f"{debug}.so", debug=debug))
        assert model.source["graph_description"].endswith("saved_model")
        with pytest.raises(onnxkiln.RunError, match=place):
            model.run(INPUTS | {"at": np.int64([3])})
    assert leaks(tmp_path / "True.so") == list(PRIVATE)


def test_a_profile_still_shows_the_lines():
    report = onnxkiln.compile(exported(), profile=True, inputs=INPUTS).reports["profile"]
    sources = {source for kernel in report["kernels"] for source in kernel["sources"]}
    assert sources == {"/home/me/src/net.py:41: return secret_recipe(x)"}


@pytest.mark.parametrize("stage", ["inferred", "fused", "loops"])
def test_nothing_gets_through_by_way_of_a_dump(tmp_path, stage):
    dump = compiled(tmp_path / "dump", emit=stage)
    assert not leaks(compiled(tmp_path / "so", dump))


def test_a_dump_whose_messages_quote_the_source_needs_debug(tmp_path):
    dump = compiled(tmp_path / "dump", emit="loops", debug=True)
    with pytest.raises(onnxkiln.CompileError, match="written with `debug`"):
        compiled(tmp_path / "so", dump)
    assert leaks(compiled(tmp_path / "so", dump, debug=True))


@pytest.mark.parametrize(
    ("text", "kept"),
    [
        (r"from C:\Users\me\net.h5, again", "from net.h5, again"),
        ("'/srv/a/b.pb'", "'b.pb'"),
        ("see https://example.com/a/b, and/or 1/2/3", "see https://example.com/a/b, and/or 1/2/3"),
    ],
)
def test_a_description_loses_only_the_folders_of_absolute_paths(text, kept):
    assert without_folders({"description": text}) == {"description": kept}
