"""The unused rows of a cache count for nothing. ONNX Runtime, given zeros there, is the oracle."""

from dataclasses import replace

import numpy as np
import pytest

import onnxkiln
from support.domains import contrib, given
from support.libraries import model_text
from support.operators import Data, assert_matches, case, data, run_compiled, run_in_numpy

LENGTHS = np.array([5, 3])
IN_USE = np.arange(8) < LENGTHS[:, None]
K, V = (data(2, 2, 8, 16, low=low, high=1, fixed=(1, 3)) for low in (-1, 0))
MASK = IN_USE[:, None, None]


def heads(queries):
    return data(2, 4, queries, 16, low=-1, high=1, fixed=(1, 3))


def tokens(count, width=32):
    return data(2, count, width, low=-1, high=1, fixed=(2,))


def attention(queries, mask=None, counts=None, **attributes):
    mask = None if mask is None else Data(np.repeat(mask, queries, 2))
    return case("Attention", heads(queries), K, V, mask, None, None, counts, opset=24, **attributes)


def multi_head(mask, queries=1):
    new = (tokens(queries) for _ in range(3))
    return contrib("MultiHeadAttention", *new, None, mask, None, K, V, outputs=3, num_heads=2)


SUBJECTS = {
    "counts": attention(1, counts=Data(LENGTHS)),
    "causal counts": attention(3, counts=Data(LENGTHS), is_causal=1),
    "weights too": attention(2, counts=Data(LENGTHS), outputs=4, qk_matmul_output_mode=3),
    "flags": attention(2, MASK),
    "fixed flags": case("Attention", heads(2), K, V, np.repeat(MASK, 2, 2), opset=24),
    "lowest float": attention(1, np.where(MASK, 0, np.finfo("f").min).astype("f")),
    "padding mask": multi_head(given(np.pad(IN_USE, [(0, 0), (0, 1)], constant_values=1), "i")),
    "lengths": contrib(
        "MultiHeadAttention", tokens(2), K, V, None, given(LENGTHS, "i"), num_heads=2
    ),
    "grouped": contrib(
        "GroupQueryAttention",
        *(tokens(1, 64), tokens(1), tokens(1), K, V, given(LENGTHS, "i"), given(6, "i")),
        outputs=3,
        num_heads=4,
        kv_num_heads=2,
    ),
}


def with_unused_rows(subject, filling):
    def fill(each):
        if each is not K and each is not V:
            return each
        return replace(
            each, array=np.where(IN_USE[:, None, :, None], each.array, np.float32(filling))
        )

    return replace(subject, inputs=tuple(map(fill, subject.inputs)))


@pytest.mark.parametrize("name", SUBJECTS)
def test_whatever_they_hold(name):
    def results(outputs):  # without the caches, which keep their rows
        return [outputs[0], *outputs[3:]]

    expected = results(with_unused_rows(SUBJECTS[name], 0).onnx_runtime())
    for filling in (np.nan, -np.inf, 1e30):
        subject = with_unused_rows(SUBJECTS[name], filling)
        assert_matches(results(run_in_numpy(*subject.build("static"))), expected)
    subject = with_unused_rows(SUBJECTS[name], np.nan)
    assert_matches(results(run_compiled(*subject.build("dynamic"))), expected)


def test_a_nan_in_a_used_row_still_shows():
    model, feeds = SUBJECTS["counts"].build("static")
    feeds["x2"] = feeds["x2"].copy()
    feeds["x2"][1, 0, 2, 7] = np.nan
    (y,) = run_in_numpy(model, feeds)
    assert np.argwhere(np.isnan(y)).tolist() == [[1, 0, 0, 7], [1, 1, 0, 7]]


def test_the_padding_of_a_prompt():
    def prompt(filling):
        padded = np.where(IN_USE[..., None], tokens(8).array, np.float32(filling))
        inputs = tokens(8, 64), Data(padded), Data(padded), None, None
        sizes = given(LENGTHS - 1, "i"), given(8, "i")
        return replace(SUBJECTS["grouped"], inputs=(*inputs, *sizes))

    y = run_compiled(*prompt(np.nan).build("static"))[0]
    assert_matches([y[IN_USE]], [prompt(0).onnx_runtime()[0][IN_USE]])


def test_decoding_in_place_in_memory_that_was_never_cleared(tmp_path):
    graph = """g (float[1,4,n,16] q, float[1,2,n,16] k, float[1,2,n,16] v, float[1,2,32,16] keys,
                  float[1,2,32,16] values, int64[1] at, int64[1] count)
            => (float[] y, float[] new_keys, float[] new_values) {
        new_keys = TensorScatter(keys, k, at)
        new_values = TensorScatter(values, v, at)
        y = Attention<is_causal = 1>(q, new_keys, new_values, , , , count)
    }"""
    text = model_text(graph).replace(b'"" : 21', b'"" : 24')
    model = onnxkiln.load(onnxkiln.compile(text, target="host").save(tmp_path / "model.so"))
    q, k, v = (data(1, count, 5, 16, low=-count / 4, high=1).array for count in (4, 2, 2))
    keys, values = np.full((2, 1, 2, 32, 16), np.nan, "f")
    outputs = []
    for start, end in (0, 3), (3, 4), (4, 5):
        inputs = {name: x[:, :, start:end] for name, x in zip("qkv", (q, k, v), strict=True)}
        inputs |= {"keys": keys, "values": values, "at": [start], "count": [end]}
        outputs.append(model.run(inputs, out={"new_keys": keys, "new_values": values})[0])
    whole = case("Attention", Data(q), Data(k), Data(v), opset=24, is_causal=1)
    assert_matches([np.concatenate(outputs, 2)], whole.onnx_runtime())
    assert np.isnan(keys[:, :, 5:]).all()
