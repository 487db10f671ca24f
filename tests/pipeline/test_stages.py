"""The order of the stages, going on from dumps, and how failures come out."""

import gc
import importlib.metadata
import os
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest

import onnxkiln
from onnxkiln import CompileError, Options, passes
from onnxkiln.driver.build import build as build_request
from onnxkiln.driver.request import InternalError, Request
from onnxkiln.driver.stages import EMITS, IR_STAGES
from support.libraries import compile_to, model_text, run_program

GRAPH = """g (float[N, 3] x) => (float[N, 2] y) <float[3, 2] w = {1, 2, 3, 4, 5, -6}> {
    p = MatMul(x, w)
    y = Relu(p)
}"""
BROKEN = "g (float[2] a, float[3] b) => (float[?] y) { [sum] y = Add(a, b) }"
X = {"x": np.arange(6, dtype=np.float32).reshape(2, 3)}


def build(graph, output, *, options=None, **fields):
    request = Request(model_text(graph), Options(**options or {}), **fields)
    return build_request(request, output)


def run(artifact, folder, inputs=X):
    artifact.save(folder / "resumed.so")
    return onnxkiln.load(folder / "resumed.so").run(inputs)[0].tolist()


def refusal(model, **options):
    with pytest.raises(CompileError) as caught:
        onnxkiln.compile(model, **options)
    (diagnostic,) = caught.value.diagnostics
    return f"{diagnostic.code}: {diagnostic.message}"


@pytest.fixture
def dump(tmp_path):
    def text_of(stage, **options):
        return compile_to(tmp_path / "dump", GRAPH, emit=stage, **options).read_bytes()

    return text_of


@pytest.mark.parametrize("emit", [each for each in EMITS if each != "weights"])
def test_stages_run_in_order_up_to_the_one_asked_for(tmp_path, emit):
    started = []
    outcome = build(GRAPH, tmp_path / "out", options={"emit": emit}, on_stage=started.append)
    expected = list(EMITS[: EMITS.index(emit) + 1])
    assert started == outcome.reached == list(outcome.timings) == expected
    assert outcome.written and not outcome.diagnostics
    assert [path.name for path in tmp_path.iterdir()] == ["out"]
    mark = {"llvm": b"define", "asm": b"kiln_main:", "obj": b"ELF", "so": b"ELF", "bundle": b"PK"}
    mark |= {"wheel": b".dist-info/WHEEL", "onnxruntime": b"RegisterCustomOps"}
    assert mark.get(emit, f'kiln.stage = "{emit}"'.encode()) in (tmp_path / "out").read_bytes()


def test_weights_need_no_stage_after_fused(tmp_path):
    outcome = build(GRAPH, tmp_path / "out", options={"emit": "weights", "weights": "separate"})
    assert outcome.reached == ["imported", "inferred", "tensor", "fused", "weights"]
    assert outcome.written and [path.name for path in tmp_path.iterdir()] == ["out"]


def test_a_model_may_be_a_path_bytes_or_a_proto(tmp_path):
    proto = onnx.parser.parse_model(model_text(GRAPH).decode())
    onnx.save(proto, path := tmp_path / "model.onnx")
    for model in (proto, path, str(path), bytearray(path.read_bytes())):
        assert run(onnxkiln.compile(model, target="host"), tmp_path) == [[13, 0], [40, 0]]


@pytest.mark.parametrize("stage", IR_STAGES)
def test_a_dump_compiles_on(tmp_path, dump, stage):
    assert run(onnxkiln.compile(dump(stage), target="host"), tmp_path) == [[13, 0], [40, 0]]
    assert onnxkiln.check(dump(stage)) == []


def test_an_inferred_dump_still_takes_sizes(tmp_path, dump):
    with pytest.raises(onnxkiln.RunError, match="the model takes 5"):
        run(onnxkiln.compile(dump("inferred"), dim={"N": 5}, target="host"), tmp_path)


def test_a_dump_keeps_its_target(dump):
    fused = dump("fused", target="aarch64")
    assert build_request(Request(fused), None).target == "aarch64"
    assert "scheduled for aarch64, but `target` is x86-64-v2" in refusal(fused, target="x86-64-v2")


def test_dumps_that_cannot_go_on(dump):
    tensor = dump("tensor")
    older = tensor.replace(f'"{onnxkiln.__version__}"'.encode(), b'"0.0.1"')
    assert refusal(older).startswith("dump-mismatch: the dump was written by onnxkiln 0.0.1")
    assert "already past `inferred`" in refusal(tensor, emit="inferred")
    assert "sizes are settled" in refusal(tensor, dim={"N": 1})
    assert "chosen for `f32`, not `strict`" in refusal(dump("fused"), precision="strict")
    unsigned = dump("loops").replace(b"kiln.signature", b"kiln.other")
    assert refusal(unsigned) == "invalid-ir: kiln.signature does not describe the inputs"


@pytest.mark.parametrize("stage", ["tensor", "fused", "loops"])
def test_a_dump_keeps_its_signature(tmp_path, stage):
    graph = """g (float16[N, ?] x, seq(bfloat16[?]) s) => (float16[?, ?] y, int64[2, ?] at) {
        y = Concat<axis = 0>(x, x)
        at = NonZero(x)
    }"""
    first = build(graph, tmp_path / "dump", options={"emit": stage})
    assert build_request(Request(tmp_path / "dump"), None).signature == first.signature


def test_input_checks_follow_an_edited_type(tmp_path):
    graph = "g (float[2] x) => (float[2] y) { y = Neg(x) }"
    text = compile_to(tmp_path / "dump", graph, emit="tensor").read_bytes()
    artifact = onnxkiln.compile(text.replace(b"<2xf32>", b"<3xf32>"), target="host")
    assert run(artifact, tmp_path, {"x": [1, 2, 3]}) == [-1, -2, -3]
    with pytest.raises(onnxkiln.RunError, match="the model takes 3"):
        run(artifact, tmp_path, {"x": [1, 2]})


@pytest.mark.parametrize(("emit", "written"), [("inferred", True), ("so", False)])
def test_a_failed_compile_gives_the_dumps_it_reached(tmp_path, emit, written):
    seen = []
    outcome = build(
        BROKEN,
        tmp_path / "out",
        options={"emit": emit},
        on_module=lambda stage, module, diagnostics: seen.append((stage, len(diagnostics))),
    )
    assert outcome.failed and seen == [("imported", 0), ("inferred", 1)]
    assert outcome.written == (tmp_path / "out").exists() == written


def test_check_returns_what_compile_raises():
    (error,) = onnxkiln.check(model_text(BROKEN))
    assert error.location.node == "sum"
    assert refusal(model_text(BROKEN)) == f"shape-mismatch: {error.message}"


def test_a_fault_of_ours_is_no_compile_error(tmp_path, monkeypatch):
    monkeypatch.setitem(passes.PASSES, "form-kernels", lambda module, target: {}["bug"])
    with pytest.raises(InternalError, match="stage 'fused': KeyError") as caught:
        build(GRAPH, tmp_path / "out")
    assert isinstance(caught.value.__cause__, KeyError)
    assert not list(tmp_path.iterdir())


def test_every_module_is_freed_before_the_link(tmp_path):
    modules, alive = {}, {}

    def note_alive(starting):
        gc.collect()
        alive[starting] = [stage for stage, module in modules.items() if module()]

    def remember(stage, module, diagnostics):
        modules[stage] = weakref.ref(module)

    gc.collect()
    gc.freeze()  # or each collection would walk all that earlier tests have cached
    build(GRAPH, tmp_path / "out", on_stage=note_alive, on_module=remember)
    assert (alive["fused"], alive["loops"], alive["so"]) == (["tensor"], ["fused"], [])


def test_a_pipe_is_written_not_replaced(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with ThreadPoolExecutor() as pool:
        content = pool.submit(pipe.read_bytes)
        assert build(GRAPH, pipe).written
    build(GRAPH, tmp_path / "file")
    assert pipe.is_fifo() and content.result() == (tmp_path / "file").read_bytes()


def test_preloading_starts_no_thread_that_a_fork_would_lose():
    script = """if True:
        import os, sys, numpy
        from onnxkiln.driver.hosting import preload
        before = os.listdir("/proc/self/task")
        preload()
        print(os.listdir("/proc/self/task") == before, "llvmlite.binding" in sys.modules)
    """
    assert run_program(sys.executable, "-c", script) == "True True\n"


def test_every_lazy_name_exists():
    assert all(getattr(onnxkiln, name) for name in onnxkiln.__all__)
    assert set(onnxkiln._HOMES) == set(onnxkiln.__all__)


def test_the_version_is_the_distributions():
    assert onnxkiln.__version__ == importlib.metadata.version("onnxkiln")


def test_unchecked_code_cannot_pose_as_a_model(dump, tmp_path):
    (path := tmp_path / "downloaded.onnx").write_bytes(dump("loops"))
    with pytest.raises(onnxkiln.CompileError, match="named as an ONNX model, but holds `loops`"):
        onnxkiln.compile(path)
    assert onnxkiln.compile(path.rename(tmp_path / "trusted.onnx.mlir"))
    path.write_bytes(dump("inferred"))
    assert onnxkiln.compile(path)
