"""Quantised operators. The integer ones are compared exactly with their definition in NumPy."""

import itertools

import ml_dtypes
import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

from onnxkiln.diagnostics import CompileError
from onnxkiln.ops.quantized.gguf import FORMATS
from support.operators import (
    FORMS,
    Data,
    assert_matches,
    case,
    data,
    run_compiled,
    run_in_numpy,
    weights,
)

BYTES = (np.uint8, np.int8)


def codes(*shape, dtype=np.uint8):
    limits = ml_dtypes.iinfo(dtype)
    rng = np.random.default_rng([len(shape), *shape])
    return np.asarray(rng.integers(limits.min, limits.max + 1, shape)).astype(dtype)


def scales(*shape):
    return weights(*shape, low=0.01, high=0.05)


def assert_exact(subject, expected):
    for form in FORMS:
        assert_matches(run_in_numpy(*subject.build(form)), [expected])
    assert_matches(run_compiled(*subject.build("dynamic")), [expected])


@pytest.mark.parametrize(("left", "right"), list(itertools.product(BYTES, BYTES)))
@pytest.mark.parametrize(
    ("a_shape", "b_shape", "a_zeros", "b_zeros"),
    [
        ((5, 67), (67, 19), (), (19,)),
        ((2, 3, 8), (2, 8, 4), (2, 3, 1), (2, 1, 4)),
        ((8,), (2, 8, 4), (1,), None),
    ],
)
def test_matmul_integer(left, right, a_shape, b_shape, a_zeros, b_zeros):
    a, b, za = (
        codes(*a_shape, dtype=left),
        codes(*b_shape, dtype=right),
        codes(*a_zeros, dtype=left),
    )
    zb = None if b_zeros is None else codes(*b_zeros, dtype=right)
    expected = (a.astype(np.int32) - za) @ (b.astype(np.int32) - (0 if zb is None else zb))
    assert_exact(case("MatMulInteger", Data(a), b, za, zb), expected)


def test_matmul_integer_does_not_saturate_and_takes_a_zero_point_per_row():
    a, b, za = np.full((3, 64), 255, np.uint8), np.full((64, 3), -128, np.int8), codes(3)
    expected = (a.astype(np.int32) - za[:, None]) @ b.astype(np.int32)
    assert_exact(case("MatMulInteger", Data(a), b, za), expected)


@pytest.mark.parametrize(("left", "right"), list(itertools.product(BYTES, BYTES)))
@pytest.mark.parametrize("group", [1, 2])
def test_conv_integer(left, right, group):
    x, w = codes(2, 4, 6, 7, dtype=left), codes(6, 4 // group, 3, 2, dtype=right)
    zx, zw = codes(dtype=left), codes(6, dtype=right)
    geometry = {"group": group, "pads": [1, 0, 2, 1], "strides": [2, 1], "dilations": [1, 2]}
    # These sums are far below 2**24, so a convolution in floats is exact.
    centred = x.astype(np.float32) - zx, w.astype(np.float32) - zw[:, None, None, None]
    (expected,) = case("Conv", *centred, **geometry).onnx_runtime()
    assert_exact(case("ConvInteger", Data(x), w, zx, zw, **geometry), expected.astype(np.int32))


ROUNDING = [
    case("QuantizeLinear", data(3, 4), scales(), opset=10),
    case("QuantizeLinear", data(3, 4, 2), scales(4), codes(4, dtype=np.int8), opset=13),
    case("QuantizeLinear", data(3, 4), scales(3), codes(3, dtype=np.uint16), axis=-2),
    case("QuantizeLinear", data(3, 7), scales(3, 3), codes(3, 3), block_size=3),
    case("DequantizeLinear", Data(codes(7, 2)), scales(4, 2), codes(4, 2), axis=0, block_size=2),
    case("DequantizeLinear", Data(codes(3, 4, dtype=np.int32)), scales(4)),
    case("DynamicQuantizeLinear", data(5, 9), outputs=3),
    case("DynamicQuantizeLinear", data(5, 9, low=1), outputs=3),
    case(
        "QLinearMatMul",
        *(Data(codes(2, 5, 8)), scales(), codes()),
        *(codes(8, 3), scales(3), codes(3), np.array(0.9, np.float32), codes()),
    ),
    case(
        "QLinearConv",
        *(Data(codes(1, 4, 5, 5)), scales(), codes()),
        *(
            codes(6, 2, 3, 3),
            scales(6),
            codes(),
            np.array(0.9, np.float32),
            codes(),
            codes(6).astype(np.int32),
        ),
        group=2,
        auto_pad="SAME_UPPER",
    ),
]


@pytest.mark.parametrize("subject", ROUNDING, ids=str)
def test_against_onnx_runtime(subject):
    expected = subject.onnx_runtime()
    for form in FORMS:
        assert_matches(run_in_numpy(*subject.build(form)), expected)
    assert_matches(run_compiled(*subject.build("dynamic")), expected)


@pytest.mark.parametrize("grouping", [{"bits": 3}, {"radix": 3, "group_size": 39}], ids=str)
@pytest.mark.parametrize("output_type", [2, 12])
def test_pack_and_unpack(grouping, output_type):
    x = codes(50, 2) % 3
    packing = case("Pack", Data(x), opset=29, axis=0, output_type=output_type, **grouping)
    model, feeds = packing.build("static")
    (packed,) = ReferenceEvaluator(model).run(None, feeds)
    assert_exact(packing, packed)
    assert_exact(case("Unpack", Data(packed), 50, opset=29, axis=0, **grouping), x)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", FORMATS)
def test_gguf_formats(name):
    elements, size, _ = FORMATS[name]
    blocks = Data(codes(64 * size))
    subject = case("DequantizePacked", blocks, opset=29, format=name, shape=[32, 2 * elements])
    model, feeds = subject.build("static")
    expected = ReferenceEvaluator(model).run(None, feeds)
    np.testing.assert_array_equal(run_in_numpy(model, feeds), expected)


def test_a_codebook_format_is_refused():
    subject = case("DequantizePacked", codes(66), opset=29, format="gguf:iq2_xxs", shape=[256])
    with pytest.raises(CompileError, match="unsupported"):
        run_in_numpy(*subject.build("static"))
