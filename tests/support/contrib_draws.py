"""For each com.microsoft operator, a function from a `random.Random` to a valid case of it."""

import numpy as np

from support.domains import contrib, given
from support.operators import Data, data, weights

DRAWS = {}
_IMAGE, _CHANNELS, _STEP = data(2, 3, 5, 4), weights(4), np.array(0.1, np.float32)
# ONNX Runtime cannot run these on a CPU.
WITHOUT_KERNEL = [
    contrib("BiasAdd", data(2, 3, 4), _CHANNELS, data(2, 3, 4)),
    contrib("BiasSplitGelu", data(2, 3, 4), _CHANNELS),
    contrib("GroupNorm", _IMAGE, _CHANNELS, _CHANNELS, activation=1, groups=2),
    contrib(
        "SkipGroupNorm", _IMAGE, _CHANNELS, _CHANNELS, data(2, 4), _CHANNELS, activation=0, groups=2
    ),
    contrib("NhwcConv", _IMAGE, weights(4, 2, 3, 2), _CHANNELS, group=2, pads=[1, 0, 0, 1]),
    contrib(
        "QLinearReduceMean",
        data(3, 5, dtype=np.uint8, low=0),
        _STEP,
        None,
        _STEP,
        axes=[1],
        keepdims=0,
    ),
]


def draws(*names):
    def register(function):
        for name in names:
            DRAWS[name] = lambda rng, name=name: function(_Dice(rng, name))
        return function

    return register


class _Dice:
    def __init__(self, rng, name):
        self.name, self._rng = name, rng
        self._arrays = np.random.default_rng(rng.getrandbits(32))

    def case(self, *inputs, **attributes):
        chosen = {name: value for name, value in attributes.items() if value is not None}
        return contrib(self.name, *inputs, **chosen)

    def pick(self, *choices):
        return self._rng.choice(choices)

    def maybe(self, value):
        return self.pick(value, None)

    def flag(self):
        return self.pick(0, 1)

    def sizes(self, count, most=4):
        return [self._rng.randint(1, most) for _ in range(count)]

    def reals(self, *shape, low=-1, high=1):
        return self._arrays.uniform(low, high, shape).astype(np.float32)

    def data(self, *shape, fixed=(-1,)):
        return Data(self.reals(*shape), fixed)

    def integers(self, low, high, *shape, dtype=np.int32):
        return self._arrays.integers(low, high, shape).astype(dtype)

    def codes(self, dtype, *shape):
        # Seven bits only: without VNNI, ONNX Runtime's sums of two products saturate at 16 bits.
        return self.integers(-64 if dtype is np.int8 else 0, 64, *shape, dtype=dtype)

    def byte_type(self):
        return self.pick(np.uint8, np.int8)

    def scale(self, *shape, size=0.02):
        return self.reals(*shape, low=size, high=2 * size)

    def coding(self, dtype):
        return self.scale(), self.codes(dtype)

    def quantized(self, dtype, *shape):
        return Data(self.codes(dtype, *shape)), *self.coding(dtype)

    def window(self, rank):
        kernel = self.sizes(rank, 3)
        auto_pad = self.pick(None, None, None, "VALID", "SAME_UPPER", "SAME_LOWER")
        pads = None if auto_pad else [self._rng.randrange(size) for size in kernel * 2]
        strides = [min(pair) for pair in zip(self.sizes(rank, 3), kernel, strict=True)]
        return {"kernel_shape": kernel, "auto_pad": auto_pad, "pads": pads, "strides": strides}

    def space(self, rank):
        return [4 + size for size in self.sizes(rank)]


@draws("Gelu", "BiasGelu", "FastGelu", "QuickGelu")
def _gelu(d):
    shape = d.sizes(d.pick(1, 2, 3))
    bias = {"BiasGelu": d.reals(shape[-1]), "FastGelu": d.maybe(d.reals(shape[-1]))}.get(d.name)
    alpha = d.pick(None, 1.0, -0.5) if d.name == "QuickGelu" else None
    return d.case(d.data(*shape), *([] if bias is None else [bias]), alpha=alpha)


@draws("FusedMatMul", "TransposeMatMul")
def _fused_matmul(d):
    batch, (m, k, n) = d.sizes(d.pick(0, 1, 2)), d.sizes(3)
    attributes, operands = {"alpha": d.maybe(0.5)}, []
    for letter, sizes in (("A", [m, k]), ("B", [k, n])):
        attributes[f"trans{letter}"] = transposed = d.flag()
        rows, columns = sizes[::-1] if transposed else sizes
        if batch and d.name == "FusedMatMul" and d.flag():
            attributes[f"transBatch{letter}"] = 1
            operands.append(d.data(rows, *batch, columns))
        else:
            operands.append(d.data(*batch, rows, columns))
    return d.case(*operands, **attributes)


@draws("FusedGemm")
def _fused_gemm(d):
    (m, k, n), trans_a, trans_b = d.sizes(3), d.flag(), d.flag()
    activation, parameters = d.pick(
        *((name, ()) for name in ("Relu", "Sigmoid", "Tanh", "Softplus", "Softsign")),
        *((name, ("alpha",)) for name in ("LeakyRelu", "Elu", "ThresholdedRelu")),
        *(
            (name, ("alpha", "beta"))
            for name in ("HardSigmoid", "ScaledTanh", "ParametricSoftplus")
        ),
        ("Selu", ("alpha", "gamma")),
    )
    return d.case(
        d.data(*((k, m) if trans_a else (m, k))),
        d.reals(*((n, k) if trans_b else (k, n))),
        d.maybe(d.reals(*d.pick((n,), (m, 1), (m, n)))),
        activation=activation,
        alpha=d.maybe(0.5),
        beta=d.maybe(2.0),
        transA=trans_a,
        transB=trans_b,
        **{f"activation_{name}": d.pick(0.3, 1.5) for name in parameters},
    )


@draws("FusedConv")
def _fused_conv(d):
    rank, group, (channels, filters) = d.pick(1, 2), d.pick(1, 2), d.sizes(2)
    window = d.window(rank)
    activation, parameters = d.pick(
        *((name, None) for name in ("Relu", "Sigmoid", "Tanh")),
        *(("LeakyRelu", [0.2]), ("Clip", [-0.1, 0.4]), ("HardSigmoid", [0.7, 0.2])),
    )
    return d.case(
        d.data(2, group * channels, *d.space(rank), fixed=(1,)),
        d.reals(group * filters, channels, *window["kernel_shape"]),
        d.maybe(d.reals(group * filters)),
        activation=activation,
        activation_params=parameters,
        dilations=None if window["auto_pad"] else d.sizes(rank, 2),
        group=group,
        **window,
    )


@draws("SkipLayerNormalization", "SkipSimplifiedLayerNormalization")
def _skip_normalization(d):
    batch, count = d.sizes(2)
    skip = d.data(*d.pick((batch, count), (1, count), (count,)), 8)
    offsets = [d.maybe(d.reals(8)) for _ in range(1 if "Simplified" in d.name else 2)]
    return d.case(
        d.data(batch, count, 8), skip, d.reals(8), *offsets, outputs=4, epsilon=d.maybe(0.1)
    )


def _token_inputs(d):
    batch, count = d.sizes(2)
    lengths = d.integers(0, count + 1, batch, 1)
    mask = d.maybe(given(np.arange(count) < lengths, np.int32))
    ids, segments = (Data(d.integers(0, size, batch, count)) for size in (5, 2))
    return ids, d.maybe(segments), mask


@draws("EmbedLayerNormalization")
def _embed(d):
    ids, segments, mask = _token_inputs(d)
    batch, count = ids.array.shape
    tables = d.reals(5, 8), d.reals(6, 8), segments and d.reals(2, 8)
    positions = d.maybe(Data(d.integers(0, 6, d.pick(1, batch), count)))
    inputs = ids, segments, *tables, d.reals(8), d.reals(8), mask, positions
    return d.case(*inputs, outputs=3, epsilon=d.maybe(0.1), mask_index_type=d.maybe(1))


@draws("QEmbedLayerNormalization")
def _quantized_embed(d):
    (ids, segments, mask), dtype = _token_inputs(d), d.byte_type()
    shapes = (5, 8), (6, 8), segments and (2, 8), (8,), (8,)
    tables = [shape and d.codes(dtype, *shape) for shape in shapes]
    scales = [shape and d.scale() for shape in shapes]
    zeros = [shape and d.codes(dtype) for shape in shapes]
    return d.case(ids, segments, *tables, mask, *scales, *zeros, outputs=2, epsilon=d.maybe(0.1))


def _key_mask(d, batch, queries, keys):
    ends = d.integers(1, keys + 1, batch)
    flags = d.integers(0, 2, batch, *d.pick((), (queries,)), keys)
    flags[..., 0] = 1  # a query that sees no key gives rounding noise
    return d.pick(None, Data(ends), Data(flags))


def _score_options(d):
    return {
        "mask_filter_value": d.maybe(-3.0),
        "scale": d.maybe(0.7),
        "unidirectional": d.flag(),
    }


def _score_bias(d, batch, heads, queries, keys):
    return d.maybe(d.data(d.pick(1, batch), d.pick(1, heads), queries, keys, fixed=()))


@draws("Attention", "QAttention")
def _attention(d):
    (batch, count, heads), cached = d.sizes(3, 3), d.pick(0, 0, 2)
    past = d.data(2, batch, heads, cached, 4, fixed=(0, 2, 4)) if cached else None
    mask = _key_mask(d, batch, count, cached + count)
    options = {"num_heads": heads, "outputs": 2 if cached else 1, **_score_options(d)}
    if d.name == "QAttention":
        dtype, columns = d.byte_type(), d.pick((), (12 * heads,))
        operands = Data(d.codes(np.uint8, batch, count, 6), (2,)), d.codes(dtype, 6, 12 * heads)
        scales = d.scale(), d.scale(*columns, size=0.005)
        zeros = d.maybe(d.codes(np.uint8)), d.maybe(d.codes(dtype, *columns))
        return d.case(*operands, d.reals(12 * heads), *scales, mask, *zeros, past, **options)
    sizes = None if cached else d.maybe([4 * heads, 4 * heads, 2 * heads])
    width = sum(sizes or [12 * heads])
    bias = None if cached else _score_bias(d, batch, heads, count, count)
    inputs = d.data(batch, count, 6), d.reals(6, width), d.reals(width), mask, past, bias
    return d.case(*inputs, qkv_hidden_sizes=sizes, **options)


@draws("MultiHeadAttention")
def _multi_head_attention(d):
    batch, heads, queries, keys = d.sizes(4, 3)
    form = d.pick("plain", "split", "past", "buffer")
    cached = d.pick(0, 1, 3) if form in ("past", "buffer") else 0
    value_size = d.pick(4, 2) if form == "plain" else 4
    pairs = [d.data(batch, keys, heads * size) for size in (4, value_size)]
    caches = []
    if form == "split":
        pairs = [d.data(batch, heads, keys, 4, fixed=(1, 3)) for _ in range(2)]
    elif form != "plain":
        capacity = cached + (keys + d.pick(0, 2) if form == "buffer" else 0)
        caches = [d.data(batch, heads, capacity, 4, fixed=(1, 3)) for _ in range(2)]
        caches += [given([cached], np.int32)] if form == "buffer" else []
    return d.case(
        d.data(batch, queries, heads * 4),
        *pairs,
        d.maybe(d.reals(heads * (8 + value_size))),
        _key_mask(d, batch, queries, cached + keys),
        _score_bias(d, batch, heads, queries, cached + keys),
        *caches,
        outputs=3 if caches else 1,
        num_heads=heads,
        **_score_options(d),
    )


@draws("GroupQueryAttention")
def _group_query_attention(d):
    (shared, ratio), phase = d.sizes(2, 2), d.pick("prompt", "padded prompt", "token", "chunk")
    batch = 1 if phase == "chunk" else d.pick(1, 2)
    count = 1 if phase == "token" else d.pick(2, 3)
    total = count + (0 if "prompt" in phase else d.pick(1, 3))
    lengths = [total, total if phase == "prompt" else d.pick(*range(1, total + 1))][:batch]
    form, heads = d.pick("apart", "packed", "shared"), shared * ratio
    if form == "packed":
        inputs = [d.data(batch, count, 16 * (heads + 2 * shared)), None, None]
    else:
        added = 0 if form == "shared" else count
        inputs = [d.data(batch, count, 16 * heads)]
        inputs += [d.data(batch, added, 16 * shared) for _ in range(2)]
    capacity = d.pick(total if form == "shared" else total - count, total + 2)
    inputs += [d.data(batch, shared, capacity, 16, fixed=(1, 3)) for _ in range(2)]
    inputs += [given(np.array(lengths) - 1, np.int32), given(total, np.int32)]
    rotary = d.flag()
    positions = d.maybe(Data(d.integers(0, 9, batch, count, dtype=np.int64)))
    inputs += [d.reals(12, 8), d.reals(12, 8), positions] if rotary else [None] * 3
    return d.case(
        *inputs,
        _score_bias(d, batch, heads, count, total),
        d.maybe(d.reals(heads)),
        outputs=3,
        num_heads=heads,
        kv_num_heads=shared,
        do_rotary=rotary,
        # With a window, ONNX Runtime's own kernels disagree on what padding sees.
        local_window_size=None if phase == "padded prompt" else d.pick(None, 1, 2),
        rotary_interleaved=d.flag(),
        scale=d.maybe(0.7),
        smooth_softmax=d.maybe(1),
        softcap=d.maybe(0.5),
    )


@draws("RotaryEmbedding")
def _rotary(d):
    (batch, heads, count), turned = d.sizes(3, 3), d.pick(None, 4, 8)
    x = d.pick(d.data(batch, count, heads * 8), d.data(batch, heads, count, 8))
    positions = d.integers(0, 6, *d.pick((1,), (batch, count)), dtype=np.int64)
    width = d.pick(4, (turned or 8) // 2)
    return d.case(
        x,
        Data(positions, (0,) if positions.ndim == 1 else ()),
        d.reals(10, width),
        d.reals(10, width),
        interleaved=d.flag(),
        num_heads=heads if turned else d.maybe(heads),
        rotary_embedding_dim=turned,
    )


@draws("MatMulNBits")
def _n_bits(d):
    bits, block, k, n = d.pick(2, 4, 8), d.pick(16, 32), d.pick(16, 40, 64), d.pick(1, 5)
    blocks = -(-k // block)
    packed = d.integers(0, 256, n, blocks, block * bits // 8, dtype=np.uint8)
    zeros = d.integers(0, 256, n, -(-blocks * bits // 8), dtype=np.uint8)
    zeros = d.pick(None, zeros, d.reals(n, blocks) if bits == 4 else zeros)
    inputs = packed, d.scale(n, blocks, size=0.002), zeros, None, d.maybe(d.reals(n))
    return d.case(d.data(*d.sizes(2), k), *inputs, K=k, N=n, bits=bits, block_size=block)


@draws("GatherBlockQuantized")
def _gather_blocks(d):
    bits, block, width = d.pick(2, 4, 8), d.pick(16, 32), d.pick(32, 48)
    blocks = -(-width // block)
    packed = d.integers(0, 256, 4, width * bits // 8, dtype=np.uint8)
    zeros = d.maybe(d.integers(0, 256, 4, -(-blocks * bits // 8), dtype=np.uint8))
    rows = Data(d.integers(-4, 4, *d.sizes(d.pick(1, 2)), dtype=d.pick(np.int32, np.int64)))
    return d.case(packed, rows, d.scale(4, blocks), zeros, bits=bits, block_size=block)


def _quantized_weights(d, shape, columns, dtype):
    each = d.pick((), (columns,))
    return d.codes(dtype, *shape), d.scale(*each, size=0.002), d.codes(dtype, *each)


@draws("DynamicQuantizeMatMul", "MatMulIntegerToFloat")
def _integer_product(d):
    batch, m, k, n = d.sizes(4)
    b, b_scale, b_zero = _quantized_weights(d, (k, n), n, d.byte_type())
    tail = d.maybe(b_zero), d.maybe(d.reals(n))
    if d.name == "DynamicQuantizeMatMul":
        return d.case(d.data(batch, m, k), b, b_scale, *tail)
    a, a_scale, a_zero = d.quantized(np.uint8, batch, m, k)
    return d.case(a, b, a_scale, b_scale, d.maybe(a_zero), *tail)


@draws("QGemm")
def _quantized_gemm(d):
    (m, k, n), trans_a, trans_b, dtype = d.sizes(3), d.flag(), d.flag(), d.byte_type()
    return d.case(
        *d.quantized(dtype, *((k, m) if trans_a else (m, k))),
        *_quantized_weights(d, (n, k) if trans_b else (k, n), n, d.pick(dtype, np.int8)),
        d.maybe(d.integers(-99, 99, *d.pick((n,), (m, 1), (m, n)))),
        *d.pick((), d.coding(dtype)),
        alpha=d.maybe(0.5),
        transA=trans_a,
        transB=trans_b,
    )


@draws("DynamicQuantizeLSTM")
def _quantized_lstm(d):
    (steps, batch), dtype = d.sizes(2, 3), d.byte_type()
    direction = d.pick("forward", "reverse", "bidirectional")
    ways = 2 if direction == "bidirectional" else 1
    each = d.pick((ways,), (ways, 12))
    return d.case(
        d.data(steps, batch, 5),
        d.codes(dtype, ways, 5, 12),
        d.codes(dtype, ways, 3, 12),
        d.maybe(d.reals(ways, 24)),
        None,
        *(d.maybe(d.data(ways, batch, 3, fixed=(0, 2))) for _ in range(2)),
        d.maybe(d.reals(ways, 9)),
        *(d.scale(*each, size=0.005), np.zeros(each, dtype)) * 2,
        outputs=3,
        clip=d.maybe(0.6),
        direction=direction,
        hidden_size=3,
        input_forget=d.flag(),
    )


@draws("QuantizeLinear", "DequantizeLinear")
def _quantize(d):
    shape, dtype = d.sizes(3), d.pick(np.uint8, np.int8, np.uint16, np.int16)
    axis = d.pick(None, 0, 1, -1)
    each = () if axis is None else (shape[axis],)
    x = d.reals(*shape) if d.name == "QuantizeLinear" else d.codes(dtype, *shape)
    return d.case(Data(x), d.scale(*each), d.codes(dtype, *each), axis=axis)


@draws("QLinearAdd", "QLinearMul", "QLinearWhere")
def _qlinear_binary(d):
    shape, dtype = d.sizes(3), d.byte_type()
    shapes = d.pick(*[(shape, shape[cut:])[::order] for cut in (0, 2, 3) for order in (1, -1)])
    operands = [part for each in shapes for part in d.quantized(dtype, *each)]
    condition = [Data(d.reals(*shape) > 0)] if d.name == "QLinearWhere" else []
    return d.case(*condition, *operands, *d.coding(dtype))


@draws("QLinearSigmoid", "QLinearLeakyRelu")
def _qlinear_unary(d):
    dtype, alpha = d.byte_type(), d.maybe(0.3) if d.name == "QLinearLeakyRelu" else None
    x, scale, zero = d.quantized(dtype, *d.sizes(2))
    return d.case(x, scale, d.maybe(zero), d.scale(), d.maybe(d.codes(dtype)), alpha=alpha)


@draws("QLinearSoftmax")
def _qlinear_softmax(d):
    dtype = d.byte_type()
    result = np.array(1 / 256, np.float32), np.array(np.iinfo(dtype).min, dtype)
    x = d.quantized(dtype, *d.sizes(3))
    return d.case(*x, *result, opset=d.pick(11, 13), axis=d.pick(None, 0, 1, -1))


@draws("QLinearConcat")
def _qlinear_concat(d):
    axis, dtype = d.pick(0, 1, -1), d.byte_type()
    shapes = [(size, 3) if axis == 0 else (3, size) for size in d.sizes(d.pick(2, 3))]
    operands = [part for each in shapes for part in d.quantized(dtype, *each)]
    return d.case(*d.coding(dtype), *operands, axis=axis)


def _quantized_image(d, dtype, channels, rank, channels_last):
    shape = (*d.space(rank), channels) if channels_last else (channels, *d.space(rank))
    return d.quantized(dtype, 2, *shape)


@draws("QLinearAveragePool", "QLinearGlobalAveragePool")
def _qlinear_pool(d):
    rank, dtype, channels_last = d.pick(1, 2, 2, 3), d.byte_type(), d.flag()
    window = {"ceil_mode": d.flag(), "count_include_pad": d.flag(), **d.window(rank)}
    return d.case(
        *_quantized_image(d, dtype, 2, rank, channels_last),
        *d.coding(dtype),
        channels_last=channels_last,
        **({} if "Global" in d.name else window),
    )


@draws("QLinearConv")
def _qlinear_conv(d):
    rank, dtype, group, channels_last = d.pick(1, 2), d.byte_type(), d.pick(1, 2), d.flag()
    window = d.window(rank)
    return d.case(
        *_quantized_image(d, dtype, 2, rank, channels_last),
        d.codes(d.pick(dtype, np.int8), 4, 2 // group, *window["kernel_shape"]).astype(dtype),
        d.scale(*d.pick((), (4,)), size=0.002),
        np.array(0, dtype),
        *d.coding(dtype),
        d.maybe(d.integers(-999, 999, 4)),
        channels_last=channels_last,
        group=group,
        **window,
    )


@draws("CDist")
def _distances(d):
    (m, n, k), dtype = d.sizes(3), d.pick(np.float32, np.float64)
    a, b = d.reals(m, k), d.reals(n, k, low=2, high=3)  # apart, or ONNX Runtime's sums cancel
    return d.case(Data(a.astype(dtype)), b.astype(dtype), metric=d.pick("euclidean", "sqeuclidean"))


@draws("Inverse")
def _inverse(d):
    size = d.pick(1, 2, 3, 7)
    # Well conditioned, but only with the rows in another order.
    dominant = size * 2 * np.eye(size)[d.reals(size).argsort()]
    matrices = dominant + d.reals(*d.sizes(d.pick(0, 1, 2)), size, size)
    return d.case(Data(matrices.astype(d.pick(np.float32, np.float64))))


@draws("Trilu")
def _triangle(d):
    return d.case(d.data(*d.sizes(d.pick(2, 3))), d.pick(None, -1, 0, 2), upper=d.maybe(0))


@draws("GridSample")
def _grid_sample(d):
    return d.case(
        d.data(2, 2, *d.space(2), fixed=()),
        Data(d.reals(2, *d.sizes(2), 2, low=-1.4, high=1.4), (3,)),
        align_corners=d.maybe(1),
        mode=d.pick(None, "nearest", "bicubic"),
        padding_mode=d.pick(None, "border", "reflection"),
    )


def _random_pattern(d, depth=2):
    """Of RE2, and never one whose match can be empty."""
    atom = d.pick("a", "b", "é", " ", ".", r"\w", r"\W", r"\S", "[^a ]", "[a-cé]", r"\pL", r"\n")
    if not depth:
        return d.pick("", "", "", "", r"\b", r"\B", "^") + atom + d.pick("", "", "", "", r"\b", "$")
    a, b = _random_pattern(d, depth - 1), _random_pattern(d, d.pick(0, depth - 1))
    repeats = d.pick("*", "+", "?", "{2}", "{0,2}", "{1,}", "+?")
    flags = d.pick("i", "s", "m")
    return d.pick(a + b, f"{a}|{b}", f"({a})+", f"(?:{a}){repeats}({b})", f"(?{flags}:{a})")


@draws("Tokenizer")
def _tokenizer(d):
    shape = d.sizes(d.pick(1, 2), 3)
    letters = np.array(list("aaabbAc  \n_1éÉ日🙂"))
    texts = [
        "".join(letters[d.integers(0, len(letters), d.pick(0, 3, 12, 30))])
        for _ in range(np.prod(shape))
    ]
    return d.case(
        given(np.reshape(texts, shape)),
        mark=d.flag(),
        mincharnum=d.pick(1, 1, 2),
        pad_value="#",
        **d.pick(
            {"tokenexp": _random_pattern(d)},
            {"separators": [_random_pattern(d, 1) for _ in range(d.pick(1, 3))]},
        ),
    )
