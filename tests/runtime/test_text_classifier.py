"""A classifier of raw text, as skl2onnx writes one, from C and from each stage's dump."""

import zipfile
from pathlib import Path

import numpy as np
import onnx

import onnxkiln
from support import peers
from support.dumps import STAGES, emit
from support.libraries import build_program, run_program

MODEL = r"""<ir_version: 10, opset_import: ["" : 21, "ai.onnx.ml" : 3, "com.microsoft" : 1]>
g (string[N] x) => (string[N] label, float[N, 2] scores) {
    lower = StringNormalizer <case_change_action = "LOWER", locale = "C.UTF-8"> (x)
    words = com.microsoft.Tokenizer
        <mark = 0, mincharnum = 1, pad_value = "#", tokenexp = "\\pL+"> (lower)
    counts = TfIdfVectorizer <
        min_gram_length = 1, max_gram_length = 2, max_skip_count = 0, mode = "TF",
        ngram_counts = [0, 2], ngram_indexes = [0, 1, 2],
        pool_strings = ["schön", "übel", "nicht", "schön"]> (words)
    label, scores = ai.onnx.ml.LinearClassifier <
        classlabels_strings = ["bad", "good"], intercepts = [0.1, 0.0],
        coefficients = [0.0, 1.0, 3.0, 1.0, 0.0, 0.0]> (counts)
}"""
TEXTS = np.array(["Sehr SCHÖN!", "Nicht schön.", "", "ÜBEL, aber schön, schön 🙂"], object)
LABELS = ["good", "bad", "bad", "good"]


def test_from_c(tmp_path):
    onnxkiln.compile(MODEL.encode(), target="host", emit="bundle").save(tmp_path / "bundle.zip")
    with zipfile.ZipFile(tmp_path / "bundle.zip") as bundle:
        bundle.extractall(tmp_path)
    source = Path(__file__).with_name("clients") / "classify.c"
    program = build_program(tmp_path, source, "-l:model.so")
    assert run_program(program, *(text.encode() for text in TEXTS)).split() == LABELS
    assert run_program(program) == ""
    for damaged in ("schön".encode("latin-1"), b"\xc3", b"\xc0\x80", b"\xed\xa0\x80"):
        assert "string 1 is not UTF-8" in run_program(program, "fine", damaged)


def test_from_every_dump():
    session = peers.onnx_runtime(onnx.parser.parse_model(MODEL).SerializeToString())
    _, expected = session.run(None, {"x": TEXTS})
    for stage in STAGES:
        labels, scores = peers.compiled(emit(MODEL, stage, target="host").encode()).run(
            {"x": TEXTS}
        )
        assert labels.tolist() == LABELS
        np.testing.assert_allclose(scores, expected, rtol=1e-6)
