"""Products, convolutions and gathers with low-precision weights, against NumPy on widened ones."""

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from onnxkiln import prims as p
from onnxkiln.diagnostics import Location
from onnxkiln.ir import DType, Region
from onnxkiln.passes import run_pass
from onnxkiln.passes.quantization.blockwise import Blockwise, CutsBlocks
from onnxkiln.prims import kiln
from onnxkiln.prims.evaluate import evaluate
from support.arm import assert_matches_on_arm
from support.kernels import (
    EVERY_TARGET,
    assert_close,
    assert_matches_numpy,
    build,
    fuse,
    random_inputs,
    run,
    trace,
)

F32, I64 = DType.f32, DType.i64
ROWS = [{"m": m} for m in (0, 1, 2, 3, 7, 13, 70)]
every_target = pytest.mark.parametrize("target", EVERY_TARGET, ids=lambda target: target.name)


def narrow(graph, dtype, shape, scales=None, zeros=None, scale_type=F32):
    """Weights of `shape`. `scales` and `zeros` are shapes too, and `zeros` may be a number."""
    rng = np.random.default_rng(list(shape))
    if dtype.is_float:
        codes = rng.standard_normal(shape) * 2.0 ** rng.integers(-16, 2, shape)
    else:
        limits = ml_dtypes.iinfo(dtype.numpy)
        codes = rng.integers(limits.min, limits.max + 1, shape)
        codes[..., 0] = codes[0] = limits.max  # the sums that are likeliest to overflow
    w = graph.constant(codes.astype(dtype.numpy)).cast(F32)
    if isinstance(zeros, tuple):
        w -= graph.constant(rng.choice(codes.ravel(), zeros).astype(dtype.numpy)).cast(F32)
    elif zeros:
        w -= zeros
    return w if scales is None else w * graph.constant(rng.uniform(-1, 2, scales), scale_type)


def in_blocks(graph, dtype, depth, columns, block, zeros=True, **options):
    shape = (columns, -(-depth // block), 1)
    zeros = shape if zeros is True else zeros
    w = narrow(graph, dtype, (*shape[:2], block), shape, zeros, **options)
    return w.merge_axes(1)[:, :depth].transpose([1, 0])


def exact_in_bytes(x):
    """Each block of 16 peaks at 127 steps, so rounding to i8 or bf16 changes nothing."""
    steps = p.where((x.graph.iota(x.shape[-1]) & 15) < 1, 127, p.rint(x * 40))
    return p.clip(steps, -127, 127) * p.where(x[..., :1] > 0, 0.25, 2.0, F32)


def float_products(x):
    graph, a = x.graph, x[:, :67]
    across = narrow(graph, DType.i4, (67, 3, 16), (67, 3, 1)).merge_axes(1)
    return [
        p.matmul(a, narrow(graph, DType.f16, (67, 37))),
        p.matmul(a, narrow(graph, DType.i8, (67, 19), (1, 19), (1, 19))),
        p.matmul(x, in_blocks(graph, DType.u4, 2100, 70, 64, scale_type=DType.f16)),
        p.matmul(a, across),
    ]


def byte_products(x):
    graph, x = x.graph, exact_in_bytes(x)
    return [
        p.matmul(x, in_blocks(graph, DType.u4, 2100, 70, 32, zeros=8), DType.i8),
        p.matmul(x[:, :67], in_blocks(graph, DType.u8, 67, 19, 16), DType.i8),
    ]


def encodings_in(module):
    return [
        op.attrs.get("codes") for op in module.entries[0].body.walk() if op.name == kiln.CONTRACT
    ]


@pytest.mark.slow
@every_target
def test_each_cpu_decodes(target):
    module = trace(lambda x: float_products(x) + byte_products(x), (F32, "m", 2100))
    assert None not in encodings_in(fuse(module, target))
    assert_matches_numpy(module, ROWS, target)


@pytest.mark.slow
def test_arm_decodes(tmp_path):
    module = trace(lambda x: float_products(x)[::2] + byte_products(x), (F32, "m", 2100))
    assert_matches_on_arm(module, [{"m": 1}, {"m": 11}], tmp_path)


@every_target
def test_bytes_give_exact_sums(target):
    """x86's product of pairs saturates where 255 meets two weights whose sum passes 128."""
    rng = np.random.default_rng(0)
    w = rng.choice(np.array([-64, 64, 5], np.int8), (1203, 83))
    rare = rng.random(w.shape) < 0.02
    w[rare] = rng.choice([-128, -65, 65, 127], rare.sum())
    module = trace(lambda x: p.matmul(x | 0xFE, x.graph.constant(w)), (DType.u8, "m", 1203))
    assert_matches_numpy(module, [{"m": 2}, {"m": 13}], target)


@every_target
def test_bf16_products(target):
    def layers(x, image):
        graph, rng = x.graph, np.random.default_rng(0)
        w, filters = (rng.integers(-99, 99, n).astype("f") / 64 for n in ((67, 83), (37, 5, 3, 3)))
        image = exact_in_bytes(image).pad([0, 0, 1, 1], [0, 0, 1, 1])
        return [
            p.matmul(exact_in_bytes(x), graph.constant(w)),
            p.conv(image, graph.constant(filters), [1, 2], [1, 1]),
        ]

    module = trace(layers, (F32, 9, 67), (F32, 1, 5, 7, 9))
    module.attrs["kiln.precision"] = "bf16"
    assert encodings_in(fuse(module, target)) == [DType.bf16] * 2
    assert_matches_numpy(module, target=target)


def other_uses(x, image, index):
    graph = x.graph
    table = in_blocks(graph, DType.u4, 70, 1003, 32)
    halves = graph.constant(np.random.default_rng(0).standard_normal((1003, 70)), DType.f16)
    grouped = narrow(graph, DType.u4, (38, 12, 3, 3), (38, 1, 1, 1), (38, 1, 1, 1))
    by_channel = narrow(graph, DType.i8, (5, 3, 8, 3, 3), (5, 3, 1, 3, 3)).merge_axes(1)
    return [
        *(p.matmul(x, narrow(graph, each, (70, 21))) for each in (DType.bf16, DType.f4e2m1)),
        p.matmul(x, narrow(graph, DType.i16, (70, 21), (1, 1), 3)),
        p.matmul(x, narrow(graph, DType.i8, (70, 21), (70, 1), (70, 1))),
        p.matmul(x, in_blocks(graph, DType.u4, 70, 21, 7, zeros=2.5)),
        p.matmul(exact_in_bytes(x), in_blocks(graph, DType.u2, 70, 21, 128), DType.i8),
        p.matmul(narrow(graph, DType.i8, (21, 70), (21, 1)), x.transpose([1, 0])),
        p.matmul(x, narrow(graph, DType.i8, (3, 70, 6), (3, 1, 6))),
        p.matmul(x, narrow(graph, DType.i8, (70, 90), (1, 90))[:, 7:80:2]),
        p.conv(image, grouped, [1, 1], [1, 2], 2),
        p.conv(image, by_channel, [2, 1], [1, 1]),
        p.matmul(exact_in_bytes(x), table, DType.i8),
        p.gather(table.transpose([1, 0]), [index * 11]),
        p.matmul(x, halves.transpose([1, 0])),
        p.gather(halves, [index * 11]).cast(F32),
        p.gather(narrow(graph, DType.i4, (4, 91, 5), (4, 91, 1)), [index], 1),
    ]


@pytest.mark.parametrize("rows", [1, 9])
def test_every_form_stays_narrow(rows):
    module = trace(other_uses, (F32, rows, 70), (F32, 2, 24, 6, 7), (I64, 2, 3))
    fused = fuse(module)
    assert None not in encodings_in(fused)
    constants = [op.result.type for op in fused.entries[0].body.ops if op.name == kiln.CONSTANT]
    assert max(np.prod(each.shape) for each in constants if each.dtype is F32) < 1003 * 4
    assert_matches_numpy(module)
    inputs = random_inputs(np.random.default_rng(0), module, {})
    packed = run_pass("choose-layouts", module, EVERY_TARGET[0])
    for got, want in zip(
        evaluate(packed.entries[0], inputs), evaluate(module.entries[0], inputs), strict=True
    ):
        assert_close(got, want)


@pytest.mark.parametrize(
    "dtype", [DType.f16, DType.f8e4m3fn, DType.f8e4m3fnuz, DType.f8e5m2, DType.f8e5m2fnuz], ids=str
)
def test_every_finite_float_decodes_exactly(dtype):
    codes = np.arange(1 << dtype.bits, dtype=f"u{dtype.itemsize}").view(dtype.numpy)
    codes = np.resize(codes[np.isfinite(codes.astype("f"))], (1, 1 << 16))
    module = trace(lambda x: p.matmul(x, x.graph.constant(codes)), (F32, 1, 1))
    (got,) = run(build(module, EVERY_TARGET[0]), np.ones((1, 1), "f"))
    np.testing.assert_array_equal(got, codes.astype("f"))


def test_weights_that_are_not_finite_are_widened():
    w = np.ones((64, 32), np.float16)
    w[3, 5], w[4, 6] = np.inf, np.nan
    module = trace(lambda x: p.matmul(x, x.graph.constant(w)), (F32, 3, 64))
    assert_matches_numpy(module, target=EVERY_TARGET[0])


def test_rounded_rows_keep_zeros_and_pass_faults_on():
    module = trace(
        lambda x: p.matmul(x, in_blocks(x.graph, DType.u4, 64, 16, 32), DType.i8), (F32, 4, 64)
    )
    x = np.zeros((4, 64), "f")
    x[1, 40], x[2, 3], x[3, 0] = np.nan, np.inf, 1e-38
    (got,) = run(build(module), x)
    assert not got[0].any() and not np.isfinite(got[1:3]).any() and abs(got[3]).max() < 1e-30


@settings(max_examples=150)
@given(st.data())
def test_blocks_follow_views(data):
    def spread(each):
        return each.refined([1] * len(each.shape)).values.array

    factors = data.draw(st.lists(st.integers(1, 4), min_size=3, max_size=5))

    def some_shape():
        cuts = sorted(data.draw(st.lists(st.integers(0, len(factors)), max_size=3)))
        order = data.draw(st.permutations(factors))
        return tuple(int(np.prod(part)) for part in np.split(order, cuts))

    shape = some_shape()
    blocks = tuple(data.draw(st.integers(1, size)) for size in shape)
    counts = [-(-size // block) for size, block in zip(shape, blocks, strict=True)]
    x = Blockwise(
        p.Graph(Region(), Location()).constant(np.arange(np.prod(counts)).reshape(counts)),
        blocks,
        shape,
    )
    start = data.draw(st.integers(0, shape[0] - 1))
    rest = len(shape) - 1
    sliced = x.sliced((start, *[0] * rest), (1,) * len(shape), (shape[0] - start, *shape[1:]))
    np.testing.assert_array_equal(spread(sliced), spread(x)[start:])
    try:
        reshaped = x.reshaped(target := some_shape())
    except CutsBlocks:
        return
    np.testing.assert_array_equal(spread(reshaped), spread(x).reshape(target))


def test_bf16_attention_is_still_blockwise():
    def attend(q, k, v, factor=lambda x: x):
        scores = p.matmul(factor(q), factor(k).transpose([0, 2, 1])) * 0.2
        e = p.exp(scores - scores.max(-1, keepdims=True))
        return p.matmul(factor(e / e.sum(-1, keepdims=True)), factor(v))

    types = (F32, 2, "m", 18), (F32, 2, 70, 18), (F32, 2, 70, 37)
    module = trace(attend, *types)
    module.attrs["kiln.precision"] = "bf16"
    assert kiln.CHAIN in {op.name for op in fuse(module).entries[0].body.ops}
    rounded = trace(lambda *xs: attend(*xs, lambda x: x.cast(DType.bf16)), *types)
    inputs = random_inputs(np.random.default_rng(0), module, {"m": 61})
    (got,), (want,) = (
        run(build(module, EVERY_TARGET[-1]), *inputs),
        evaluate(rounded.entries[0], inputs),
    )
    assert_close(got, want, 1e-3)  # a weight of the softmax may round the other way


def test_constants_computed_from_narrow_ones_are_folded_once():
    def layer(x):
        w = narrow(x.graph, DType.f16, (40, 30))
        for _ in range(30):
            w = w + w
        return p.matmul(x, w)

    module = trace(layer, (F32, 3, 40))
    assert sum(op.name == kiln.KERNEL for op in fuse(module).entries[0].body.ops) == 1
    assert_matches_numpy(module)
