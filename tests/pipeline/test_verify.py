"""`verify`: what it compares with, what it allows, and what it says of a failure."""

import json
import pickle
import platform
import sys
import zipfile

import numpy as np
import onnx
import pytest

import onnxkiln
from onnxkiln import Options, frontend
from onnxkiln.driver.build import build
from onnxkiln.driver.request import Request
from onnxkiln.reports.text import format_report
from support.libraries import compile_to, model_text

CHAIN = """g (float[N, 8] x, float[8, 8] w) => (float[N, 8] y, float[N, 8] z) {
    [product] p = MatMul(x, w)
    [aside] z = Abs(x)
    [squash] s = Tanh(p)
    [wave] c = Cos(s)
    [join] j = Add(c, p)
    [last] y = Softmax(j)
}"""
ROOT = "g (float[N] x) => (float[N] y) { [root] y = Sqrt(x) }"


def compile(graph=CHAIN, **options):
    return onnxkiln.compile(model_text(graph), **{"target": "host", **options})


def passed(graph=CHAIN, **options):
    return compile(graph, verify=True, **options).reports["verify"]


def failed(graph=CHAIN, **options):
    with pytest.raises(onnxkiln.CompileError) as raised:
        compile(graph, verify=True, **options)
    error = pickle.loads(pickle.dumps(raised.value))
    report = json.loads(json.dumps(error.reports["verify"], allow_nan=False))
    assert [(d.code, d.message) for d in error.diagnostics] == [
        ("verify-failed", report["problem"])
    ]
    assert not report["passed"]
    return report


@pytest.fixture
def miscompile(monkeypatch):
    """Makes the compiler take one operator for another."""

    def replace(right, wrong, read=frontend.read_model):
        def misread(*arguments, **keywords):
            module = read(*arguments, **keywords)
            for op in module.entries[0].body.ops:
                op.name = f"onnx.{wrong}" if op.name == f"onnx.{right}" else op.name
            return module

        monkeypatch.setattr(frontend, "read_model", misread)

    return replace


def test_a_right_library_passes():
    artifact = compile(verify=True, emit="llvm")
    report = json.loads(json.dumps(artifact.reports["verify"], allow_nan=False))
    assert report["passed"] and report["inputs"] == "seeded" and not artifact.diagnostics
    assert [each["name"] for each in report["outputs"]] == ["y", "z"]
    assert all(each["relative_error"] < 1e-5 for each in report["outputs"])
    assert "matches ONNX Runtime" in format_report("verify", report)


def test_given_inputs_and_external_data(tmp_path):
    model = onnx.parser.parse_model(model_text(CHAIN).decode())
    weights = np.random.default_rng(0).standard_normal((8, 8), np.float32)
    model.graph.initializer.append(onnx.numpy_helper.from_array(weights, "w"))
    del model.graph.input[1]
    path = tmp_path / "model.onnx"
    onnx.save(model, path, save_as_external_data=True, location="w.bin", size_threshold=0)
    data = {"w.bin": (tmp_path / "w.bin").rename(tmp_path / "elsewhere")}
    np.savez(tmp_path / "inputs.npz", x=weights[:3])
    artifact = onnxkiln.compile(
        path.read_bytes(), data=data, inputs=tmp_path / "inputs.npz", verify=True, target="host"
    )
    assert artifact.reports["verify"]["passed"] and artifact.reports["verify"]["inputs"] == "given"


def test_the_reference_takes_the_shape_option():
    graph = "g (float[2, 3] x) => (float[2, 3] y) { y = Exp(x) }"
    assert compile(graph, verify=True, shape="x:5,3").reports["verify"]["passed"]


@pytest.mark.parametrize(("op_type", "node"), [("Tanh", "squash"), ("Cos", "wave")])
def test_the_first_wrong_node_is_found(miscompile, op_type, node):
    miscompile(op_type, "Sin")
    report = failed()
    assert [each["passed"] for each in report["outputs"]] == [False, True]
    assert report["first_divergence"]["node"] == node
    assert f"diverges is {op_type} '{node}'" in format_report("verify", report)


def test_a_failure_gives_both_values_even_of_unsorted_nodes(miscompile):
    graph = """g (float[3] x) => (float[3] y) <float zero = {0}, float pi = {3.14}> {
        y = Where(is_above, pi, minus)
        [test] is_above = Greater(x, zero)
        minus = Neg(pi)
    }"""
    miscompile("Greater", "GreaterOrEqual")
    report = failed(graph, inputs={"x": [1, 0, -1]})
    element = {"position": [1], "actual": True, "expected": False}
    assert report["first_divergence"]["element"] == element
    assert report["problem"].endswith("first at Greater 'test': is_above[1] is True, not False")


def test_a_nan_is_named_as_a_value(miscompile):
    miscompile("Sqrt", "Abs")
    assert "y[1] is 4, not 'nan'" in failed(ROOT, inputs={"x": [1, -4]})["problem"]


def test_seeded_inputs_that_give_only_nans_are_passed_over(miscompile):
    graph = "g (float[64] x) => (float y) { r = Sqrt(x)  y = ReduceSum<keepdims = 0>(r) }"
    miscompile("Sqrt", "Log")
    assert failed(graph)["first_divergence"]["op_type"] == "Sqrt"


def test_it_fails_where_the_library_cannot_run(tmp_path):
    foreign = "aarch64" if platform.machine() == "x86_64" else "x86-64-v2"
    assert f"cannot run code for {foreign}" in failed(target=foreign)["problem"]
    dump = compile_to(tmp_path / "dump", CHAIN, emit="tensor")
    for runs, reason in (False, "never run here"), (True, "nothing to compare with"):
        request = Request(dump, Options(verify=True), run_unchecked_code=runs)
        (error,) = build(request, tmp_path / "model.so").diagnostics
        assert (error.severity, error.code) == ("error", "verify-failed")
        assert reason in error.message
    with pytest.raises(ValueError, match="cannot `verify`"):
        onnxkiln.check(model_text(CHAIN), verify=True)


def test_a_dump_is_compared_as_onnx(tmp_path):
    dump = compile_to(tmp_path / "dump", CHAIN, emit="imported")
    assert onnxkiln.compile(dump, verify=True, target="host").reports["verify"]["passed"]


def test_the_evaluator_serves_where_onnx_runtime_has_no_kernel(miscompile):
    graph = "g (bfloat16[9] x) => (bfloat16[9] y) { [fold] y = Abs(x) }"
    assert "reference evaluator" in passed(graph)["reference"]
    miscompile("Abs", "Neg")
    assert failed(graph)["first_divergence"]["node"] == "fold"


def test_without_onnx_runtime(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    assert "reference evaluator" in passed()["reference"]
    words = 'g (string[2] s) => (string[2] y) <string t = {"!"}> { y = StringConcat(s, t) }'
    assert passed(words)["passed"]
    contributed = b"""<ir_version: 10, opset_import: ["" : 21, "com.microsoft" : 1]>
        g (float[4] x) => (float[4] y) { y = com.microsoft.QuickGelu(x) }"""
    with pytest.raises(onnxkiln.CompileError, match=r"nothing to compare.*onnxkiln\[verify\]"):
        onnxkiln.compile(contributed, verify=True, target="host")


@pytest.mark.parametrize(
    ("nodes", "tolerances"),
    [
        ("unused = Cast<to = 17>(x)  y = Abs(x)  z = Neg(x)", [0.001, 0.001]),
        ("b = Cast<to = 17>(x)  y = Cast<to = 1>(b)  z = Neg(x)", [0.1, 0.001]),
        ("h = Cast<to = 10>(x)  y = Cast<to = 1>(h)  s = Shape(h)  z = Reshape(x, s)",
         [0.01, 0.001]),
        ("w = Constant<value = float16 {15360}>()  v = Cast<to = 1>(w)  y = Mul(x, v)  z = Neg(y)",
         [0.001, 0.001]),
        ("q, s, p = DynamicQuantizeLinear(x)  y = DequantizeLinear(q, s, p)  z = Neg(x)",
         [0.05, 0.001]),
        ("""c = Constant<value = bool {1}>()
            y, z = If(c) <
                then_branch = a () => (float[8] a1, float[8] a2) {
                    unused = Cast<to = 17>(x)  h = Cast<to = 10>(x)
                    a1 = Cast<to = 1>(h)  a2 = Neg(x)
                },
                else_branch = b () => (float[8] b1, float[8] b2) { b1 = Abs(x)  b2 = Abs(x) }>""",
         [0.01, 0.001]),
    ],
)  # fmt: skip
def test_only_what_an_output_depends_on_loosens_its_tolerance(nodes, tolerances):
    report = passed(f"g (float[8] x) => (float[8] y, float[8] z) {{ {nodes} }}")
    assert [each["tolerance"] for each in report["outputs"]] == tolerances
    assert report["tolerance"] == max(tolerances)


def in_a_folder(samples, folder):
    for n, sample in enumerate(samples):
        np.savez(folder / f"s{n}.npz", **sample)
    (folder / "README").write_text("not a sample")
    return folder


def as_data_sets(samples, folder):
    for n, sample in enumerate(samples):
        (data_set := folder / f"test_data_set_{n}").mkdir()
        for name in ("input_0", "output_0"):
            onnx.save_tensor(onnx.numpy_helper.from_array(sample["x"]), data_set / f"{name}.pb")
    return folder


def zipped(save):
    """As a desktop compresses a folder."""

    def save_zipped(samples, folder):
        files = [path for path in save(samples, folder).rglob("*") if path.is_file()]
        with zipfile.ZipFile(folder / "all.zip", "w", zipfile.ZIP_DEFLATED) as archive:
            archive.mkdir("mine")
            for path in files:
                archive.write(path, f"mine/{path.relative_to(folder)}")
                archive.writestr(f"__MACOSX/{path.parent.name}/._{path.name}", "metadata")
        return folder / "all.zip"

    return save_zipped


@pytest.mark.parametrize(
    ("save", "last"),
    [
        (lambda samples, _: samples, "inputs[2]"),
        (in_a_folder, "s2.npz"),
        (as_data_sets, "test_data_set_2"),
        (zipped(in_a_folder), "mine/s2.npz"),
        (zipped(as_data_sets), "mine/test_data_set_2"),
    ],
)
def test_every_sample_is_compared(tmp_path, miscompile, save, last):
    inputs = save([{"x": np.float32(x)} for x in ([0], [1, 0, 1], [1, 4])], tmp_path)
    miscompile("Sqrt", "Abs")  # which only the last sample shows
    report = failed(ROOT, inputs=inputs)
    assert (report["samples"], report["outputs"][0]["sample"]) == (3, last)
    assert f"in the sample '{last}', first at Sqrt 'root': y[1] is 4, not 2" in report["problem"]


def test_a_faulty_sample_is_named(tmp_path):
    assert "hold no sample" in failed(ROOT, inputs=[])["problem"]
    assert "'inputs[1]'" in failed(ROOT, inputs=[{"x": [1]}, {"z": [1]}])["problem"]
    (in_a_folder([{"x": [1.0]}], tmp_path) / "s1.npz").write_text("cut short")
    assert "not an .npz" in failed(ROOT, inputs=tmp_path)["problem"]
    np.savez_compressed(tmp_path / "s1.npz", x=np.zeros(10**6))
    assert (
        "max_unpacked_bytes" in failed(ROOT, inputs=tmp_path, max_unpacked_bytes=10**6)["problem"]
    )
