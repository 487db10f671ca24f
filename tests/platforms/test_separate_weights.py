"""A library and its file of weights, on each platform that can run here."""

import json

import numpy as np
import pytest

import onnxkiln
from support import platforms
from support.libraries import build_program, run_program
from support.platforms import CLIENTS, unpack
from support.retraining import LAYERS, X, assert_computes, layers

FIRST_COLUMN = np.eye(1, 40, dtype=np.float32)
FAULTS = {
    "missing": "cannot read the weights",
    "empty": "is cut short",
    "short": "is cut short",
    "other": "was made for another library",
    "bundle": "is not a file of weights",
    "moved": "is damaged",
}
SCRIPT = """
import { load } from "./model.mjs";
import { readFileSync } from "node:fs";
const x = { data: Float32Array.from({ length: 40 }, (_, i) => i ? 0 : 1), dims: [1, 40] };
const first = (model) => model.run({ x }).then(({ y }) => y.data[0]);
const show = (loading) => loading.then(first).then(console.log, (e) => console.log(e.message));
await show(load());
for (const weights of JSON.parse(readFileSync(0))) await show(load(undefined, { weights }));
await show(load("model.wasm"));
"""


def prepared(folder, **options):
    bundle = unpack(folder, layers(1), weights="separate", **options)
    (library,) = (
        each for each in bundle.glob("model.*") if each.suffix in (".so", ".dll", ".wasm")
    )
    whole = (
        onnxkiln.compile(layers(2), emit="weights", library=library)
        .save(bundle / "new")
        .read_bytes()
    )
    other = layers(2, LAYERS.replace("Relu", "Tanh"))
    onnxkiln.compile(other, emit="weights", weights="separate", **options).save(bundle / "other")
    (bundle / "empty").touch()
    (bundle / "short").write_bytes(whole[:-1])
    (bundle / "bundle").write_bytes(b"PK\3\4" + whole)
    (bundle / "moved").write_bytes(whole.replace(b"[0,", b"[4,", 1))
    return bundle


def assert_served_and_refused(lines):
    before, new, *refusals, after = lines.splitlines()
    for line, seed in ((before, 1), (new, 2), (after, 1)):
        (expected,) = onnxkiln.load(onnxkiln.compile(layers(seed), target="host")).run(
            {"x": FIRST_COLUMN}
        )
        assert float(line) == pytest.approx(expected[0, 0], rel=1e-4)
    for line, (name, words) in zip(refusals, FAULTS.items(), strict=True):
        assert name in line and words in line


def test_from_c(tmp_path):
    bundle = prepared(tmp_path, target="host", tag="mine")
    program = build_program(bundle, CLIENTS / "two_sets.c", "-l:model.so")
    assert_served_and_refused(run_program(program, "new", *FAULTS, cwd=bundle))
    assert "kiln_open_weights_mine(" in (bundle / "model.h").read_text()
    (bundle / "model.safetensors").unlink()
    assert f"cannot read the weights {bundle}/model.safetensors" in run_program(program)


def test_an_object_looks_beside_its_program(tmp_path):
    bundle = prepared(tmp_path, target="host")
    onnxkiln.compile(layers(1), target="host", weights="separate", emit="obj").save(
        bundle / "program.o"
    )
    program = build_program(bundle, CLIENTS / "two_sets.c", "program.o", "-lm")
    assert_served_and_refused(run_program(program, "new", *FAULTS, cwd=bundle))


@pytest.mark.parametrize(
    "system", ["musl", pytest.param("wine", marks=pytest.mark.slow)], indirect=True
)
def test_from_c_elsewhere(system, tmp_path):
    bundle = prepared(tmp_path, **dict(system.options))
    program = system.build(bundle, CLIENTS / "two_sets.c", "-iquote.")
    assert_served_and_refused(system.start(program, "new", *FAULTS))


def test_from_javascript(node, tmp_path):
    bundle = prepared(tmp_path, target="wasm32")
    assert_served_and_refused(node.script(bundle, SCRIPT, ["new", *FAULTS]))


def test_a_browser_fetches_them(chromium, tmp_path):
    bundle = unpack(tmp_path, layers(1), weights="separate", **dict(platforms.Chromium.options))
    assert_computes(chromium.run(bundle, {"x": X}), layers(1))


def test_for_macos(tmp_path):
    bundle = unpack(tmp_path, layers(1), weights="separate", target="aarch64", platform="macos")
    assert b"open_weights" in (bundle / "model.dylib").read_bytes()
    assert "model.safetensors" in json.loads((bundle / "manifest.json").read_text())["sha256"]
