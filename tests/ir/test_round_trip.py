"""Every kind of attribute, type and location parses back as what was printed."""

import math
import struct

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from onnxkiln.diagnostics import Location
from onnxkiln.ir import (
    Builder,
    DType,
    Function,
    Module,
    Region,
    TensorType,
    Value,
    line_numbers,
    parse_module,
    print_module,
    stream_module,
)
from onnxkiln.ir.onnx_types import (
    ANY_SIZE,
    NONE,
    POISON,
    UNKNOWN,
    Elided,
    OptionalType,
    SequenceType,
    UnrankedType,
)
from onnxkiln.ir.types import MemRefType, ScalarType, VectorType
from onnxkiln.symbolic import broadcast_size, size_min, symbol
from support.dumps import mlir_opt

N, M = symbol("N"), symbol("batch size")
ODD_NAMES = (
    'a "b" \\ c',
    "",
    "line\nbreak\t\0",
    "é\u202e🙂",
    "\udcff",
    "// -----",
    "0x41",
    "> } ->",
)
TYPES = (
    *(TensorType(dtype, (2, N)) for dtype in DType),
    *(TensorType(DType.f32, (symbol(name),)) for name in ODD_NAMES),
    TensorType(DType.f32, ()),
    TensorType(DType.f32, (0, ANY_SIZE, 7)),
    TensorType(DType.f32, (ANY_SIZE, N, -3)),
    TensorType(DType.i64, ((N + 1) // 2 * M, broadcast_size(N, M), size_min(N, 4))),
    SequenceType(TensorType(DType.string, (N,))),
    OptionalType(SequenceType(UnrankedType(DType.u8))),
    *(NONE, UNKNOWN, POISON, ScalarType("index"), ScalarType("f32")),
    *(
        VectorType(ScalarType("i1"), 8),
        MemRefType(ScalarType("f64")),
        MemRefType(ScalarType("i8"), 3),
    ),
)
ATTRIBUTES = (
    *(0, 1, -(2**63), 2**63, -(2**100), True, False, 1.0, -0.0, 0.1, float(np.float32(0.1)), 1e300),
    *(5e-324, math.inf, -math.inf, struct.unpack("<d", bytes.fromhex("010203000000f8ff"))[0]),
    *(np.float32(0.1), np.int64(3), np.uint8(200), np.bool_(True), np.float16(-np.inf)),
    *((), (1, 1.0, True, "1"), ((), ((N,),)), {}, {"a b": {"c": 1}}, {"": 17, "ai.onnx.ml": 3}),
    *(N * M - 1, symbol("n0", signed=True) // 3, Elided(TensorType(DType.f32, (300, 2)))),
    *((3, -4), (0.5, -0.0, float(np.float32(1e-9))), (0.5, 0.1, -math.inf), (2**63, 1)),
    *ODD_NAMES,
    *DType,
    *TYPES,
)


def module_of(*attrs, types=(), loc=None, name="test.op"):
    builder = Builder(Region([Value(type) for type in types]), loc or Location())
    for attr in attrs:
        builder.create(name, attrs={"value": attr})
    builder.create("func.return", builder.region.args)
    return Module([Function("main_graph", builder.region)])


def read_back(attr):
    return parse_module(print_module(module_of(attr))).entries[0].body.ops[0].attrs["value"]


def exactly(attr):
    """Equal only for the same kind and the same bits."""
    if isinstance(attr, np.ndarray | np.generic):
        content = attr.tolist() if attr.dtype == object else attr.tobytes()
        return isinstance(attr, np.ndarray), attr.dtype, attr.shape, content
    if isinstance(attr, tuple):
        return tuple(map(exactly, attr))
    return type(attr), struct.pack("<d", attr) if isinstance(attr, float) else attr


def constants(dtype):
    """All bit patterns up to 8 bits, and random ones beyond, so also NaNs with payloads."""
    if dtype is DType.string:
        flat = np.array(ODD_NAMES * 32, object)
    else:
        numbers = np.arange(256) % (1 << dtype.bits) if dtype.itemsize == 1 else None
        noise = np.random.default_rng(0).integers(0, 256, 256 * dtype.itemsize)
        flat = (noise if numbers is None else numbers).astype(np.uint8).view(dtype.numpy)
    shaped = [flat[:128].reshape(2, 4, 16), flat[128:], flat.reshape(16, 16).T, flat[:131]]
    return [*shaped, flat[:1].reshape(()), flat[:0].reshape(3, 0), np.repeat(flat[6:7], 500)]


@pytest.mark.parametrize("attr", ATTRIBUTES, ids=ascii)
def test_attributes(attr):
    assert exactly(read_back(attr)) == exactly(attr)


@pytest.mark.parametrize("dtype", DType)
def test_constants(dtype):
    for array in constants(dtype):
        assert exactly(read_back(array)) == exactly(array)


def test_special_floats():
    bits = np.array([0x80000000, 0, 0xFF800000, 0x7FA00001, 0xFFC12345, 1, 0x15AE43FD], np.uint32)
    for array in (bits.view(np.float32), bits[:2].view(np.float32)):
        assert exactly(read_back(array)) == exactly(array)


def test_types():
    arguments = parse_module(print_module(module_of(types=TYPES))).entries[0].body.args
    assert tuple(argument.type for argument in arguments) == TYPES


def test_mlir_reads_the_same_values():
    arrays = [array for dtype in DType for array in constants(dtype) if dtype is not DType.string]
    text = mlir_opt(print_module(module_of(*arrays, *ATTRIBUTES, types=TYPES)))
    for op, array in zip(parse_module(text).entries[0].body.ops, arrays, strict=False):
        assert exactly(op.attrs["value"]) == exactly(array)


@settings(max_examples=40)
@given(st.text(min_size=1), st.none() | st.text(min_size=1), st.lists(st.text(), max_size=3))
def test_locations(node, op_type, path):
    loc = Location(node, op_type, tuple(path))
    op = parse_module(print_module(module_of(node, loc=loc)), "f.mlir").entries[0].body.ops[0]
    assert op.loc == Location(node, op_type, tuple(path), "f.mlir", 3, 5)
    assert op.attrs["value"] == node


def test_fused_locations_keep_every_node():
    nodes = [Location("a", "Conv"), Location("b", "Relu", ("loop", "body"))]
    text = print_module(module_of(1, 2, loc=Location.fuse(nodes)))
    assert text.count("loc(#loc1)") == 3
    first, second = (
        parse_module(mlir_opt(text, "--mlir-print-debuginfo")).entries[0].body.ops[1].loc.parts
    )
    assert ((first.node, first.op_type), second) == (("a", "Conv"), nodes[1])


def test_line_numbers_are_those_of_the_dump():
    inner = module_of(np.arange(1000), types=[NONE]).entries[0].body
    module = module_of(np.arange(1000), 1)
    builder = Builder(Region(), Location())
    module.entries[0].body.ops.insert(1, builder.create("test.nest", regions=[Region(), inner]))
    numbers = line_numbers(module)
    for elide in (False, True):
        parsed = parse_module(print_module(module, elide=elide)).entries[0]
        places = [(each.loc.line, each.loc.column) for each in (parsed, *parsed.body.walk())]
        assert places == [
            numbers[each] for each in (module.entries[0], *module.entries[0].body.walk())
        ]


def test_a_large_constant_streams_in_small_chunks():
    array = np.broadcast_to(np.arange(1 << 10, dtype=np.float32), (1 << 11, 1 << 10))
    sizes = [len(chunk) for chunk in stream_module(module_of(array))]
    assert sum(sizes) > 2 * array.nbytes and max(sizes) < 3 << 20
