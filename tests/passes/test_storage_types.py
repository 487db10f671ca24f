"""Expanded casts agree with `cast_array`: on every code, and around every rounding boundary."""

import numpy as np
import pytest

from onnxkiln.diagnostics import Location
from onnxkiln.ir import DType, Function, Region
from onnxkiln.passes.quantization.storage_types import expand_narrow_types, storage_of
from onnxkiln.passes.rewrite import Settings
from onnxkiln.prims import Graph, repeat
from onnxkiln.prims.evaluate import evaluate
from onnxkiln.prims.scalar import cast_array
from onnxkiln.target import resolve_target

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
SETTINGS = Settings(resolve_target(None), "f32")
NARROW = [dtype for dtype in DType if dtype.is_narrow]
FLOATS = [dtype for dtype in NARROW if dtype.is_float]


def entry_of(build, x):
    graph = Graph(Region(), Location())
    result = build(graph.argument(DType.of(x), x.shape))
    graph.create("func.return", [result.value])
    return Function("main_graph", graph.region)


def run_expanded(build, x):
    main = expand_narrow_types(entry_of(build, x), SETTINGS)
    assert not any(result.type.dtype.is_narrow for op in main.body.walk() for result in op.results)
    return evaluate(main, [x.view(storage_of(DType.of(x)).numpy)])[0]


def assert_casts_alike(x, to):
    got, want = run_expanded(lambda t: t.cast(to), x).view(to.numpy), cast_array(x, to)
    both_nan = np.isnan(got.astype(np.float32)) & np.isnan(want.astype(np.float32))
    bits = f"u{to.itemsize}"
    np.testing.assert_array_equal(got.view(bits)[~both_nan], want.view(bits)[~both_nan])


def every_value(dtype):
    return np.arange(1 << dtype.bits).astype(storage_of(dtype).numpy).view(dtype.numpy)


@pytest.mark.parametrize("source", NARROW, ids=str)
def test_every_code_converts_to_every_float(source):
    for to in {DType.f32, DType.f64, DType.bool, *FLOATS} - {source}:
        assert_casts_alike(every_value(source), to)


@pytest.mark.parametrize("to", FLOATS, ids=str)
def test_rounding_from_f32(to):
    # No format keeps more than the top 19 bits, and the 20th decides with whatever follows it.
    top = np.arange(1 << 20, dtype=np.uint32) << 12
    assert_casts_alike(np.concatenate([top, top + 1, top - 1]).view(np.float32), to)


@pytest.mark.parametrize("to", NARROW, ids=str)
def test_casts_from_other_types(to):
    whole = np.arange(-300, 300)
    for source in (np.int64, np.int8, np.uint8, np.bool_):
        assert_casts_alike(whole.astype(source), to)
    for source in (np.float64, np.float16):
        assert_casts_alike((whole / 8).astype(source), to)
    assert_casts_alike(every_value(DType.i2 if to is DType.i4 else DType.i4), to)


def test_constants_and_loops_hold_storage():
    def build(x):
        step = x.graph.constant([0.5, 2.0], DType.f16)
        (y,), _ = repeat(x.graph, 3, [x], lambda _, c: ([(c[0] * step).cast(DType.f16)], []))
        return y.pad([1], [0], 1.5).bitcast(DType.i16).bitcast(DType.f16)

    result = run_expanded(build, np.array([8, 1], np.float16))
    assert result.view(np.float16).tolist() == [1.5, 1, 8]


def test_an_entry_without_narrow_types_is_returned():
    entry = entry_of(lambda x: x + 1, np.zeros(2, np.float32))
    assert expand_narrow_types(entry, SETTINGS) is entry
