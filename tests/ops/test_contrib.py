"""The com.microsoft operators against ONNX Runtime."""

import random
from dataclasses import replace

import numpy as np
import pytest

from onnxkiln.diagnostics import CompileError
from onnxkiln.ops import all_operators
from onnxkiln.prims.evaluate import CheckFailed
from support.contrib_draws import DRAWS, WITHOUT_KERNEL
from support.domains import contrib, given
from support.mutants import rounds
from support.operators import Data, assert_matches, case, data, run_compiled, run_in_numpy, weights


def codes(*shape, dtype=np.uint8):
    # Seven bits only: without VNNI, ONNX Runtime's sums of two products saturate at 16 bits.
    return weights(*shape, dtype=dtype, low=-64 if dtype is np.int8 else 0, high=64)


def scale(value=0.02, *shape):
    return weights(*shape, low=value, high=2 * value)


def quantized(*shape, dtype=np.uint8):
    return Data(codes(*shape, dtype=dtype)), scale(), np.array(7, dtype)


def tokens(*shape, low=-1):
    return data(*shape, low=low, high=1, fixed=(-1,))


def ints(*values):
    return given(values, np.int32)


def cache(heads, length, low=-1):
    return data(2, heads, length, 16, low=low, high=1, fixed=(1, 3))


RESULT = scale(0.013), np.array(100, np.uint8)
X, GAMMA, BETA = tokens(2, 3, 8), weights(8), weights(8, low=0)
FLAGS = ints([1, 1, 0], [1, 1, 1])
ANGLES = np.cos(weights(20, 8)), np.sin(weights(20, 8))

FUSED = [
    contrib("Gelu", X),
    contrib("BiasGelu", X, BETA),
    contrib("FastGelu", X, BETA),
    contrib("QuickGelu", X, alpha=1.0),
    contrib("FusedMatMul", data(2, 4, 3), data(5, 4), alpha=0.5, transA=1, transB=1),
    contrib("FusedMatMul", data(3, 2, 4), data(5, 2, 4), transBatchA=1, transBatchB=1, transB=1),
    contrib(
        "FusedGemm", data(3, 8), weights(8, 8), BETA, activation="LeakyRelu", activation_alpha=0.2
    ),
    contrib(
        "FusedConv",
        data(1, 2, 5, 5),
        weights(8, 2, 3, 3),
        BETA,
        activation="Clip",
        activation_params=[0.0, 6.0],
        pads=[1, 1, 1, 1],
    ),
    contrib(
        "FusedConv",
        data(1, 2, 5, 5),
        weights(8, 2, 3, 3),
        None,
        data(1, 8, 3, 3),
        activation="Relu",
    ),
    case("SimplifiedLayerNormalization", X, GAMMA, opset=14),
    case("LayerNormalization", X, GAMMA, BETA, opset=12),
    contrib(
        "SkipLayerNormalization", X, tokens(1, 3, 8), GAMMA, BETA, GAMMA, outputs=4, epsilon=1e-5
    ),
    contrib(
        "SkipSimplifiedLayerNormalization",
        X,
        tokens(2, 3, 8, low=0),
        GAMMA,
        outputs=4,
        epsilon=1e-5,
    ),
    contrib(
        "EmbedLayerNormalization",
        ints([4, 0, 2], [1, 1, 3]),
        FLAGS,
        weights(5, 8),
        weights(6, 8),
        weights(2, 8),
        GAMMA,
        BETA,
        FLAGS,
        outputs=3,
    ),
]

PROJECTION = weights(8, 24) / 4, weights(24) / 4
Q, K, V = tokens(2, 3, 32), tokens(2, 3, 32, low=-2), tokens(2, 3, 32, low=0)


def grouped(count, lengths, total, past=None, packed=False, extra=(), **attributes):
    inputs = [tokens(len(lengths), count, 128), None, None]
    if not packed:
        inputs = [
            tokens(len(lengths), count, size, low=low)
            for size, low in ((64, -1), (32, -1), (32, 0))
        ]
    pasts = [past and Data(cache(2, past, low).array[: len(lengths)], (1, 3)) for low in (-1, 0)]
    sizes = ints(*(length - 1 for length in lengths)), given(total, np.int32)
    return contrib(
        "GroupQueryAttention",
        *inputs,
        *pasts,
        *sizes,
        *extra,
        outputs=3,
        num_heads=4,
        kv_num_heads=2,
        **attributes,
    )


ATTENTION = [
    contrib("Attention", X, *PROJECTION, FLAGS, num_heads=2),
    contrib(
        "Attention", X, *PROJECTION, ints(2, 3), None, data(1, 2, 3, 3), num_heads=2, scale=0.3
    ),
    contrib(
        "Attention", X, *PROJECTION, ints(2, 3, 0, 1), num_heads=4, qkv_hidden_sizes=[4, 4, 16]
    ),
    contrib(
        "Attention",
        X,
        *PROJECTION,
        None,
        data(2, 2, 2, 5, 4),
        outputs=2,
        num_heads=2,
        unidirectional=1,
    ),
    contrib(
        "QAttention",
        Data(codes(2, 3, 8), (2,)),
        codes(8, 24, dtype=np.int8),
        weights(24),
        scale(),
        scale(0.01, 24),
        FLAGS,
        codes(),
        num_heads=2,
    ),
    contrib("MultiHeadAttention", Q, K, V, weights(96) / 4, FLAGS, num_heads=2),
    contrib("MultiHeadAttention", Q, cache(2, 5), cache(2, 5, 0), weights(96) / 4, num_heads=2),
    contrib(
        "MultiHeadAttention",
        Q,
        K,
        V,
        None,
        None,
        data(2, 1, 3, 7),
        cache(2, 4),
        cache(2, 4, 0),
        outputs=3,
        num_heads=2,
        unidirectional=1,
    ),
    contrib("RotaryEmbedding", Q, given([[0, 1, 2], [7, 3, 19]]), *ANGLES),
    contrib("RotaryEmbedding", cache(2, 3), given([4]), *ANGLES, interleaved=1),
    contrib("RotaryEmbedding", Q, given([4]), *ANGLES, num_heads=1, rotary_embedding_dim=16),
    contrib("RotaryEmbedding", Q, given([4]), *ANGLES, num_heads=2, rotary_embedding_dim=8),
    contrib("MultiHeadAttention", tokens(2, 1, 32), K, V, num_heads=2, unidirectional=1),
    contrib(
        "MultiHeadAttention",
        Q,
        K,
        V,
        *[None] * 3,
        cache(2, 9),
        cache(2, 9, 0),
        ints(4),
        outputs=3,
        num_heads=2,
    ),
    contrib(
        "GroupQueryAttention",
        tokens(2, 1, 64),
        tokens(2, 0, 32),
        tokens(2, 0, 32),
        cache(2, 6),
        cache(2, 6, 0),
        ints(4, 2),
        given(5, np.int32),
        outputs=3,
        num_heads=4,
        kv_num_heads=2,
    ),
    grouped(3, [3, 2], 3, extra=(*ANGLES, given([[5, 1, 0], [2, 2, 9]])), do_rotary=1),
    grouped(5, [5, 5], 5),
    grouped(5, [5, 5], 5, past=8, local_window_size=2, softcap=0.5),
    grouped(1, [7, 4], 7, past=6, extra=ANGLES, do_rotary=1),
    grouped(1, [3, 4], 4, past=9, packed=True, extra=ANGLES, do_rotary=1, rotary_interleaved=1),
    grouped(3, [7], 7, past=4, smooth_softmax=1, scale=0.7),
    grouped(
        1,
        [5, 5],
        5,
        past=4,
        extra=(*ANGLES, given([[9], [2]]), data(2, 1, 1, 5), weights(4)),
        do_rotary=1,
    ),
]


def n_bits(bits, zeros, *extra):
    packed = weights(5, 3, 2 * bits, dtype=np.uint8, low=0, high=256)
    attributes = {"K": 40, "N": 5, "bits": bits, "block_size": 16}
    return contrib(
        "MatMulNBits", tokens(2, 3, 40), packed, scale(0.01, 5, 3), zeros, *extra, **attributes
    )


WEIGHTS = codes(8, 5, dtype=np.int8), scale(0.01, 5), codes(5, dtype=np.int8)
ROWS = given([[2, -1], [0, 2]])
RECURRENT = codes(2, 8, 12, dtype=np.int8), codes(2, 3, 12, dtype=np.int8), weights(2, 24)

PRODUCTS = [
    n_bits(4, None),
    n_bits(4, codes(5, 2), None, weights(5)),
    n_bits(4, weights(5, 3)),
    n_bits(8, codes(5, 3)),
    contrib(
        "QEmbedLayerNormalization",
        ints([4, 0, 2], [1, 1, 3]),
        FLAGS,
        codes(5, 8),
        codes(6, 8),
        codes(2, 8),
        codes(8),
        codes(8)[::-1],
        FLAGS,
        *(scale(0.01 * n) for n in range(1, 6)),
        *(np.array(n, np.uint8) for n in range(30, 35)),
        outputs=2,
    ),
    n_bits(2, None),
    contrib("GatherBlockQuantized", codes(4, 24), ROWS, scale(0.1, 4, 3), block_size=16),
    contrib(
        "GatherBlockQuantized", codes(4, 24), ROWS, scale(0.1, 4, 3), codes(4, 2), block_size=16
    ),
    contrib("DynamicQuantizeMatMul", X, *WEIGHTS, weights(5)),
    contrib(
        "MatMulIntegerToFloat",
        Data(codes(2, 3, 8)),
        WEIGHTS[0],
        scale(),
        WEIGHTS[1],
        codes(),
        WEIGHTS[2],
    ),
    contrib("QGemm", *quantized(8, 3), *WEIGHTS, codes(5).astype(np.int32), alpha=0.5, transA=1),
    contrib(
        "DynamicQuantizeLSTM",
        X,
        *RECURRENT,
        *[None] * 4,
        *[scale(0.01, 2), np.zeros(2, np.int8)] * 2,
        outputs=3,
        hidden_size=3,
        direction="bidirectional",
    ),
    contrib("DequantizeLinear", *quantized(3, 4, dtype=np.uint16)),
]

QLINEAR = [
    contrib("QuantizeLinear", X, scale(0.01, 8), codes(8, dtype=np.int8), axis=2),
    contrib("QGemm", *quantized(3, 8), *WEIGHTS, None, *RESULT),
    contrib("QLinearAdd", *quantized(3, 4), *quantized(4), *RESULT),
    contrib(
        "QLinearMul", *quantized(3, 4, dtype=np.int8), *quantized(3, 1, dtype=np.int8), scale()
    ),
    contrib("QLinearSigmoid", *quantized(3, 4), *RESULT),
    contrib("QLinearLeakyRelu", *quantized(3, 4), *RESULT, alpha=0.3),
    contrib(
        "QLinearSoftmax",
        *quantized(2, 3, 4),
        np.array(1 / 256, np.float32),
        np.array(0, np.uint8),
        opset=13,
        axis=1,
    ),
    contrib("QLinearGlobalAveragePool", *quantized(2, 3, 4, 5), *RESULT, channels_last=1),
    contrib(
        "QLinearAveragePool",
        *quantized(1, 2, 5, 5),
        *RESULT,
        kernel_shape=[3, 2],
        pads=[1, 0, 1, 0],
    ),
    contrib("QLinearConcat", *RESULT, *quantized(2, 3), *quantized(2, 4), axis=1),
    contrib("QLinearWhere", data(3, 4, dtype=bool), *quantized(3, 4), *quantized(4), *RESULT),
    contrib(
        "QLinearConv",
        *quantized(1, 5, 5, 2),
        codes(3, 2, 2, 2),
        scale(0.001),
        codes(),
        *RESULT,
        channels_last=1,
    ),
]


def results(subject):
    yield run_in_numpy(*subject.build("static"))
    yield run_in_numpy(*subject.build("run-time"))
    yield run_compiled(*subject.build("dynamic"))


@pytest.mark.parametrize("subject", FUSED + ATTENTION + PRODUCTS, ids=str)
def test_against_onnx_runtime(subject):
    expected = subject.onnx_runtime()
    for result in results(subject):
        assert_matches(result, expected)


@pytest.mark.parametrize("subject", QLINEAR, ids=str)
def test_codes_against_onnx_runtime(subject):
    expected = subject.onnx_runtime()
    for result in results(subject):
        assert_matches(result, expected)


def test_every_operator_is_drawn():
    defined = {name for domain, name in all_operators() if domain == "com.microsoft"}
    assert defined == {*DRAWS, *(each.op_type for each in WITHOUT_KERNEL)}


@pytest.mark.parametrize("name", DRAWS)
def test_seeded_attributes_against_onnx_runtime(name):
    for number in range(rounds(24 if "Attention" in name or "Pool" in name else 8)):
        subject = DRAWS[name](random.Random(f"{name} {number}"))
        got = run_in_numpy(*subject.build("dynamic" if number % 2 else "static"))
        assert_matches(got, subject.onnx_runtime())


@pytest.mark.parametrize(
    "subject",
    [
        contrib("CDist", data(2, 3), data(2, 3), metric="cosine"),
        contrib("Attention", X, *PROJECTION, num_heads=2, do_rotary=1),
        contrib("FusedConv", data(1, 2, 5), weights(8, 2, 3), activation="Unheard"),
        grouped(1, [5], 5, past=4, sliding_window_cache=1),
        n_bits(3, None),
        n_bits(4, None, np.zeros(40, np.int32)),
        contrib("MultiHeadAttention", Q, K, V, outputs=4, num_heads=2),
    ],
    ids=str,
)
def test_what_is_not_implemented_is_refused(subject):
    with pytest.raises(CompileError, match="unsupported"):
        run_in_numpy(*subject.build("static"))


def test_packed_inputs_mean_what_separate_ones_do():
    expected = contrib("MultiHeadAttention", Q, K, V, num_heads=2).onnx_runtime()
    packed = np.stack([each.array.reshape(2, 3, 2, 16) for each in (Q, K, V)], 3)
    for inputs in ([Data(packed)], [Q, Data(packed[:, :, :, 1:])]):
        subject = contrib("MultiHeadAttention", *inputs, num_heads=2)
        assert_matches(run_in_numpy(*subject.build("static")), expected)


def test_queries_and_keys_are_normalised_by_head():
    def normalised(x):
        heads = x.array.reshape(2, 1, -1, 16)
        scaled = heads / np.sqrt((heads**2).mean(-1, keepdims=True) + 1e-6) * weights(16)
        return scaled.reshape(x.array.shape)

    plain = grouped(1, [5, 5], 5, past=4)
    expected = replace(plain, inputs=(*map(normalised, plain.inputs[:2]), *plain.inputs[2:]))
    subject = grouped(1, [5, 5], 5, past=4, extra=(*[None] * 7, weights(16), weights(16)))
    assert_matches(run_in_numpy(*subject.build("static")), expected.onnx_runtime())


def test_operators_that_onnx_runtime_cannot_run_on_a_cpu():
    total = X.array + BETA
    (gate,) = contrib("Gelu", total[..., 4:]).onnx_runtime()
    x, step, zero = quantized(3, 5)
    mean = np.rint(x.array.mean(1)).astype(np.uint8)
    for subject, expected in [
        (contrib("BiasAdd", X, BETA, X), total + X.array),
        (contrib("BiasSplitGelu", X, BETA), total[..., :4] * gate),
        (contrib("QLinearReduceMean", x, step, zero, step, zero, axes=[1], keepdims=0), mean),
    ]:
        assert_matches(run_in_numpy(*subject.build("static")), [expected])


def test_channels_last_operators_mean_what_the_standard_ones_do():
    def planes(x):
        return np.moveaxis(x, -1, 1).copy()

    x, w, bias, skip = data(2, 3, 5, 4), weights(4, 2, 3, 2), weights(4), data(2, 4)
    total, gamma = x.array + skip.array[:, None, None] + bias, bias[::-1].copy()
    window = {"group": 2, "pads": [1, 0, 0, 1]}
    for subject, standard in [
        (
            contrib("NhwcConv", x, w, bias, **window),
            case("Conv", planes(x.array), planes(w), bias, **window),
        ),
        (
            contrib("SkipGroupNorm", x, gamma, bias, skip, bias, activation=0, groups=2),
            case("GroupNormalization", planes(total), gamma, bias, num_groups=2),
        ),
    ]:
        (got,) = run_in_numpy(*subject.build("dynamic"))
        assert_matches([planes(got)], standard.onnx_runtime())


def test_a_full_buffer_is_an_error():
    inputs = Q, K, V, *[None] * 3, cache(2, 5), cache(2, 5, 0), ints(3)
    with pytest.raises(CheckFailed, match="no room for 3 past and 3 new"):
        run_in_numpy(*contrib("MultiHeadAttention", *inputs, num_heads=2).build("dynamic"))


def test_a_length_beyond_the_cache_is_an_error():
    with pytest.raises(CheckFailed, match="seqlens_k"):
        run_in_numpy(*grouped(1, [9], 9, past=4).build("dynamic"))
