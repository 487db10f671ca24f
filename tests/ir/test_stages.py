"""Each stage's dump is valid MLIR, parses back exactly, and compiles on to the same outputs."""

from functools import cache

import numpy as np
import onnx
import pytest

import onnxkiln
from onnxkiln.frontend.mlir.reading import read_mlir
from onnxkiln.ir import print_module
from support.dumps import MODELS, STAGES, dump, emit, mlir_opt
from support.elaboration import assert_same
from support.peers import onnx_runtime


def floats(*shape, dtype=np.float32):
    return np.random.default_rng(shape).uniform(-2, 2, shape).astype(dtype)


INPUTS = {
    "attention": {"q": floats(2, 5, 8), "k": floats(2, 8, 16), "v": floats(2, 16, 8)},
    "broadcast": {"x": floats(3, 19), "y": floats(1, 1)},
    "control_flow": {"x": -np.abs(floats(3)), "steps": np.array(2)},
    "convolution": {"image": floats(2, 2, 6, 6), "head": floats(12, 5)},
    "data_dependent": {"x": floats(7).round(), "at": np.array([-1, 2])},
    "functions": {"items": [floats(2), floats(2) + 1]},
    "narrow_types": {
        "x": floats(3, 4, dtype=np.float16),
        "q": np.arange(12, dtype=np.uint8).reshape(3, 4),
    },
    "strings": {"at": np.array([3, 0, 1, 2])},
}


def run(source, inputs, folder):
    onnxkiln.compile(source).save(folder / "model.so")
    return onnxkiln.load(folder / "model.so").run(inputs)


@cache
def expected(name):
    model = onnx.parser.parse_model(MODELS[name].read_text(encoding="utf-8"))
    return onnx_runtime(model.SerializeToString()).run(None, INPUTS[name])


@pytest.mark.parametrize("stage", STAGES)
@pytest.mark.parametrize("name", MODELS)
def test_a_dump_prints_back_exactly(name, stage):
    text = dump(name, stage)
    assert print_module(read_mlir(text, "dump.mlir")) == text
    assert emit(text, stage) == text


@pytest.mark.parametrize("stage", STAGES)
@pytest.mark.parametrize("name", MODELS)
def test_a_dump_compiles_to_the_right_outputs(name, stage, tmp_path):
    outputs = run(dump(name, stage).encode(), INPUTS[name], tmp_path)
    assert_same(outputs, expected(name), rtol=1e-5, atol=1e-5)


def test_mlir_opt_accepts_every_dump():
    texts = [dump(name, stage) for name in MODELS for stage in STAGES]
    assert mlir_opt("// -----\n".join(texts), "--split-input-file").count("module ") >= len(texts)


@pytest.mark.parametrize("stage", STAGES)
def test_a_dump_that_went_through_mlir_opt_still_compiles(stage, tmp_path):
    text = mlir_opt(dump("control_flow", stage), "--mlir-print-debuginfo")
    outputs = run(text.encode(), INPUTS["control_flow"], tmp_path)
    assert_same(outputs, expected("control_flow"), rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("stage", ["llvm", "asm"])
def test_node_names_survive_a_loops_dump(stage):
    assert '"Softmax#3"' in emit(dump("broadcast", "loops"), stage)


def large_weight_model():
    model = onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["": 21]>
        g (float[N, 40] x) => (float[N, 30] y) { y = MatMul(x, w) }
    """)
    model.graph.initializer.append(onnx.numpy_helper.from_array(floats(40, 30), "w"))
    return model


@pytest.mark.parametrize("stage", STAGES)
def test_an_elided_dump_keeps_its_lines_but_gives_no_code(stage):
    whole, elided = (emit(large_weight_model(), stage, elide=elide) for elide in (False, True))
    changed = [
        number
        for number, (a, b) in enumerate(zip(whole.split("\n"), elided.split("\n"), strict=True), 1)
        if a != b
    ]
    assert len(changed) == 1 and len(elided) < len(whole) - 8 * 40 * 30 + 100
    mlir_opt(elided)
    with pytest.raises(onnxkiln.CompileError) as refusal:
        emit(elided, "llvm")
    (error,) = refusal.value.diagnostics
    assert (error.code, [error.location.line]) == ("elided-constant", changed)


def test_an_elided_dump_infers():
    model = large_weight_model()
    inferred = emit(emit(model, "imported", elide=True), "inferred")
    assert inferred == emit(model, "inferred", elide=True)
    assert 'tensor<?x30xf32, #kiln.dims<"N", 30>>' in inferred


def test_a_dump_of_another_version_is_refused_as_such():
    text = dump("broadcast", "tensor").replace("kiln.map", "kiln.renamed")
    with pytest.raises(onnxkiln.CompileError, match=r"dump-mismatch.*onnxkiln 0\.0\.1"):
        emit(text.replace(f'"{onnxkiln.__version__}"', '"0.0.1"'), "llvm")
