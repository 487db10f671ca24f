"""model.mjs and its types."""

import json
import re
import sys
from pathlib import Path

import numpy as np
import pytest

from support.command_line import EXAMPLE, POINTS, ROOT, probabilities_of
from support.libraries import model_text, run_program
from support.platforms import unpack

MODEL = model_text("""g (float[N] x, int64[1] size, string[S] s) => (float[M] y, string[S] t) {
    y = Expand(x, size)
    t = Identity(s)
}""")
PRELUDE = """
import { load } from "./model.mjs";
import { readFileSync } from "node:fs";
const good = {
  x: { data: new Float32Array([1.5]), dims: [1] },
  size: { data: [2], dims: [1] },
  s: { data: ["\\ufeffa"], dims: [1] },
};
"""
REFUSALS = {
    "[good.x]": "inputs must be an object of tensors by name, not Array",
    "{ ...good, z: good.x }": "there is no input 'z'; the model's inputs: 'x', 'size', 's'",
    "{ x: good.x }": "input 'size' is missing",
    "{ ...good, x: good.x.data }": "input 'x' must be { data, dims }",
    "{ ...good, x: { ...good.x, dims: [2] } }": "input 'x' has 1 values, but [2] needs 2",
    "{ ...good, x: { ...good.x, dims: [-1] } }": "input 'x' has the dims [-1], which are not sizes",
    "{ ...good, x: { ...good.x, dims: [1, 1] } }": "input 'x' has rank 2",
    "{ ...good, x: { data: new Float64Array(1), dims: [1] } }": "input 'x' is Float64Array, but",
    "{ ...good, size: { data: [1.5], dims: [1] } }": "input 'size' holds 1.5, which is no int64",
    "{ ...good, size: { data: [2n ** 63n], dims: [1] } }": "input 'size' holds 9223372036854775808",
    "{ ...good, s: { data: [1], dims: [1] } }": "input 's' holds Number",
    "{ ...good, s: { data: ['\\0'], dims: [1] } }": "input 's' holds a string with a NUL",
    # Sizes that would wrap round in 32 bits.
    "{ ...good, size: { data: [2 ** 30 + 1], dims: [1] } }": "out of memory",
    "{ ...good, size: { data: [2 ** 32 + 1], dims: [1] } }": "out of memory",
}


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    return unpack(tmp_path_factory.mktemp("wasm"), MODEL, target="wasm32")


def test_each_bad_input_is_refused_and_the_model_goes_on(node, bundle):
    script = f"""{PRELUDE} const model = await load();
        for (const feeds of [{", ".join(REFUSALS)}]) {{
            await model.run(feeds).catch((error) => console.log(String(error)));
        }}
        const {{ y, t }} = await model.run(good);
        console.log(JSON.stringify([[...y.data], y.dims, y.type, t.data]));"""
    *messages, last = node.script(bundle, script).splitlines()
    for message, start in zip(messages, REFUSALS.values(), strict=True):
        assert message.startswith(f"RunError: {start}")
    assert json.loads(last) == [[1.5, 1.5], [2], "float32", ["\ufeffa"]]


def test_it_loads_from_any_source_and_imports_nothing(node, bundle):
    script = f"""{PRELUDE} const bytes = readFileSync("model.wasm");
        const module = new WebAssembly.Module(bytes);
        for (const source of ["model.wasm", bytes, new Response(bytes), module]) {{
            console.log((await (await load(source)).run(good)).y.data.join());
        }}
        console.log(WebAssembly.Module.imports(module).length);"""
    assert node.script(bundle, script).split() == ["1.5,1.5"] * 4 + ["0"]


def test_runs_leave_no_memory_behind(node, bundle):
    script = f"""{PRELUDE} const model = await load();
        const x = {{ data: new Float32Array(2 ** 20), dims: [2 ** 20] }};
        const used = [];
        for (let i = 0; i < 40; i++) {{
            const size = {{ data: [i % 2 + 1], dims: [1] }}; // of which 2 is refused
            await model.run({{ ...good, x, size }}).catch(() => null);
            used.push(instance.exports.memory.buffer.byteLength);
        }}
        console.log(used[39] - used[3]);"""
    watch = """let instance; const instantiate = WebAssembly.instantiate;
        WebAssembly.instantiate = async (module) => instance = await instantiate(module);"""
    assert node.script(bundle, watch + script) == "0\n"


def test_the_types_fit_the_model(bundle):
    (bundle / "use.ts").write_text("""
        // @ts-types="./model.d.mts"
        import { load } from "./model.mjs";
        const model = await load();
        const x = { data: new Float32Array(1), dims: [1] }, s = { data: ["a"], dims: [1] };
        const { y, t } = await model.run({ x, s, size: { data: [2n], dims: [1] } });
        export const outputs: [Float32Array, string[]] = [y.data, t.data];
        // @ts-expect-error: an input is missing
        await model.run({ x, s });
        // @ts-expect-error: an input has the wrong type
        await model.run({ x, s, size: x });
    """)
    deno = Path(sys.executable).with_name("deno")
    environment = {"DENO_DIR": str(bundle / "deno"), "DENO_NO_UPDATE_CHECK": "1", "NO_COLOR": "1"}
    assert run_program(deno, "check", "--quiet", "use.ts", cwd=bundle, env=environment) == ""


@pytest.fixture(scope="module")
def classifier(tmp_path_factory):
    return unpack(tmp_path_factory.mktemp("classifier"), EXAMPLE, target="wasm32")


def test_the_manuals_example_runs(node, classifier):
    (code,) = re.findall(r"```js\n(.*?)```", (ROOT / "docs/platforms.md").read_text(), re.DOTALL)
    assert node.script(classifier, code).startswith("[ 2, 2 ] Float32Array(4)")


def test_it_runs_in_a_browser(chromium, classifier):
    (got,) = chromium.run(classifier, {"points": POINTS})
    np.testing.assert_allclose(got, probabilities_of(POINTS), atol=1e-6)
