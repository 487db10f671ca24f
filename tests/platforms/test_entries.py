"""A library of several models, from C and from JavaScript."""

import pytest

from support.libraries import build_program, model_text, run_program
from support.platforms import unpack

MODELS = {
    "double": model_text("g (float[n] x) => (float[n] y) { y = Add(x, x) }"),
    "multiply": model_text("g (float[n] a, float[n] b) => (float[n] c) { c = Mul(a, b) }"),
}
PROGRAM = r"""#include "model.h"

static void show(OMTensorList *outputs) {
    float *first = omTensorGetDataPtr(omTensorListGetOmtByIndex(outputs, 0));
    if (first) printf("%g\n", *first);
    else puts(kiln_last_error());
}

int main(void) {
    OMTensor *x = omTensorCreate((float[]){3}, (int64_t[]){1}, 1, ONNX_TYPE_FLOAT), *none = NULL;
    OMTensorList *one = omTensorListCreate(&x, 1);
    OMTensorList *two = omTensorListCreate((OMTensor *[]){x, x}, 2);
    OMTensorList *results = omTensorListCreate(&none, 1);
    show(kiln_run_entry("double", one));
    show(kiln_run_entry_into_mine("multiply", two, results) ? results : NULL);
    show(kiln_run_entry("halve", one));
    show(run_main_graph(one));
    puts(omOutputSignature("multiply"));
    return 0;
}"""
PRINTED = [
    "6",
    "9",
    "this library has no entry 'halve'",
    "this library has several entries: call kiln_run_entry",
    '[{"type": "f32", "dims": [-1], "name": "c"}]',
]


def test_from_c(tmp_path):
    bundle = unpack(tmp_path, MODELS, target="host", tag="mine")
    (bundle / "main.c").write_text(PROGRAM)
    assert run_program(build_program(bundle, "main.c", "-l:model.so")).splitlines() == PRINTED
    assert "output 0: " in run_program(build_program(bundle, "example.c", "-l:model.so"))
    assert 'The inputs of "multiply"' in (bundle / "model.h").read_text()


@pytest.mark.slow
def test_from_c_on_windows(wine, tmp_path):
    bundle = unpack(tmp_path, MODELS, tag="mine", **dict(wine.options))
    (bundle / "main.c").write_text(PROGRAM)
    assert wine.start(wine.build(bundle, "main.c")).splitlines() == PRINTED


def test_from_javascript(node, tmp_path):
    script = """import { load } from "./model.mjs";
    const model = await load(), x = { data: [3], dims: [1] };
    console.log((await model.entries.double.run({ x })).y.data[0]);
    console.log((await model.entries.multiply.run({ a: x, b: x })).c.data[0]);
    await model.run({ x }).catch((error) => console.log(error.message));"""
    printed = node.script(unpack(tmp_path, MODELS, target="wasm32"), script)
    assert printed.splitlines() == ["6", "9", "run one of the entries: double, multiply"]
