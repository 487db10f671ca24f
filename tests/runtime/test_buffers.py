"""Outputs in the caller's buffers, and caches that are extended in place."""

import re
import runpy
from pathlib import Path

import numpy as np
import onnx
import pytest

import onnxkiln
from support.guard_pages import at_guard_page
from support.libraries import build_program, run_program, unpack_bundle
from support.peers import compiled, onnx_runtime

HEADER = '<ir_version: 10, opset_import: ["" : 24, "com.microsoft" : 1]>\n'
JOIN = """join (float[2, P, 3] past, float[2, S, 3] new) => (float[2, T, 3] present, float total) {
    present = Concat <axis = 1> (past, new)
    total = ReduceSum <keepdims = 0> (present)
}"""
CACHES = "float[B, 2, P, 8] past_k, float[B, 2, P, 8] past_v"
SPELT_OUT = f"""g (float[B, 2, S, 8] q, float[B, 2, S, 8] k, float[B, 2, S, 8] v, {CACHES})
        => (float y, float present_k, float present_v) <float scale = {{0.5}}> {{
    present_k = Concat <axis = -2> (past_k, k)
    present_v = Concat <axis = -2> (past_v, v)
    turned = Transpose <perm = [0, 1, 3, 2]> (present_k)
    scaled = Mul(turned, scale)
    scores = MatMul(q, scaled)
    weights = Softmax(scores)
    y = MatMul(weights, present_v)
}}"""
GROUPED = f"""g (float[B, S, 48] q, float[B, S, 16] k, float[B, S, 16] v, {CACHES},
        int32[B] last, int32 total) => (float y, float present_k, float present_v) {{
    y, present_k, present_v = com.microsoft.GroupQueryAttention <num_heads = 6, kv_num_heads = 2>
        (q, k, v, past_k, past_v, last, total)
}}"""
SCATTER = """g (float[2, 2, 6, 8] past, float[2, 2, S, 8] new, int64[2] at) => (float present) {
    present = TensorScatter <mode = "circular"> (past, new, at)
}"""
rng = np.random.default_rng(0)


def normal(*shape):
    return rng.standard_normal(shape, "f")


def both(text):
    model = onnx.parser.parse_model(HEADER + text)
    return compiled(model), onnx_runtime(model.SerializeToString())


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    return unpack_bundle(tmp_path_factory.mktemp("join"), JOIN)


@pytest.mark.parametrize("text", [SPELT_OUT, GROUPED], ids=["Concat", "GroupQueryAttention"])
def test_a_growing_cache_is_the_first_rows_of_one_array(text):
    library, peer = both(text)
    buffers = {name: at_guard_page(np.full((1, 2, 40, 8), np.nan, "f")) for name in "kv"}
    length = 0
    for count in (5, 1, 1, 30, 1, 2):
        sizes = (
            [(1, 2, count, 8)] * 3 if text is SPELT_OUT else [(1, count, n) for n in (48, 16, 16)]
        )
        feeds = {name: normal(*size) for name, size in zip("qkv", sizes, strict=True)}
        feeds |= {f"past_{name}": each[:, :, :length] for name, each in buffers.items()}
        length += count
        if text is GROUPED:
            feeds |= {"last": np.array([length - 1], "i4"), "total": np.array(length, "i4")}
        expected = peer.run(None, feeds)
        out = {f"present_{name}": each[:, :, :length] for name, each in buffers.items()}
        for outputs in (library.run(feeds), library.run(feeds, out)):
            for got, want in zip(outputs, expected, strict=True):
                np.testing.assert_allclose(got, want, atol=1e-5)
        assert outputs[1] is out["present_k"] and np.isnan(buffers["k"][:, :, length:]).all()


def test_grouped_attention_shares_a_whole_buffer_between_rows_of_unequal_length():
    library, peer = both(GROUPED)
    ours = {name: at_guard_page(np.full((2, 2, 9, 8), np.nan, "f")) for name in "kv"}
    theirs = [np.zeros((2, 2, 9, 8), "f")] * 2
    for count, last in ((4, [3, 1]), (1, [4, 2]), (1, [5, 3])):
        feeds = {name: normal(2, count, n) for name, n in zip("qkv", (48, 16, 16), strict=True)}
        feeds |= {"last": np.array(last, "i4"), "total": np.array(last[0] + 1, "i4")}
        want, *theirs = peer.run(None, {**feeds, "past_k": theirs[0], "past_v": theirs[1]})
        feeds |= {f"past_{name}": each for name, each in ours.items()}
        got, *_ = library.run(feeds, {f"present_{name}": each for name, each in ours.items()})
        for row, end in enumerate(last):
            np.testing.assert_allclose(got[row, : end + 1], want[row, : end + 1], atol=1e-5)
            np.testing.assert_array_equal(
                ours["v"][row, :, : end + 1], theirs[1][row, :, : end + 1]
            )


def test_tensor_scatter_writes_in_place():
    library, peer = both(SCATTER)
    feeds = {"past": at_guard_page(normal(2, 2, 6, 8)), "new": normal(2, 2, 3, 8)}
    feeds["at"], before = np.array([1, 5]), feeds["past"].copy()
    (want,) = peer.run(None, feeds)
    np.testing.assert_array_equal(library.run(feeds)[0], want)
    np.testing.assert_array_equal(feeds["past"], before)
    library.run(feeds, {"present": feeds["past"]})
    np.testing.assert_array_equal(feeds["past"], want)


def test_outputs_go_into_buffers_of_their_own(bundle):
    feeds = {"past": normal(2, 3, 4).transpose(0, 2, 1), "new": normal(2, 1, 3)}
    room, total = np.zeros((2, 9, 3), "f"), np.zeros((), "f")
    onnxkiln.load(bundle / "model.so").run(feeds, {"present": room[:, :5], "total": total})
    np.testing.assert_array_equal(room, np.concatenate([*feeds.values(), 0 * room[:, :4]], 1))
    assert total == pytest.approx(room.sum(), abs=1e-5)


ROOM = np.zeros((2, 9, 3), "f")


@pytest.mark.parametrize(
    ("new", "out", "message"),
    [
        (None, {"present": ROOM[:, :6]}, r"has sizes \[2, 6, 3\], but the output has \[2, 5, 3\]"),
        (None, {"present": ROOM[:, 1:6]}, "overlaps input 'past'"),
        (None, {"present": ROOM.ravel()[:30].reshape(2, 5, 3)}, "but has other strides"),
        (None, {"present": np.zeros((2, 5, 6), "f")[..., ::2]}, "is not dense"),
        (None, {"present": np.zeros((2, 5, 3))}, "must be an aligned, writable float32 array"),
        (None, {"total": ROOM[0, 0, 0, ...]}, "'total' overlaps input 'past'"),
        (
            None,
            {"present": ROOM[:, :5], "total": ROOM[1, 4, 0, ...]},
            "overlaps that for 'present'",
        ),
        (None, {"presents": ROOM}, "no output 'presents'; its outputs: 'present', 'total'"),
        (ROOM[:, 4:5], {"present": ROOM[:, :5]}, "overlaps input 'new'"),
    ],
)
def test_a_wrong_buffer_is_refused(bundle, new, out, message):
    feeds = {"past": ROOM[:, :4], "new": np.ones((2, 1, 3), "f") if new is None else new}
    with pytest.raises(onnxkiln.RunError, match=message):
        onnxkiln.load(bundle / "model.so").run(feeds, out)
    assert not ROOM.any()


def test_from_c(bundle):
    program = build_program(
        bundle, Path(__file__).with_name("clients") / "buffers.c", "-l:model.so"
    )
    refusal = "the buffer for output 'present' has sizes [2, 5, 3], but the output has [2, 4, 3]"
    assert run_program(program).splitlines() == ["21", "42", "63", refusal, "4 0"]


def test_the_example_generates_what_onnx_runtime_would():
    text = """g (int64[1, S] input_ids, int64[1, T] attention_mask, float[1, 1, P, 64] key,
            float[1, 1, P, 64] value) => (float logits, float new_key, float new_value)
            <int32 one = {1}, int64[1] axis = {1}> {
        x = Gather(table, input_ids)
        count = ReduceSum <keepdims = 0> (attention_mask, axis)
        total = Cast <to = 6> (count)
        last = Sub(total, one)
        y, new_key, new_value = com.microsoft.GroupQueryAttention
            <num_heads = 2, kv_num_heads = 1> (x, "", "", key, value, last, total)
        logits = MatMul(y, head)
    }"""
    text = re.sub(r"\b(key|value)\b", r'"past_key_values.\1"', text)
    model = onnx.parser.parse_model(HEADER + re.sub(r"new_(\w+)", r'"present.\1"', text))
    for name, shape in (("table", (50, 256)), ("head", (128, 50))):
        model.graph.initializer.append(onnx.numpy_helper.from_array(normal(*shape), name))
    peer, tokens = onnx_runtime(model.SerializeToString()), [3, 1, 4, 1, 5]
    empty = {port.name: np.zeros((1, 1, 0, 64), "f") for port in peer.get_inputs()[2:]}
    for _ in range(20):
        feeds = {"input_ids": [tokens], "attention_mask": np.ones((1, len(tokens)), np.int64)}
        tokens.append(int(peer.run(None, feeds | empty)[0][0, -1].argmax()))
    generate = runpy.run_path(Path(__file__).parents[2] / "examples/generate.py")["generate"]
    assert list(generate(compiled(model), tokens[:5], 20)) == tokens[5:]


def test_a_step_packs_and_copies_nothing_of_the_cache():
    model = onnx.parser.parse_model(HEADER + GROUPED)
    library = compiled(model, profile=True)
    feeds = {name: normal(1, 1, n) for name, n in zip("qkv", (48, 16, 16), strict=True)}
    feeds |= {f"past_{name}": np.zeros((1, 2, 5000, 8), "f") for name in "kv"}
    feeds |= {"last": np.array([4999], "i4"), "total": np.array(5000, "i4")}
    library.run(feeds, {f"present_{name}": feeds[f"past_{name}"] for name in "kv"})
    kernels = [(label.split()[0], totals[3]) for label, totals in library._take_profile()]
    large = [kind for kind, size in kernels if size >= feeds["past_k"].nbytes]
    assert large == ["reduce", "reduce"]


def test_long_sequences_of_a_cache_are_copied_in_pieces():
    library, peer = both(JOIN)
    for past, new in ((50_001, 1), (21_845, 1), (1, 70_000), (0, 0)):
        feeds = {"past": normal(2, past, 3), "new": normal(2, new, 3)}
        np.testing.assert_array_equal(library.run(feeds)[0], peer.run(None, feeds)[0])
