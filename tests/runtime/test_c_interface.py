"""C programs built against a bundle."""

import json
import sys
from pathlib import Path

import onnx
import pytest

import onnxkiln
from support.libraries import (
    build_program,
    compile_to,
    model_text,
    run_program,
    unpack_bundle,
)

CLIENTS = Path(__file__).with_name("clients")
ROWS = """g (float[N, 3] a, float[N, 3] b, int64[2] at) => (float[2, 3] y) {
    sum = Add(a, b)
    [pick] y = Gather(sum, at)
}"""
CONTAINERS = """g (string[N] t, seq(float[?]) s, optional(float[2]) o)
    => (string[N] t2, seq(float[?]) s2, optional(float[2]) o2) {
    t2 = Identity(t)
    s2 = Identity(s)
    o2 = Identity(o)
}"""


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    return unpack_bundle(tmp_path_factory.mktemp("rows"), ROWS)


@pytest.fixture(scope="module")
def printed(bundle):
    return run_program(build_program(bundle, CLIENTS / "interface.c", "-l:model.so")).splitlines()


def test_signatures_are_onnx_mlirs(printed):
    inputs, outputs, info = map(json.loads, printed[:3])
    assert inputs == [
        {"type": "f32", "dims": [-1, 3], "name": "a"},
        {"type": "f32", "dims": [-1, 3], "name": "b"},
        {"type": "i64", "dims": [2], "name": "at"},
    ]
    assert outputs == [{"type": "f32", "dims": [2, 3], "name": "y"}]
    assert info["compiler_version"] == f"onnxkiln {onnxkiln.__version__}"


def test_printing(printed):
    assert printed[3] == "2x2xint16_t = [[1, -2], [3, 4]]"


def test_each_bad_input_is_refused_with_its_reason(printed):
    assert printed[4:-1] == [
        "the model takes 3 inputs ('a', 'b', 'at'), but got 0",
        "the model takes 3 inputs ('a', 'b', 'at'), but got 1",
        "input 'b' is NULL",
        "input 'b' is int64, but the model takes float32",
        "input 'a' has rank 1, but the model takes rank 2",
        "input 'a' has size 2 on dimension 1, but the model takes 3",
        "input 'b' has size 1 on dimension 0, but 'N' is 2, from dimension 0 of input 'a'; "
        "if they may differ, compile with `shape=b:?,3`",
        "input 'a' has size -2 on dimension 0, which is negative",
        "input 'a' has more elements than memory can hold",
        "input 'a' has no data",
    ]
    assert "pick" in printed[-1]


def test_strings_sequences_and_optionals(tmp_path):
    unpack_bundle(tmp_path, CONTAINERS)
    program = build_program(tmp_path, CLIENTS / "containers.c", "-l:model.so")
    assert run_program(program).splitlines() == [
        '["one", ""] [[1, 2, 3], [], [1]] [[1, 2]]',
        '["one", ""] [] []',
        "input 't' holds a NULL string",
        "input 's' holds float32 where the model takes a sequence",
        "element 1 of input 's' is NULL",
        "input 'o' is an optional, so it must have rank 1 and at most one element",
    ]


@pytest.mark.parametrize(
    ("graph", "tag", "last_line"),
    [(ROWS, "mine", "output 0: 2x3xfloat"), (CONTAINERS, "not-c.1", "output 2: 0xoptional")],
)
def test_the_example_runs(tmp_path, graph, tag, last_line):
    unpack_bundle(tmp_path, graph, tag=tag)
    program = build_program(tmp_path, "-std=c99", "-pedantic", "example.c", "-l:model.so")
    assert run_program(program, "5").splitlines()[-1] == last_line


def test_the_header_serves_cxx(tmp_path):
    unpack_bundle(tmp_path, ROWS, tag="mine")
    source = '#include "model.h"\nint main() { return run_main_graph_mine(nullptr) != nullptr; }'
    (tmp_path / "main.cpp").write_text(source)
    assert run_program(build_program(tmp_path, "main.cpp", "-l:model.so", compiler="g++")) == ""


def test_onnx_mlir_s_header_brings_the_standard_library_along(bundle):
    (bundle / "bare.c").write_text("""#include <OnnxMlirRuntime.h>
        OMTensorList *run_main_graph(OMTensorList *);
        int main(void) { free(malloc(1)); printf("%d", !run_main_graph(NULL)); exit(0); }""")
    assert run_program(build_program(bundle, "bare.c", "-l:model.so")) == "1"


def test_names_stay_text_in_generated_c(tmp_path):
    name = '*/ #error out /* "\\\n@SUFFIX@ é??/'
    text = model_text("g (float[N] x) => (float[N] y) { y = Neg(x) }")
    model = onnx.parser.parse_model(text.decode())
    model.graph.input[0].name = model.graph.node[0].input[0] = name
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = name
    onnxkiln.compile(model, emit="bundle").save(tmp_path / "b.zip")
    run_program(sys.executable, "-m", "zipfile", "-e", "b.zip", ".", cwd=tmp_path)
    first_line = run_program(build_program(tmp_path, "example.c", "-l:model.so")).splitlines()[0]
    assert json.loads(first_line.removeprefix("inputs: "))[0]["name"] == name


def test_the_bundled_loader_needs_only_numpy(bundle):
    script = """if True:
        import sys
        sys.modules.update(onnxkiln=None, onnx=None, ml_dtypes=None)
        import loader
        print(loader.load("model.so").run({"a": [[1, 2, 3]], "b": [[1, 1, 1]], "at": [0, 0]})[0][1])
    """
    assert run_program(sys.executable, "-c", script, cwd=bundle) == "[2. 3. 4.]\n"


@pytest.mark.parametrize("emit", ["so", "obj"])
def test_two_tagged_models_in_one_program(tmp_path, emit):
    graphs = {
        "twice": "g (float[2] x) => (float[2] y) { y = Add(x, x) }",
        "minus": "g (float[3] x) => (float[3] y) { y = Neg(x) }",
    }
    for tag, graph in graphs.items():
        unpack_bundle(tmp_path / tag, graph, tag=tag)
    files = [compile_to(tmp_path / f"{t}.{emit}", g, tag=t, emit=emit) for t, g in graphs.items()]
    program = build_program(tmp_path, CLIENTS / "tagged.c", *files, "-lm")
    assert run_program(program) == "[2, 4] [-1, -2, -3]\n"
