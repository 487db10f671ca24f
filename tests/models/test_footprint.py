"""How large a library is, how much memory a run takes, and how much code a large op gets."""

import re

import numpy as np
import pytest

from onnxkiln import codegen, lower
from onnxkiln import prims as p
from onnxkiln.ir import DType
from onnxkiln.loops.builder import constant_value
from onnxkiln.target import resolve_target
from support.kernels import assert_matches_numpy, fuse, random_array, trace

F32, I64 = DType.f32, DType.i64
DEFAULT = resolve_target("x86-64")


def lowered(module):
    return lower.lower(fuse(module, DEFAULT), DEFAULT)


def weight_bytes(module):
    return codegen.generate(lowered(module), DEFAULT).weights_size


def arena_bytes(module):
    reserves = [op for op in lowered(module).entries[0].body.walk() if op.name == "kiln.reserve"]
    return sum(constant_value(op.operands[0]) for op in reserves)


def matrix(*shape, dtype=F32):
    return random_array(np.random.default_rng(1), dtype, shape)


@pytest.mark.parametrize("dtypes", [(F32, F32), (DType.u8, DType.i8)], ids=str)
def test_all_cpus_share_one_packing(dtypes):
    w = matrix(300, 500, dtype=dtypes[1])
    module = trace(lambda x: p.matmul(x, x.graph.constant(w)), (dtypes[0], "m", 300))
    assert w.nbytes <= weight_bytes(module) <= 1.1 * w.nbytes


@pytest.mark.parametrize("dtypes", [(F32, F32), (DType.u8, DType.i8)], ids=str)
def test_a_tied_embedding_is_stored_once(dtypes):
    table = matrix(1003, 70, dtype=dtypes[1])

    def language_model(ids):
        embedded = p.gather(ids.graph.constant(table), [ids * 7])
        return embedded, p.matmul(embedded.cast(dtypes[0]), ids.graph.constant(table.T.copy()))

    module = trace(language_model, (I64, 2, "n"))
    assert weight_bytes(module) <= 1.1 * table.nbytes
    assert_matches_numpy(module, [{"n": 1}, {"n": 37}])


def test_both_branches_share_a_weight():
    w = matrix(128, 256)

    def merged(x):
        def all_rows():
            return [p.matmul(x, x.graph.constant(w.copy())).sum(0)]

        return p.if_else(x.sum() > 0, all_rows, lambda: [p.matmul(x[0], x.graph.constant(w))])

    module = trace(merged, (F32, 50, 128))
    assert weight_bytes(module) <= 1.1 * w.nbytes
    assert_matches_numpy(module)


def test_weights_that_differ_in_one_element_are_not_shared():
    a, b = np.zeros((2, 100, 100), np.float32)
    b[57, 3] = 1
    assert_matches_numpy(trace(lambda x: [x * a, x * b], (F32, 100, 100)))


def test_layers_take_turns_in_two_buffers():
    def layers(x):
        for _ in range(12):
            x = p.tanh(p.matmul(x, x.graph.constant(matrix(256, 256))))
        return x

    assert arena_bytes(trace(layers, (F32, 100, 256))) <= 2 * 100 * 256 * 4


def test_a_residual_is_added_in_place():
    def layers(x):
        for _ in range(4):
            narrow = p.tanh(p.matmul(x, x.graph.constant(matrix(256, 16))))
            x = x + p.matmul(narrow, x.graph.constant(matrix(16, 256)))
        return x

    assert arena_bytes(trace(layers, (F32, 100, 256))) == 100 * (256 + 16) * 4


@pytest.mark.parametrize("shape", [(1, 8, 4096, 128), (1, 1, 20_000, 64)])
def test_attention_never_stores_its_scores(shape):
    def attend(q, k, v):
        scores = p.matmul(q, k.transpose([0, 1, 3, 2])) * 0.1
        e = p.exp(scores - scores.max(-1, keepdims=True))
        return p.matmul(e / e.sum(-1, keepdims=True), v)

    assert arena_bytes(trace(attend, *[(F32, *shape)] * 3)) <= 2 * np.prod(shape) * 4


def test_a_long_join_shares_its_code():
    module = trace(lambda *xs: p.concat(xs, 1), *[(F32, 3, 5)] * 300)
    kernels = [f for f in lowered(module).functions if re.fullmatch(r"concat_\d+", f.name)]
    assert max(len(f.body.args) for f in kernels) < 30 and len(kernels) <= 3
    assert_matches_numpy(module)


@pytest.mark.parametrize(
    "shape", [(70_001,), (3, 200, 150), (1, "m", 1000), (2, "m", "n")], ids=str
)
def test_a_whole_reduction_is_shared_between_threads(shape):
    module = trace(lambda x: [(x * x).sum(), x.max(keepdims=True)], (F32, *shape))
    assert "kiln.launch" in {op.name for op in lowered(module).entries[0].body.walk()}
    assert_matches_numpy(module, [{"m": m, "n": 301} for m in (0, 1, 77)])
