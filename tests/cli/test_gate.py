"""`--verify` as the gate of a pipeline: what fails it, and the inputs that it takes."""

import json
import resource
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import onnxkiln
from onnxkiln import Options
from onnxkiln.reports.given_inputs import given_inputs
from onnxkiln.runtime.loader import Port
from support.libraries import model_text

PORTS = [
    Port("x", "tensor", np.dtype("float32"), (2,)),
    Port("ids", "tensor", np.dtype("int32"), (2,)),
]
X, IDS = np.array([0.1, 2.0]), np.array([7, 8])
SUM = "g (float[N] a, float[N] b) => (float[N] y) { y = Add (a, b) }"


def verify(graph, **options):
    try:
        result = onnxkiln.compile(model_text(graph), verify=True, target="host", **options)
    except onnxkiln.CompileError as error:
        result = error
    return result.reports["verify"]


def test_refused_and_unreadable_inputs_fail_the_step(cli, anywhere):
    Path("m.onnxtxt").write_bytes(model_text(SUM))
    Path("inputs").mkdir()
    np.save("inputs/a.npy", np.ones(3))
    np.save("inputs/b.npy", np.ones(1))  # which ONNX Runtime broadcasts
    Path("junk.npz").write_text("not arrays")
    for inputs, reason in ("inputs", "refuses inputs that ONNX"), ("junk.npz", "not an .npz"):
        result = cli("compile", "m.onnxtxt", "--verify", "--inputs", inputs, "--reports", "r.json")
        assert result.status == 1
        assert "error[verify-failed]" in result.err and reason in result.err
        assert json.loads(Path("r.json").read_text())["verify"]["passed"] is False


def test_a_failed_verify_keeps_the_last_good_library(cli, anywhere):
    Path("m.onnxtxt").write_bytes(model_text(SUM))
    Path("m.so").write_text("the last good one")
    result = cli("compile", "m.onnxtxt", "--verify", "--target", "wasm32", "-o", "m.so")
    assert result.status == 1 and "cannot run code for wasm32" in result.err
    assert Path("m.so").read_text() == "the last good one"
    assert sorted(path.name for path in Path().glob("*onnxkiln*")) == []
    assert cli("compile", "m.onnxtxt", "--verify", "-o", "m.so").status == 0
    assert onnxkiln.load("m.so").run({"a": [1], "b": [2]}) == [3]


def test_a_folder_of_data_sets_is_verified_whole(cli, anywhere):
    Path("m.onnxtxt").write_bytes(model_text(SUM))
    for n in (1, 2, 3):
        (folder := Path(f"samples/test_data_set_{n}")).mkdir(parents=True)
        for name in ("input_0", "input_1", "output_0"):
            onnx.save_tensor(numpy_helper.from_array(np.ones(n, "f")), folder / f"{name}.pb")
    result = cli("compile", "m.onnxtxt", "--verify", "--inputs", "samples")
    assert result.status == 0 and "on 3 samples" in result.out and "tolerance 0.001" in result.out
    result = cli("run", "m.so", "--inputs", "samples")
    assert result.status == 2 and "choose one, such as test_data_set_1" in result.err


def test_a_library_that_refuses_seeded_inputs_fails(monkeypatch):
    def refuse(*_):
        raise onnxkiln.RunError("no")

    monkeypatch.setattr(onnxkiln.Model, "run", refuse)
    report = verify(SUM)
    assert not report["passed"] and "refuses inputs that ONNX Runtime" in report["problem"]


def test_the_tolerance_follows_the_narrowest_type(monkeypatch):
    run = onnxkiln.Model.run
    monkeypatch.setattr(onnxkiln.Model, "run", lambda *given: [y * 1.002 for y in run(*given)])
    halves = "g (float[9] x) => (float[9] y) { h = Cast <to = 10> (x)  y = Cast <to = 1> (h) }"
    assert verify(halves)["passed"] and not verify(SUM)["passed"]
    assert verify(SUM, tolerance=0.003)["passed"] and not verify(halves, tolerance=1e-4)["passed"]


@pytest.mark.parametrize("total", ["width", '"past + seq"'])
def test_seeded_inputs_suit_a_decoder_with_a_cache(total):
    graph = f"""g (float[B,seq] new, float[B,{total}] mask, float[B,past] cache) => (float[] y) {{
        all = Concat <axis = 1> (cache, new)  y = Mul (all, mask) }}"""
    assert verify(graph)["passed"]


def test_seeded_inputs_pass_the_models_own_checks():
    graph = "g (float[B,N] x) => (float[] y) <int64[2] s = {5,7}> { y = Reshape (x, s) }"
    assert verify(graph)["passed"]


def save_data_set(folder):
    folder.mkdir()
    for name, array in ("input_0", X), ("input_1", IDS), ("output_0", X):
        onnx.save_tensor(numpy_helper.from_array(array), folder / f"{name}.pb")


@pytest.mark.parametrize(
    "save",
    [
        lambda path: np.savez(path, ids=IDS.astype(np.uint8), x=X),
        lambda path: np.savez_compressed(path, X.astype(">f8"), IDS.astype(float)),
        save_data_set,
    ],
)
def test_inputs_as_people_save_them(save):
    save(path := Path("inputs.npz"))
    inputs = given_inputs(path, PORTS)
    assert {name: x.dtype for name, x in inputs.items()} == {p.name: p.dtype for p in PORTS}
    assert inputs["x"].tolist() == X.astype(np.float32).tolist()
    assert inputs["ids"].tolist() == [7, 8]


def test_a_lone_array():
    np.save("any.npy", X)
    onnx.save_tensor(numpy_helper.from_array(IDS, "ids"), "any.pb")
    assert list(given_inputs(Path("any.npy"), PORTS)) == ["x"]
    assert list(given_inputs(Path("any.pb"), PORTS)) == ["ids"]


@pytest.mark.parametrize(
    "inputs", [{"ids": IDS << 32}, {"ids": X}, {"x": X * 1e300}, {"x": X * 1j}]
)
def test_values_that_do_not_fit_are_refused(inputs):
    with pytest.raises(onnxkiln.RunError, match=f"input '{next(iter(inputs))}' holds"):
        given_inputs(inputs, PORTS)


@pytest.mark.parametrize(
    ("text", "sizes"),
    [
        ("[4, 32]", (4, 32)),
        ("(4, 32)", (4, 32)),
        ("(4,)", (4,)),
        ("[]", ()),
        ("torch.Size([4, 32])", (4, 32)),
        ("['batch', None]", ("batch", -1)),
        ("(h//2),past + 1,(w//2)", ("(h//2)", "past + 1", "(w//2)")),
    ],
)
def test_shapes_as_people_type_them(text, sizes):
    assert Options(shape=f"x:{text}").input_shapes == {"x": sizes}


@pytest.mark.parametrize("text", ["[4,32", "4,32)", "{4,32}", "4;32", "4 32", "4*32", "(n,32"])
def test_stray_punctuation_in_a_shape_is_refused(text):
    with pytest.raises(ValueError, match="neither a size nor a name"):
        Options(shape=f"x:{text}")


def test_limits_can_be_set_here(cli, monkeypatch):
    Path("m.onnxtxt").write_bytes(model_text("g (float x) => (float y) { a = Abs(x) y = Neg(a) }"))
    monkeypatch.setenv("ONNXKILN_MAX_NODES", "1")
    assert "--max-nodes or ONNXKILN_MAX_NODES" in cli("check", "m.onnxtxt").out
    assert cli("check", "m.onnxtxt", "--max-nodes", "2").status == 0
    assert onnxkiln.check("m.onnxtxt", max_nodes=2) == []


@pytest.mark.parametrize("other", ["Identity", "Neg"])
def test_doubling_a_constant_counts_against_the_limit(other):
    steps = (f"b{i} = {other} (a{i})  a{i + 1} = Concat <axis=0> (a{i}, b{i})" for i in range(20))
    graph = f"g () => (float[] a20) <float[1] a0 = {{1}}> {{ {' '.join(steps)} }}"
    (error,) = onnxkiln.check(model_text(graph), max_folded_elements=1 << 18)
    assert error.code == "limit-exceeded"


def test_more_data_files_than_descriptors(cli, monkeypatch):
    count = len(list(Path("/proc/self/fd").iterdir())) + 300
    names = [f"w{i}" for i in range(count)]
    graph = f"g () => (float[] y) {{ y = Sum ({', '.join(names)}) }}"
    model = onnx.parser.parse_model(model_text(graph).decode())
    model.graph.initializer.extend(numpy_helper.from_array(np.ones(2, "f"), n) for n in names)
    split = {"all_tensors_to_one_file": False, "size_threshold": 0}
    onnx.save(model, "m.onnx", save_as_external_data=True, **split)
    before = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (count - 100, before[1]))
    try:
        assert cli("check", "m.onnx").status == 0
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, before)

    def exhausted(_):
        raise OSError(24, "Too many open files")

    monkeypatch.setattr(Path, "read_bytes", exhausted)
    result = cli("check", "m.onnx")
    assert result.status == 3 and "ulimit -n" in result.err and not result.out
