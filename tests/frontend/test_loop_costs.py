"""The work that loops cost, to compile and to run, is counted."""

import numpy as np
import onnx
import pytest

import onnxkiln
from onnxkiln.prims.builder import PrimitiveBuilder
from support.elaboration import assert_same, elaborate, prepare, text_model
from support.peers import compiled, onnx_runtime

APPENDING = """
g (int64 n, float[N,2] x) => (seq(float[]) y, float[N,2] sum)
        <int64[1] one = {1}, int64 three = {3}, int64 stop = {500}> {
    start = SequenceConstruct (x)
    y, sum = Loop (n, "", start, x) <body = b (int64 i, bool c, seq(float[]) s, float[N,2] v)
            => (bool again, seq(float[]) t, float[N,2] w) {
        again = Less (i, stop)
        w = Add (v, x)
        rest = Mod (i, three)
        %s
    }>
}"""
BODIES = {
    "even": """u = SequenceInsert (s, w)  m = ReduceSum <keepdims = 0> (w)
        t = SequenceInsert (u, m)""",
    "shapes vary": "k = Reshape (rest, one)  z = ConstantOfShape (k)  t = SequenceInsert (s, z)",
    "under a condition": """some = Cast <to = 9> (rest)
        t = If (some) <then_branch = p () => (a) { a = SequenceInsert (s, w) },
                       else_branch = q () => (e) { e = Identity (s) }>""",
    "read in a branch": """some = Cast <to = 9> (rest)
        t = If (some) <then_branch = p () => (a) { l = SequenceLength (s)  f = Cast <to = 1> (l)
                                                   a = SequenceInsert (s, f) },
                       else_branch = q () => (e) { e = Identity (s) }>""",
    "read before and after": """last = Neg (one)  p = SequenceAt (s, last)  q = Add (p, x)
        u = SequenceInsert (s, q)  r = SequenceAt (u, last)  d = Sub (r, w)
        t = SequenceInsert (u, d)""",
    "in an inner loop": """t = Loop (rest, "", s) <body = p (int64 j, bool d, seq(float[]) a)
        => (d, seq(float[]) e) { e = SequenceInsert (a, w) }>""",
}


@pytest.mark.parametrize("has_rows", [False, True])
@pytest.mark.parametrize("body", BODIES)
def test_a_loop_appends_to_a_sequence(body, has_rows):
    text = (APPENDING % BODIES[body]).replace("{500}", "{20}")
    if has_rows:
        text = text.replace("y, sum =", "y, sum, steps =").replace("] w)", "] w, int64 rest)")
    model = onnx.parser.parse_model(text_model(text))
    session, ours = onnx_runtime(model.SerializeToString()), compiled(model)
    x = np.arange(6, dtype=np.float32).reshape(3, 2)
    for n in map(np.array, (-1, 0, 1, 8, 9, 17, 99)):
        assert_same(ours.run({"n": n, "x": x}), session.run(None, {"n": n, "x": x}))


@pytest.mark.parametrize("body", BODIES)
def test_four_times_the_steps_copy_about_four_times_the_bytes(body):
    def bytes_copied(steps):
        inputs = {"n": np.array(steps), "x": np.ones((8, 2), np.float32)}
        artifact = onnxkiln.compile(model, target="host", profile=True, inputs=inputs)
        kernels = artifact.reports["profile"]["kernels"]
        return sum(k["bytes"] for k in kernels if k["label"] in ("concat", "append", "hand-over"))

    model = onnx.parser.parse_model(text_model(APPENDING % BODIES[body]))
    assert 0 < bytes_copied(400) < 4.1 * bytes_copied(100)


def nested(depth):
    body = f"w{depth} = Concat <axis = 0> (v{depth}, x)"
    for i in range(depth, 0, -1):
        body = f"""w{i - 1} = Loop (n, "", {f"own{i}"}) <body = b{i} (int64 i{i}, bool c{i}, v{i})
            => (c{i}, w{i}) {{ {body} }}>"""
        body = f"own{i} = Concat <axis = 0> (v{i - 1}, x) {body}"
    return text_model(f"g (int64 n, float[2] x, float[1] v0) => (w0) {{ {body} }}")


def nested_lists(depth):
    body = f"w{depth} = Concat <axis = 0> (v{depth}, x)"
    for i in range(depth, 0, -1):
        body = f"""none{i} = SequenceEmpty ()
            all{i}, last{i} = Loop (n, "", none{i}, v{i - 1}) <body = b{i} (int64 i{i}, bool c{i},
                s{i}, v{i}) => (c{i}, t{i}, w{i}) {{ {body}  t{i} = SequenceInsert (s{i}, w{i}) }}>
            w{i - 1} = ConcatFromSequence <axis = 0> (all{i})"""
    return text_model(f"g (int64 n, float[2] x, float[1] v0) => (w0) {{ {body} }}")


@pytest.mark.parametrize(
    ("nest", "length"), [(nested, 1 + 2 * (1 + 2 + 4 + 8)), (nested_lists, (8 + 22) + (66 + 138))]
)
def test_nested_loops_whose_values_grow_are_built_a_few_times_only(monkeypatch, nest, length):
    def primitives_built(depth):
        built.clear()
        assert elaborate(nest(depth)).tensor
        return len(built)

    built, build = [], PrimitiveBuilder.build
    monkeypatch.setattr(PrimitiveBuilder, "build", lambda *given: built.append(1) or build(*given))
    assert primitives_built(8) < 5 * primitives_built(4)
    (grown,) = prepare(nest(3))([2, np.ones(2), np.ones(1)])
    assert grown.shape == (length,)
