"""Each kind of kernel against NumPy, on sizes around the edges of vectors, tiles and blocks."""

from contextlib import nullcontext

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from onnxkiln import prims as p
from onnxkiln.ir import DType
from onnxkiln.symbolic import size_min
from onnxkiln.target import LEVELS
from support.arm import assert_matches_on_arm
from support.guard_pages import guarded_libraries
from support.kernels import (
    HOST,
    assert_matches_numpy,
    build,
    every_target,
    fuse,
    run,
    targets,
    trace,
    tuned,
    weights,
)

F32, I64 = DType.f32, DType.i64
AWKWARD = (0, 1, 2, 5, 7, 13, 16, 17, 33, 65, 131)
PAIRS = [{"m": m, "n": n} for m in AWKWARD for n in AWKWARD] + [{"m": 301, "n": 1031}]
awkward, positive = st.sampled_from(AWKWARD), st.sampled_from(AWKWARD[1:])


def softmax(x, axis=-1):
    e = p.exp(x - x.max(axis, keepdims=True))
    return e / e.sum(axis, keepdims=True)


def normalised(x, axis):
    centred = x - x.mean(axis, keepdims=True)
    return centred / p.sqrt((centred * centred).mean(axis, keepdims=True) + 0.1)


def everything(x, y):
    """Most kinds of kernel, on two matrices of one shape."""
    m, n = x.shape
    return [
        p.maximum(x * y + x.graph.iota(n).cast(F32), 0),
        p.where(x < y, x.cast(I64), 7).transpose([1, 0]),
        (x * 2).transpose([1, 0]),
        x.sum(1).reshape_unchecked([size_min(m, m * m)]) + 1,
        x.flip(1).pad([1, 0], [2, 3], 9.0),
        p.concat([x, p.tanh(y), x.flip(0)], 1),
        softmax(x),
        softmax(y, 0),
        normalised(x + y, 1),
        (x < y).max(1),
        (x * y).sum(),
        x.scan("add", 0),
        y.scan("max", 1),
        p.argsort(x, 1, descending=True),
        p.nonzero(x > 0),
        p.take_along(x, (y * 9).cast(I64), 1),
        p.scatter(x, [(y.sum(1) > 0).cast(I64) * x.graph.iota(m)], y, "add"),
        x.pad_axis(1, 2, 2, -np.inf).window(1, 3, 2).max(-1),
        p.matmul(x, y.transpose([1, 0])),
        p.matmul(x.transpose([1, 0]), y),
    ]


@every_target
def test_one_library_serves_all_sizes(target):
    module = trace(everything, (F32, "m", "n"), (F32, "m", "n"))
    assert_matches_numpy(module, PAIRS, target, tolerance=1e-4)


@settings(max_examples=12)
@given(awkward, awkward, targets)
def test_static_sizes(m, n, target):
    assert_matches_numpy(trace(everything, (F32, m, n), (F32, m, n)), target=target, tolerance=1e-4)


@every_target
def test_broadcasts_that_are_decided_at_run_time(target):
    module = trace(lambda x, y: x - y, (F32, "a", "b"), (F32, "c", "d"))
    sizes = [(1, 1), (1, 19), (19, 1), (19, 19), (0, 1), (2, 3)]
    cases = [{"a": a, "c": c, "b": b, "d": d} for a, c in sizes for b, d in sizes]
    assert_matches_numpy(module, cases, target)


@settings(max_examples=25)
@given(
    st.sampled_from((*AWKWARD, "m")),
    st.sampled_from((*AWKWARD, 600, 2100)),
    st.sampled_from((*AWKWARD, 96, 384)),
    st.sampled_from([(F32, F32), (F32, F32), (DType.f64,) * 2, (I64, I64), (DType.u8, DType.i8)]),
    targets,
)
def test_products_with_packed_weights(m, k, n, dtypes, target):
    def layer(x):
        product = p.matmul(x, weights(x, k, n, dtype=dtypes[1]))
        return p.maximum(product + weights(x, n, dtype=product.dtype), 0)

    sizes = [{"m": rows} for rows in (*AWKWARD, 3, 4, 6, 290)] if m == "m" else [{}]
    assert_matches_numpy(trace(layer, (dtypes[0], m, k)), sizes, target)


@pytest.mark.parametrize("dtype", [F32, DType.u8, DType.f64], ids=str)
def test_a_few_planes_are_interleaved(dtype):
    def pixels(*images):
        return [x.transpose([1, 2, 0]).pad([1, 2, 0], [1, 0, 0]) for x in images]

    module = trace(pixels, *[(dtype, count, 3, "n") for count in (2, 3, 4)])
    assert_matches_numpy(module, [{"n": n} for n in AWKWARD])


@pytest.mark.parametrize("size", [40, "n"])
def test_a_result_takes_the_place_only_of_what_it_has_read(size):
    residuals = (
        lambda x, product: x + product,
        lambda x, product: x * product + p.tanh(x),
        lambda x, product: x.transpose([1, 0]) + product,
        lambda x, product: (x + product).transpose([1, 0]),
        lambda x, product: x + product + x.slice(0, 0, 1),
        lambda x, product: x + p.matmul(x, product),
    )

    def layers(a, b):
        x = p.matmul(a, b)
        for step, residual in enumerate(residuals, 2):
            x = residual(x, p.matmul(a * step, b) / 20)
        return p.matmul(x, a)

    module = trace(layers, (F32, size, 9), (F32, 9, size))
    assert_matches_numpy(module, [{"n": n} for n in (1, 7, 300)], guards=nullcontext)


@every_target
@pytest.mark.parametrize("rows", [2, 3, 7, 8])
def test_few_rows_are_multiplied_without_packing(rows, target):
    def products(q, k, v):
        scores = p.matmul(q, k.transpose([0, 2, 1]))
        return scores, p.matmul(scores, v), p.matmul(scores, k)

    module = trace(products, (F32, 2, rows, 43), (F32, 2, "n", 43), (F32, 2, "n", "m"))
    assert "kiln.contract" not in {op.name for op in fuse(module, target).entries[0].body.walk()}
    assert_matches_numpy(module, [{"n": n, "m": m} for n, m in ((1, 1), (0, 5), (300, 33))], target)


@every_target
@pytest.mark.parametrize("dtype", [F32, DType.u8, DType.i16, DType.f64], ids=str)
def test_short_strides_and_known_remainders(dtype, target):
    def planes(x, y):
        return [each.slice(1, n - 1, 35, n) + y for each in (x, x + x) for n in (2, 3, 4)]

    assert_matches_numpy(trace(planes, (dtype, 3, 140), (dtype, 3, 35)), target=target)


def test_a_transposed_residual_does_not_turn_the_layers_after_it():
    def layers(x):
        x = x.transpose([1, 0])
        for _ in range(3):
            x = x + p.matmul(x - x.sum(-1, keepdims=True) / 48, weights(x, 48, 48))
        return x

    module = trace(layers, (F32, 48, 70))
    sums = [op for op in fuse(module).entries[0].body.walk() if op.name == "kiln.reduce"]
    assert [op.attrs["axes"] for op in sums[1:]] == [(1,), (1,)]
    assert_matches_numpy(module)


def test_an_image_that_is_sampled_at_points_is_made_channels_last():
    def sample(x, y):
        rows, columns = (y * 9).cast(I64), (y * -9).cast(I64)
        return p.gather(x.transpose([1, 2, 0]), [rows, columns])

    module = trace(sample, (F32, 16, 10, 12), (F32, 200))
    (op,) = (op for op in fuse(module).entries[0].body.walk() if op.name == "kiln.gather")
    assert op.operands[0].op is None
    assert_matches_numpy(module)


@every_target
def test_arguments_are_packed_up_to_their_last_column(target):
    def products(a, *others):
        return [p.matmul(a, b) for b in others]

    types = [(F32, "b", 20, n) for n in (5, 16, 17, 49, 130)]
    assert_matches_numpy(trace(products, (F32, "b", 11, 20), *types), [{"b": 0}, {"b": 3}], target)


@every_target
def test_products_without_an_epilogue_stop_at_their_last_column(target):
    module = trace(lambda a, b: p.matmul(a, b), (F32, 2, "m", 40), (F32, 2, 40, "n"))
    sizes = [{"m": m, "n": n} for m in (1, 7) for n in (0, 5, 96, 97, 191, 192, 700)]
    assert_matches_numpy(module, sizes, target)
    module = trace(lambda a: p.matmul(a, weights(a, 2100, 203)), (F32, "m", 2100))
    assert_matches_numpy(module, [{"m": 2}, {"m": 13}], target)


@every_target
@pytest.mark.parametrize(("queries", "keys"), [("m", "n"), (50, 131), (1, "n")])
def test_attention(queries, keys, target):
    def attend(q, k, v, mask):
        q, k, v = (x.split_axis(-1, 3, 24).transpose([0, 2, 1, 3]) for x in (q, k, v))
        scores = p.matmul(q, k.transpose([0, 1, 3, 2])) * 0.2 + mask
        return p.matmul(softmax(scores), v).transpose([0, 2, 1, 3]).merge_axes(2)

    types = [(F32, "b", length, 72) for length in (queries, keys, keys)] + [(F32, "b", 1, 1, keys)]
    sizes = [
        {"b": b, "m": m, "n": n}
        for b, m, n in ((1, 1, 1), (2, 7, 65), (1, 131, 600), (1, 0, 3), (1, 3, 0))
    ]
    assert_matches_numpy(trace(attend, *types), sizes, target)


@pytest.mark.parametrize("rows", (5, 7))
def test_attention_with_tiles_of_any_height(rows):
    def attend(q, k, v):
        return p.matmul(softmax(p.matmul(q, k.transpose([0, 2, 1]))), v)

    module, target = trace(attend, *[(F32, 2, 101, 32)] * 3), tuned(HOST, most_tile_rows=rows)
    assert "kiln.chain" in {op.name for op in fuse(module, target).entries[0].body.walk()}
    assert_matches_numpy(module, target=target)


@every_target
def test_short_rows_are_read_no_further_than_they_go(target):
    """A load under the same mask as its multiply-add is one that LLVM likes to unmask."""
    lengths = (3, 9, 17, 19, 24, 31, 40, "n")

    def products(*xs):
        pairs = list(zip(xs[::2], xs[1::2], strict=True))
        inside = [w.graph.iota(w.shape[1]).cast(DType.i32) < w.shape[1] for w, _ in pairs]
        return [
            *(p.matmul(w, x) for w, x in pairs),
            *(p.matmul(weights(x, 128, x.shape[0]), x) for _, x in pairs[:-1]),
            *((w * x).max(1) + w.sum(1) for w, x in pairs),
            *(p.where(mask, w * x + w, 0) for mask, (w, x) in zip(inside, pairs, strict=True)),
        ]

    module = trace(products, *(type for n in lengths for type in ((F32, 32, n), (F32, n))))
    assert_matches_numpy(module, [{"n": n} for n in (1, 19, 33)], target)


def test_long_sums_keep_small_terms():
    library = build(trace(lambda x: [x.sum(), x.sum(0)], (F32, "n", 16)))
    total, columns = run(library, np.full((1 << 20, 16), 0.1, np.float32))
    np.testing.assert_allclose([total / 16, *columns], 0.1 * (1 << 20), rtol=5e-5)


@pytest.mark.parametrize("guards", (guarded_libraries, nullcontext))
def test_control_flow(guards):
    def grow(x):
        def step(i, carried):
            a, b, rows = carried
            row = p.gather(x, [i])
            longer = p.if_else(row.sum() > 0, lambda: [p.concat([rows, row], 0)], lambda: [rows])
            return [b, a + row, *longer], [a, p.nonzero(row.eq(row))]

        start = x.sum(0)
        final, stacked = p.repeat(x.graph, x.shape[0], [start, -start, start], step)
        return final + stacked

    assert_matches_numpy(
        trace(grow, (F32, "m", "n")), [{"m": m, "n": 5} for m in AWKWARD], guards=guards
    )


@pytest.mark.parametrize("guards", (guarded_libraries, nullcontext))
def test_states_of_a_growing_value_stay_whole(guards):
    """They share memory, which moves as it grows."""

    def grow(x):
        def repeat_start(_, values):
            return [p.concat([y, y[:2] + 1], 0) for y in values], []

        def step(i, carried):
            a, b, c, _ = carried
            row = p.gather(x, [i])
            longer, aside = p.concat([a, row], 0), p.concat([a, -row], 0)
            (a,) = p.if_else(
                row.sum() > 0, lambda: [p.concat([longer, row * 2], 0)], lambda: [longer]
            )
            # The branches extend different states, so these may not be one memory.
            wider = p.concat([b, row], 0)
            (b,) = p.if_else(row.sum() > 1, lambda: [wider], lambda: [p.concat([b, row + 1], 0)])
            (c, d), _ = p.repeat(x.graph, 2, [c, c], repeat_start)
            return [a, b, c, longer], [t[-5:] for t in (longer, aside, wider, d)]

        final, stacked = p.repeat(x.graph, x.shape[0], [x.sum(0)] * 4, step)
        return final + stacked

    module = trace(grow, (F32, "m", 5))
    assert sum(op.name == "kiln.append" for op in fuse(module).entries[0].body.walk()) == 4
    assert_matches_numpy(module, [{"m": m} for m in AWKWARD], tolerance=1e-4, guards=guards)


@pytest.mark.parametrize("fn", ("set", "add"))
def test_tasks_share_a_scatter_whose_updates_meet(fn):
    def scatters(x, y):
        n, picks = x.shape[1], (y * 40).cast(I64)  # also out of range
        rows = x.graph.iota(y.shape[0], 0, 2)
        return [
            p.scatter(x * 2, [picks[:, 0]], y, fn),
            p.scatter(x, [rows, picks], y, fn),
            p.scatter(x[None], [y[:, 1].cast(I64), picks[:, 0]], y, fn),
            p.scatter(x, [picks, x.graph.iota(n, 1, 2)], y, fn),
        ]

    module = trace(scatters, (F32, "m", 300), (F32, "k", 300))
    assert_matches_numpy(module, [{"m": m, "k": k} for m in (1, 3, 131) for k in (0, 50, 500)])


def test_tasks_share_a_scatter_by_rows_that_are_known():
    def by_rows(x, y):
        return p.scatter(x, [x.graph.iota(90, 0, 2), (y * 40).cast(I64)], y, "add")

    module = trace(by_rows, (F32, 90, 300), (F32, 90, 500))
    assert max(op.attrs.get("tasks", 0) for op in fuse(module).entries[0].body.ops) > 2
    assert_matches_numpy(module)


def test_avx512_schedules_on_any_machine():
    def layers(x, y):
        return [
            *everything(x, y),
            p.matmul(softmax(p.matmul(x, weights(x, 71, 128))), weights(x, 128, 96)),
        ]

    module = trace(layers, (F32, "m", 71), (F32, "m", 71))
    assert_matches_numpy(module, [{"m": m} for m in AWKWARD], LEVELS["x86-64-v4"], tolerance=1e-4)


def test_neon_under_emulation(tmp_path):
    def layers(x, y, image, codes):
        mixed = p.conv(image, weights(x, 64, 64, 1, 1) * 0.1, [1, 1], [1, 1])
        filtered = p.conv(mixed, weights(x, 64, 64, 3, 3), [1, 1], [1, 1])
        return [
            *everything(x, y),
            p.matmul(softmax(p.matmul(x, y.transpose([1, 0])) * 0.1), y),
            p.erf(p.conv(filtered, weights(x, 64, 1, 3, 3), [2, 2], [1, 1], 64) * 0.01),
            p.conv(image, weights(x, 40, 64, 2, 2), [2, 2], [1, 1]),
            p.matmul(codes, weights(x, 67, 50, dtype=DType.i8)),
        ]

    types = (F32, "m", "n"), (F32, "m", "n"), (F32, 1, 64, 18, 21), (DType.u8, "m", 67)
    module = trace(layers, *types)
    assert_matches_on_arm(module, [{"m": 37, "n": 71}], tmp_path)
