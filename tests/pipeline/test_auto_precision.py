"""`precision=auto` and `plan`. Errors are held against ONNX Runtime, on samples of their own."""

import json
import math
import re

import numpy as np
import pytest

import onnxkiln
from onnxkiln.driver.precision.knapsack import Knapsack, Option, likely_worst
from onnxkiln.reports.deviation import deviation
from support.peers import onnx_runtime, relative_error
from support.retraining import normal, with_weights
from support.sampled import WIDTH, layers, rows, weights

TARGET = "x86-64-v3"


def auto(model, samples, tolerance=None, **options):
    options = {"target": TARGET, "precision": "auto", "tolerance": tolerance, **options}
    artifact = onnxkiln.compile(model, inputs=samples, **options)
    return artifact, artifact.reports["precision"]


def worst_error(artifact, model, samples):
    ours, theirs = onnxkiln.load(artifact), onnx_runtime(model.SerializeToString())
    pairs = (pair for x in samples for pair in zip(ours.run(x), theirs.run(None, x), strict=True))
    return max(relative_error(*pair) for pair in pairs)


def content(artifact):
    return artifact._temporary_file.read_bytes()


def refusal(model, **options):
    with pytest.raises(onnxkiln.CompileError) as raised:
        onnxkiln.compile(model, target=TARGET, **options)
    first = raised.value.diagnostics[0]
    return f"{first.code}: {first.message}; {first.help}"


@pytest.fixture(scope="module")
def mixed():
    return auto(layers(), rows(12), 0.03)


@pytest.mark.parametrize(
    ("tolerance", "precisions"), [(None, {"i16"}), (0.1, {"i8"}), (1e-7, {"f32"})]
)
def test_a_looser_tolerance_buys_a_coarser_precision(tolerance, precisions):
    artifact, report = auto(layers(), rows(8), tolerance)
    assert set(report["plan"]["nodes"].values()) == precisions
    assert report["error"] <= report["tolerance"] == (tolerance or 0.001)
    assert (report["reason"] is not None) == (precisions == {"f32"})
    assert worst_error(artifact, layers(), rows(20, seed=1)) <= max(report["tolerance"], 1e-6)


def test_the_report_tells_the_error_that_the_library_has(mixed):
    artifact, report = mixed
    assert set(report["plan"]["nodes"].values()) == {"i16", "i8"}
    assert report["error"] == pytest.approx(worst_error(artifact, layers(), rows(12)), rel=1e-3)
    assert report["samples"] == {"chosen_on": 6, "checked_on": 6}
    assert [node["name"] for node in report["nodes"]] == ["first", "second", "third"]
    shares = dict.fromkeys(("i16", "i8"), 0)
    for node in report["nodes"]:
        shares[node["precision"]] += node["error_share"]
    assert shares == pytest.approx({"i16": 0, "i8": 1}, abs=0.01)
    errors, speeds = zip(*((p["error"], p["speedup"]) for p in report["curve"]), strict=True)
    assert (errors[0], speeds[0]) == (0, 1) and list(errors) == sorted(errors)
    json.dumps(report, allow_nan=False)


def test_a_plan_rebuilds_the_same_library_and_verifies_at_its_tolerance(mixed, tmp_path):
    artifact, report = mixed
    # As an editor on Windows saves it, and with the reports around it.
    (path := tmp_path / "plan.json").write_text(json.dumps({"precision": report}), "utf-16")
    again = onnxkiln.compile(layers(), plan=path, target=TARGET, verify=True, inputs=rows(3, 1))
    assert content(again) == content(artifact)
    assert again.reports["verify"]["tolerance"] == 0.03


def test_pinned_nodes_keep_their_precision():
    _, report = auto(layers(), rows(8), 0.1, plan={"nodes": {"second": "f32", "third": "i16"}})
    assert report["plan"]["nodes"] == {"first": "i8", "second": "f32", "third": "i16"}
    assert [node["pinned"] for node in report["nodes"]] == [False, True, True]
    pins = {"nodes": {"second": "i8"}}
    assert "pins may alone" in refusal(layers(), precision="auto", inputs=rows(8), plan=pins)


def test_outlying_and_offset_channels_cost_bytes_nothing():
    scales, offsets = np.ones(WIDTH), np.zeros(WIDTH)
    scales[:2], offsets[2:4] = 60, 300
    w = weights("w")["w"]
    w[:4] /= 100
    model = with_weights(
        f"g (float[N, {WIDTH}] x) => (float[N, {WIDTH}] y) {{ [only] y = MatMul(x, w) }}", w=w
    )
    artifact, report = auto(model, rows(8, 0, scales, offsets), 0.03)
    assert report["plan"]["nodes"] == {"only": "i8"}
    unseen = rows(4, 1, scales, offsets)
    plain = onnxkiln.compile(model, plan={"nodes": {"only": "i8"}}, target=TARGET)
    assert worst_error(artifact, model, unseen) < worst_error(plain, model, unseen) / 10


@pytest.mark.parametrize("groups", [1, 2])
def test_a_padded_convolution_is_balanced_by_channel(groups):
    model = with_weights(
        f"""g (float[1, 48, H, H] x) => (float[1, 256, ?, ?] y) {{
            [conv] y = Conv<pads = [1, 1, 1, 1], strides = [2, 2], group = {groups}>(x, w)
        }}""",
        **normal(0, w=(256, 48 // groups, 3, 3)),
    )
    rng, spread = np.random.default_rng(0), np.linspace(0.2, 3, 48)[:, None, None]
    images = [(rng.random((1, 48, n, n)) * spread).astype(np.float32) for n in range(9, 19)]
    artifact, report = auto(model, [{"x": x} for x in images[:8]], 0.05)
    assert report["plan"]["activations"].keys() == {"conv"}
    assert worst_error(artifact, model, [{"x": x} for x in images[8:]]) < 0.03


def test_a_branch_that_no_sample_takes_stays_f32():
    model = with_weights(
        f"""g (float[N, {WIDTH}] x, bool c) => (float[N, {WIDTH}] y) {{
            [choice] y = If(c) <
                then_branch = t () => (float[N, {WIDTH}] a) {{ [taken] a = MatMul(x, w1) }},
                else_branch = e () => (float[N, {WIDTH}] b) {{ [untaken] b = MatMul(x, w2) }}>
        }}""",
        **weights("w1", "w2"),
    )
    _, report = auto(model, [each | {"c": np.array(True)} for each in rows(6)])
    by_leaf = {name.rpartition("/")[2]: p for name, p in report["plan"]["nodes"].items()}
    assert by_leaf == {"taken": "i16", "untaken": "f32"}


def test_a_product_that_decides_the_size_of_later_ones_stays_f32():
    model = with_weights(
        f"""g (float[N, {WIDTH}] x) => (float[?, {WIDTH}] y)
        <float zero = {{0}}, int64[1] one = {{1}}> {{
            [gate] scores = MatMul(x, w1)
            mean = ReduceMean<keepdims = 0>(scores, one)
            kept = Greater(mean, zero)
            chosen = Compress<axis = 0>(x, kept)
            count = Shape<end = 1>(chosen)
            half = Div(count, two)
            start = ReduceMax(half)
            some = Slice(x, start, count)
            [work] y = MatMul(some, w2)
        }}""",
        **weights("w1", "w2"),
        two=np.array([2]),
    )
    assert auto(model, rows(6))[1]["plan"]["nodes"] == {"gate": "f32", "work": "i16"}
    dump = onnxkiln.compile(model, precision="i16", emit="fused", target=TARGET, elide=True)
    assert re.findall(r'form = "(\w+)"', content(dump).decode()) == ["f32", "i16"]


def test_a_models_own_noise_is_no_error():
    model = with_weights(
        f"""g (float[N, {WIDTH}] x) => (float[N, {WIDTH}] y) {{
            noise = RandomNormalLike(x)
            noisy = Add(x, noise)
            [work] y = MatMul(noisy, w)
        }}""",
        **weights("w"),
    )
    artifact, report = auto(model, rows(4))
    assert report["plan"]["nodes"] == {"work": "i16"}
    library, (x,) = onnxkiln.load(artifact), rows(1)
    assert relative_error(library.run(x)[0], library.run(x)[0]) > 0.5


def test_a_detectors_boxes_are_measured_though_their_number_varies():
    model = with_weights(
        f"""g (float[N, {WIDTH}] x) => (float[?, {WIDTH}] y)
        <float least = {{3}}, int64[1] one = {{1}}> {{
            [head] boxes = MatMul(x, w)
            score = ReduceMax<keepdims = 0>(boxes, one)
            kept = Greater(score, least)
            y = Compress<axis = 0>(boxes, kept)
        }}""",
        **weights("w"),
    )
    artifact, report = auto(model, rows(8))
    assert report["plan"]["nodes"] == {"head": "i16"}
    assert 0 < worst_error(artifact, model, rows(4, 1)) < 0.001


def test_labels_are_held_to_the_share_that_differs():
    model = with_weights(
        f"""g (float[N, {WIDTH}] x) => (int64[N] label) {{
            [scores] s = MatMul(x, w)
            label = ArgMax<axis = 1, keepdims = 0>(s)
        }}""",
        **weights("w"),
    )
    artifact, report = auto(model, rows(8))
    assert report["plan"]["nodes"] == {"scores": "i16"}
    assert report["outputs"] == [{"name": "label", "error": 0, "measure": "differing_share"}]
    assert worst_error(artifact, model, rows(4, 1)) == 0


def test_a_target_that_cannot_run_here_is_measured_on_this_cpu():
    _, report = auto(layers(), rows(6), platform="windows", emit="fused")
    assert report["speedup"] is None and 0 < report["error"] < 0.001


def test_new_weights_follow_the_plan_of_their_library(mixed):
    plan = mixed[1]["plan"]
    library = onnxkiln.compile(layers(), plan=plan, weights="separate", target=TARGET)
    new = onnxkiln.compile(layers(), emit="weights", library=library)
    (x,) = rows(1)
    got = onnxkiln.load(library, weights=new).run(x)
    np.testing.assert_array_equal(got[0], onnxkiln.load(mixed[0]).run(x)[0])
    assert "leave `plan`" in refusal(layers(), emit="weights", library=library, plan=plan)


@pytest.mark.parametrize(
    ("samples", "problem"),
    [
        (None, "it has no samples"),
        (rows(3), "too few samples (3)"),
        (rows(2) * 8, "too few samples (2 distinct)"),
        ([{"x": rows(1)[0]["x"] + np.float32(n * 1e-6)} for n in range(8)], "all 8 samples are"),
        ([{"x": np.full((n, WIDTH), np.nan, "f") * n} for n in range(1, 6)], "zero or NaN"),
        ([*rows(4), {"x": np.ones((2, 3), "f")}], "refuses the sample 'inputs[4]'"),
    ],
)
def test_samples_that_show_nothing_are_refused(samples, problem):
    told = refusal(layers(), precision="auto", inputs=samples)
    assert told.startswith("unusable-samples") and problem in told


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ('{"nodes": {"secnd": "i16"}}', "did you mean 'second'?"),
        ('{"nodes": {"bend": "i16"}}', "no product that can round"),
        ('{"nodes": {"first": "int8"}}', "at nodes > first"),
        ('{"nodes": {"first": "i8", "first": "f32"}}', "given twice"),
        ('{"node": {}}', "at nodes"),
        ('{"nodes": {"first": "i8"}, "activations": {"first": "AAAAAA=="}}', "for 2 input"),
        ('{"nodes": {"first": "i8"}, "activations": {"first": "?"}}', "at activations"),
        ('{"nodes": {"first": "i8",}}', "line 1 column"),
        ("null", "not a JSON object"),
        ("[" * 100_000, "cannot be read"),
    ],
    ids=lambda value: value[:30],
)
def test_a_plan_that_would_be_ignored_is_refused(text, problem, tmp_path):
    (path := tmp_path / "plan.json").write_text(text)
    told = refusal(layers(), plan=path, emit="fused")
    assert told.startswith("invalid-plan") and problem in told


def test_any_node_may_be_f32_and_the_rest_follow_precision(tmp_path):
    plan = {"nodes": {"bend": "f32", "first": " F32"}}
    dump = onnxkiln.compile(layers(), plan=plan, precision="i16", emit="fused", target=TARGET)
    text = content(dump).decode()
    assert (text.count('form = "f32"'), text.count('form = "i16"')) == (1, 2)
    assert refusal(dump.save(tmp_path / "fused.mlir"), plan=plan).startswith("dump-mismatch")


@pytest.mark.parametrize(
    ("actual", "expected", "measure"),
    [
        ([3.0, 5.0], [3.0, 4.0], 0.2),
        ([3.0], [3.0, 4.0], 0.8),
        ([[1, 2], [3, 4]], [[1, 0]], 0.75),
        ([math.nan, -1e30, 4.0, 4.0], [math.nan, -1e30, 3.0, 4.0], 0.2),
        ([math.nan], [1.0], math.inf),
        ([1.0], [0.0], math.inf),
        ([], [], 0),
    ],
)
def test_the_measure(actual, expected, measure):
    assert deviation(np.array(actual), np.array(expected)) == pytest.approx(measure)


def test_the_allowance_goes_where_it_saves_most():
    f32 = Option(10, 0)
    knapsack = Knapsack(
        [[f32, Option(9, 1)], [f32, Option(2, 5)], [f32, Option(7, 1), Option(1, 2)]]
    )
    assert [knapsack.within(square) for square in (0, 2, 3, 7, 8)] == [
        (0, 0, 0),
        (0, 0, 2),
        (1, 0, 2),
        (0, 1, 2),
        (1, 1, 2),
    ]


def test_errors_that_vary_much_get_a_wider_margin():
    rng = np.random.default_rng(0)
    bounds = [likely_worst(list(rng.lognormal(0, 0.6, 32))) for _ in range(100)]
    assert np.mean(rng.lognormal(0, 0.6, (1000, 100)) > bounds) < 0.005


def test_a_cliff_in_the_error_is_closed_in_on_from_both_sides():
    knapsack = Knapsack([[Option(2, 0), Option(1, 2.0**-n)] for n in range(12)])
    choice = knapsack.fastest(1, lambda choice: math.inf if sum(choice) > 8 else 0.001)
    assert sum(choice) == 8
