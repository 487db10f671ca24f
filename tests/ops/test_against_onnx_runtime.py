"""The core operators, with dynamic sizes, run-time parameters and old opsets."""

from itertools import product

import numpy as np
import pytest

from support.operators import (
    FORMS,
    Data,
    assert_matches,
    case,
    data,
    floats,
    run_compiled,
    run_in_numpy,
    weights,
)

I32, I64 = np.int32, np.int64
LEAST, MOST = np.iinfo(I64).min, np.iinfo(I64).max
CUBE, IMAGE, DEEP = data(3, 4, 5), data(2, 4, 7, 6), data(2, 16, 4, 5)
SPECIAL = Data(floats(-np.inf, -90, -1.5, -0.0, 0, 0.5, 2, 90, np.inf, np.nan))
FINITE = Data(floats(-90, -20, -1.5, -1e-3, 0, 0.5, 2, 20, 90))


def indices(*shape, size, **options):
    return data(*shape, dtype=I64, low=-size, high=size, **options)


ELEMENTWISE = [
    case("Add", data(3, 1, 5), data(4, 1), opset=7),
    case("Sub", data(2, 3, dtype=np.float16), data(3, dtype=np.float16)),
    case("Div", data(9, dtype=I32, low=-50, high=50), np.array(-4, I32)),
    case("Mod", data(9, dtype=I64, low=-50, high=50), -7),
    case("Mod", data(9), floats(0.7), fmod=1),
    *(case("Pow", FINITE, floats(e)) for e in (-1, -0.5, 0, 0.5, 2, 3, 1.3)),
    case("Pow", data(4, 1, dtype=I64, low=-6, high=6), [0, 1, 2, 7, 13]),
    case("Pow", data(6, dtype=I32, low=1, high=30), floats(0.5)),
    case("Pow", data(3), [[2]]),
    *(case("Pow", Data(floats(-np.inf, -0.0, 4)), floats(e)) for e in (-0.5, 0.5)),
    case("Max", data(3, 1), data(4), data(), opset=8),
    case("Mean", CUBE, CUBE, CUBE, opset=6),
    case("Where", data(3, 1, dtype=bool), data(4), data(2, 1, 1)),
    case("Sign", data(7, dtype=I32)),
    case("Clip", SPECIAL, min=-1.0, opset=6),
    case("Clip", FINITE, np.array(2, np.float32), np.array(1, np.float32)),
    case("PRelu", IMAGE, weights(4, 1, 1), opset=9),
    *(case(name, SPECIAL) for name in ("Relu", "LeakyRelu", "Elu", "Selu", "IsNaN", "IsInf")),
    *(case(name, FINITE) for name in ("Sigmoid", "Softplus", "Mish", "HardSwish", "Celu")),
    case("Cast", FINITE, to=6, opset=6),
    *(case(name, CUBE, opset=11) for name in ("Softmax", "LogSoftmax", "Hardmax")),
    case("Softmax", CUBE, axis=0),
]

SHAPES = [
    case("Reshape", CUBE, [0, -1, 2]),
    case("Reshape", data(0, 3), [3, 0], allowzero=1),
    case("Reshape", data(1, 1), []),
    case("Flatten", CUBE, axis=-1),
    case("Squeeze", data(1, 3, 1, 1), [-1, 0]),
    case("Squeeze", data(1, 3, 1, fixed=(0, 2))),
    case("Unsqueeze", CUBE, [4, 0, -4]),
    case("Unsqueeze", CUBE, axes=[0, 2], opset=1),
    case("Expand", data(3, 1), [2, 1, 4]),
    case("Expand", data(3, 1), [0]),
    case("Shape", CUBE, start=-2, end=9),
    case("ConstantOfShape", [2, 0, 3]),
    *(case("Range", *ends) for ends in ((2, 11, 3), (10, -3, -4), (3, 1, 1))),
    case("Range", *(np.array(value, np.float32) for value in (0.5, 2.1, 0.25))),
    case("EyeLike", data(3, 5), k=-1, dtype=7),
    case("Tile", CUBE, [2, 1, 3]),
    case("Trilu", CUBE, -1, upper=0),
    case("Concat", data(2, 0), data(2, 3), data(2, 1), axis=-1),
    case("DepthToSpace", data(1, 8, 2, 3), blocksize=2, mode="CRD"),
    case("SpaceToDepth", data(1, 2, 4, 6), blocksize=2, opset=1),
    case("ReverseSequence", CUBE, [1, 0, 3, 2]),
]

SLICES = [
    *(
        case("Slice", CUBE, [start], [end], [-1], [step])
        for start, end, step in [
            (1, MOST, 2),
            (-2, 9, 1),
            (LEAST, -1, 3),
            (7, 9, 1),
            (-1, LEAST, -1),
            (MOST, 0, -2),
            (-9, -9, -1),
            (3, -4, -1),
        ]
    ),
    case("Slice", data(0, 2), [-1], [LEAST], [0], [-1]),
    case("Slice", CUBE, [1, 0], [3, -1]),
    case("Slice", CUBE, starts=[1, -3], ends=[99, -1], axes=[2, 0], opset=1),
    case("Split", CUBE, [1, 0, 4], axis=2, outputs=3),
    case("Split", CUBE, axis=-1, num_outputs=2, outputs=2),
    case("Split", CUBE, axis=1, opset=2, outputs=2),
    case("Split", CUBE, split=[1, 2], opset=11, outputs=2),
    *(
        case("Pad", CUBE, [0, 2, -1, 0, 1, 2], mode=mode)
        for mode in ("constant", "edge", "reflect", "wrap")
    ),
    case("Pad", CUBE, [2, 0, -3, 1], np.array(7, np.float32), [-1, 0]),
    case("Pad", CUBE, pads=[0, 1, 2, 2, 1, 0], value=1.5, opset=2),
    case("CenterCropPad", CUBE, [2, 7], axes=[2, 1], opset=18),
]

INDEXING = [
    case("Gather", CUBE, indices(2, 3, size=4), axis=1),
    case("Gather", CUBE, -1, axis=2),
    case("Gather", CUBE, [[1]], opset=1),
    case("Gather", data(0, 3), indices(0, size=1)),
    case("GatherElements", CUBE, indices(2, 6, 5, size=4), axis=1),
    case("GatherND", CUBE, indices(3, 2, 1, size=4, fixed=(-1,)), batch_dims=1),
    *(
        case("ScatterElements", CUBE, indices(2, 6, 5, size=4), data(2, 6, 5), axis=1, reduction=r)
        for r in ("add", "mul", "max")
    ),
    case("Scatter", data(3, 2), [[2, 0]], data(1, 2), opset=9),
    case("ScatterND", CUBE, [[0, -1], [2, 1]], data(2, 5)),
    case("ScatterND", CUBE, Data(np.array([[0, -1], [2, 1]])), data(2, 5)),
    case("OneHot", indices(2, 3, size=6), 4, floats(-1, 5), axis=1),
    case("Compress", CUBE, data(3, dtype=bool), axis=1),
    case("NonZero", data(3, 4, 2, dtype=I32)),
    case("NonZero", data(0, 2)),
    *(case("Unique", data(20, dtype=I64), sorted=order, outputs=4) for order in (0, 1)),
    case("Unique", data(2, 12, dtype=I64, low=0, high=2), axis=1, sorted=0, outputs=4),
    case("TopK", data(4, 9, dtype=I64), [3], largest=0, outputs=2),
    case("TopK", CUBE, k=2, axis=1, opset=1, outputs=2),
]

REDUCTIONS = [
    *(
        case(f"Reduce{name}", data(3, 4, 5, low=0.5), [-1, 0], keepdims=0)
        for name in ("Sum", "Mean", "Prod", "Max", "L1", "L2", "LogSum", "LogSumExp", "SumSquare")
    ),
    case("ReduceMin", CUBE, axes=[1], opset=11),
    case("ReduceMean", data(3, 4, dtype=I32, low=-40, high=40), [1]),
    case("ReduceSum", data(2, 0), [1]),
    case("ReduceSum", CUBE, [], noop_with_empty_axes=1),
    case("ArgMax", data(4, 9, dtype=I32), axis=1, select_last_index=1),
    case("ArgMin", CUBE, keepdims=0, opset=1),
    case("CumSum", CUBE, -2, exclusive=1, reverse=1),
]

PRODUCTS = [
    case("MatMul", data(2, 1, 3, 4), data(5, 4, 2)),
    case("MatMul", data(4), data(2, 4, 3)),
    case("Gemm", data(4, 3), weights(5, 4), weights(3, 1), transA=1, transB=1, alpha=0.5, beta=2.0),
    case("Det", data(2, 4, 4)),
    case("Einsum", data(2, 3, 4), data(2, 5, 4), equation="bik,bjk->bij"),
    case("Einsum", data(2, 3, 3), equation="...ii->...i"),
    case("Einsum", data(2, 1, 3, 4), data(1, 5, 4, 2), equation="...ij,...jk"),
    case("Einsum", data(2, 3), data(3, 4), data(4, 5), equation="ab,bc,cd->da"),
    case("Einsum", data(3), data(4, 2), equation="i,jk->ji"),
    case("Einsum", data(2, 3, 4), data(4, 3), equation="abc,cb->"),
]

WINDOWS = [
    case("Conv", IMAGE, weights(6, 2, 3, 2), weights(6), group=2, pads=[1, 0, 2, 1], opset=1),
    case("Conv", IMAGE, weights(3, 4, 2, 3), strides=[2, 3], auto_pad="SAME_LOWER"),
    case("Conv", data(1, 2, 9), weights(3, 2, 3), dilations=[3], auto_pad="VALID"),
    case("Conv", data(1, 2, 4, 4, 4), weights(2, 2, 2, 2, 2), strides=[1, 2, 1]),
    case("ConvTranspose", IMAGE, weights(4, 3, 3, 2), weights(6), group=2, strides=[2, 3]),
    case("ConvTranspose", data(1, 3, 5), weights(3, 2, 8), strides=[4], pads=[2, 5]),
    case("ConvTranspose", data(1, 3, 5), weights(3, 2, 3), strides=[3], output_padding=[2]),
    case("ConvTranspose", IMAGE, weights(4, 1, 3, 2), strides=[2, 1], dilations=[3, 2]),
    case("ConvTranspose", IMAGE, weights(4, 1, 3, 4), strides=[2, 2], output_shape=[14, 11]),
    case(
        "ConvTranspose", DEEP, weights(16, 3, 3, 5), weights(3), strides=[2, 3], pads=[2, 0, 1, 4]
    ),
    case("ConvTranspose", DEEP, weights(16, 10, 3, 2), strides=[2, 1], output_padding=[1, 0]),
    case("ConvTranspose", DEEP, weights(16, 1, 3, 3), strides=[2, 2], auto_pad="SAME_LOWER"),
    case("ConvTranspose", data(2, 16, 1), weights(16, 2, 7), strides=[2], pads=[3, 3]),
    case("MaxPool", IMAGE, kernel_shape=[5, 6], pads=[2, 1, 4, 3]),
    case("MaxPool", data(1, 2, 25), kernel_shape=[10], strides=[2], dilations=[2], ceil_mode=1),
    *(
        case("ConvTranspose", IMAGE, weights(4, 1, 3, 4), strides=[2, 2], auto_pad=side)
        for side in ("SAME_UPPER", "SAME_LOWER")
    ),
    *(
        case(name, IMAGE, kernel_shape=[3, 2], strides=[3, 2], pads=[1, 0, 0, 1], ceil_mode=1)
        for name in ("MaxPool", "AveragePool", "LpPool")
    ),
    case("AveragePool", IMAGE, kernel_shape=[3, 3], pads=[1] * 4, count_include_pad=1, opset=7),
    case("AveragePool", IMAGE, kernel_shape=[2, 3], strides=[2, 2], auto_pad="SAME_UPPER"),
    case(
        "AveragePool",
        CUBE,
        kernel_shape=[3],
        strides=[2],
        pads=[1, 0],
        ceil_mode=1,
        count_include_pad=1,
    ),
    case("MaxPool", data(1, 2, 9, dtype=np.int8), kernel_shape=[2], dilations=[3], pads=[1, 1]),
    *(
        case("MaxPool", IMAGE, kernel_shape=[2, 3], pads=[1] * 4, storage_order=order, outputs=2)
        for order in (0, 1)
    ),
    *(case(f"Global{name}Pool", IMAGE, opset=2) for name in ("Average", "Max", "Lp")),
    case("MaxUnpool", data(1, 2, 2), [[[1, 3], [5, 9]]], [1, 2, 5], kernel_shape=[2], strides=[2]),
    case("Col2Im", data(2, 12, 12), [5, 5], [2, 3], pads=[1, 0, 1, 0], strides=[1, 2]),
]

CHANNELS, POSITIVE = weights(4), weights(4, low=0.1)
NORMALISATIONS = [
    case("BatchNormalization", IMAGE, CHANNELS, CHANNELS, CHANNELS, POSITIVE, opset=9),
    case("BatchNormalization", CUBE, *[weights(4, 5, low=0.1)] * 4, spatial=0, opset=7),
    case("BatchNormalization", IMAGE, *[POSITIVE] * 4, training_mode=1, outputs=3),
    case("InstanceNormalization", IMAGE, CHANNELS, POSITIVE, opset=6),
    case("GroupNormalization", IMAGE, CHANNELS, POSITIVE, num_groups=2, opset=21),
    case("LayerNormalization", CUBE, weights(4, 5), weights(4, 5), axis=1, outputs=3),
    case("RMSNormalization", CUBE, weights(5), opset=23),
    case("MeanVarianceNormalization", IMAGE, opset=9),
    case("LpNormalization", CUBE, axis=1, p=1),
    *(case("LRN", IMAGE, size=3, alpha=0.5, beta=beta) for beta in (0.75, 0.6)),
    case("Dropout", CUBE, opset=12, outputs=2),
    case(
        "SoftmaxCrossEntropyLoss",
        CUBE,
        data(3, 5, dtype=I64, low=0, high=4),
        POSITIVE,
        ignore_index=1,
        opset=13,
    ),
]

TRANSFORMS = (
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "asymmetric",
    "align_corners",
)
BOXES = Data(floats([0, 1, 4.5, 6], [2.2, 2.2, 2.4, 9], [-3, -2, 3, 1]))
SAMPLING = [
    *(
        case(
            "Resize",
            IMAGE,
            None,
            floats(1, 1, 0.65, 2),
            mode=mode,
            coordinate_transformation_mode=transform,
        )
        for mode, transform in product(("nearest", "linear"), TRANSFORMS)
    ),
    case("Resize", IMAGE, None, None, [2, 4, 1, 9], mode="cubic", exclude_outside=1),
    case("Resize", IMAGE, None, None, [3, 4], mode="linear", axes=[2, 3], antialias=1),
    case("Resize", IMAGE, None, None, [5, 9], axes=[2, 3], keep_aspect_ratio_policy="not_larger"),
    case("Resize", data(1, 1, 10), None, floats(1, 1, 0.7), nearest_mode="ceil"),
    case("Resize", IMAGE, floats(1, 1, 1.5, 3), mode="linear", opset=10),
    case("Resize", IMAGE, floats(1, 1, 0.6, 1.5), opset=10),
    case("Upsample", IMAGE, scales=[1.0, 1.0, 2.0, 3.0], opset=7),
    *(
        case(
            "GridSample",
            IMAGE,
            data(2, 3, 5, 2, low=-2, high=2),
            mode=mode,
            padding_mode=padding,
            align_corners=i % 2,
        )
        for i, (mode, padding) in enumerate(
            product(("nearest", "linear", "cubic"), ("zeros", "border", "reflection"))
        )
    ),
    case("AffineGrid", data(2, 2, 3), [2, 1, 3, 4], opset=20),
    *(
        case(
            "RoiAlign",
            IMAGE,
            BOXES,
            [1, 0, 1],
            mode=mode,
            output_height=2,
            output_width=3,
            opset=opset,
        )
        for mode, opset in (("avg", 10), ("avg", 16), ("max", 16))
    ),
    case(
        "MaxRoiPool",
        IMAGE,
        Data(floats([1, 0, 1, 4.5, 6], [0, 4, 5, 9, 12])),
        pooled_shape=[2, 3],
        opset=1,
    ),
    case(
        "DeformConv",
        IMAGE,
        weights(6, 2, 2, 3),
        data(2, 24, 6, 4),
        weights(6),
        data(2, 12, 6, 4),
        group=2,
        offset_group=2,
    ),
]

CASES = [
    *ELEMENTWISE,
    *SHAPES,
    *SLICES,
    *INDEXING,
    *REDUCTIONS,
    *PRODUCTS,
    *WINDOWS,
    *NORMALISATIONS,
    *SAMPLING,
]


@pytest.mark.parametrize("subject", CASES, ids=str)
def test_primitives_match_in_every_form(subject):
    expected = subject.onnx_runtime()
    for form in FORMS:
        assert_matches(run_in_numpy(*subject.build(form)), expected)


@pytest.mark.parametrize("subject", CASES, ids=str)
def test_generated_code_matches_with_dynamic_sizes(subject):
    assert_matches(run_compiled(*subject.build("dynamic")), subject.onnx_runtime())
