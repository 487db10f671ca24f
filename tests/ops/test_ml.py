"""The ai.onnx.ml operators against ONNX Runtime, and random trees against a plain walk."""

import operator

import numpy as np
import pytest
from onnx import numpy_helper

from onnxkiln import backend
from onnxkiln.diagnostics import CompileError
from onnxkiln.prims.evaluate import CheckFailed
from support import elaboration
from support.domains import given, ml
from support.operators import Data, assert_matches, data, run_compiled, run_in_numpy, weights

X = data(40, 4, fixed=(1,))
NAMES = given([["b", "unseen"], ["a", "b"]])
EDGES = np.array([-np.inf, -1, -0.0, 0, 1e-45, 0.5, 1, 2, np.inf, np.nan], np.float32)
TESTS = {
    "LEQ": operator.le,
    "LT": operator.lt,
    "GTE": operator.ge,
    "GT": operator.gt,
    "EQ": operator.eq,
    "NEQ": operator.ne,
}


def numbers(count, low=-1, high=1):
    return weights(count, low=low, high=high).tolist()


def grow(rng, depth, modes, thresholds):
    """A leaf's weight, or (feature, mode, threshold, whether NaN is true, if true, if false)."""
    if depth == 0:
        return float(rng.integers(-8, 9)) / 16
    children = [
        grow(rng, each, modes, thresholds) for each in (depth - 1, min(depth - 1, rng.integers(3)))
    ]
    test = int(rng.integers(4)), str(rng.choice(modes)), float(rng.choice(thresholds))
    return *test, int(rng.integers(2)), *children[:: rng.choice([1, -1])]


def walk(node, row):
    while isinstance(node, tuple):
        feature, mode, threshold, nan_is_true, if_true, if_false = node
        holds = nan_is_true if np.isnan(row[feature]) else TESTS[mode](row[feature], threshold)
        node = if_true if holds else if_false
    return node


def describe(trees, prefix, targets_of, weigh=float):
    """The attributes of the older operators."""
    nodes, votes = [], []
    for tree, root in enumerate(trees):
        queue = [root]
        for place, node in enumerate(queue):
            if isinstance(node, tuple):
                feature, mode, threshold, nan = node[:4]
                nodes.append(
                    (
                        tree,
                        place,
                        feature,
                        f"BRANCH_{mode}",
                        threshold,
                        nan,
                        len(queue),
                        len(queue) + 1,
                    )
                )
                queue += node[4:]
            else:
                nodes.append((tree, place, 0, "LEAF", 0.0, 0, 0, 0))
                votes += [
                    (tree, place, each, weigh(node) * (1 + each)) for each in targets_of(tree)
                ]
    fields = (
        "treeids nodeids featureids modes values missing_value_tracks_true truenodeids falsenodeids"
    )
    names = [f"nodes_{name}" for name in fields.split()]
    names += [f"{prefix}_{name}" for name in ("treeids", "nodeids", "ids", "weights")]
    columns = [*zip(*nodes, strict=True), *zip(*votes, strict=True)]
    return dict(zip(names, map(list, columns), strict=True))


RNG = np.random.default_rng(0)
TREES = [grow(RNG, depth, ["LEQ"], numbers(9)) for depth in (0, 1, 3, 4, 5, 6)]


def classifier(classes, targets_of, weigh=float, **attributes):
    labels = {"classlabels_strings": list("abc"[:classes])}
    description = describe(TREES, "class", targets_of, weigh)
    return ml("TreeEnsembleClassifier", X, outputs=2, **labels, **description, **attributes)


def regressor(targets_of, **attributes):
    description = describe(TREES, "target", targets_of)
    return ml("TreeEnsembleRegressor", X, n_targets=3, **description, **attributes)


def svc(classes, kernel, calibrated=False):
    pairs = classes * (classes - 1) // 2
    chances = {"prob_a": numbers(pairs, -3, -1), "prob_b": numbers(pairs)} if calibrated else {}
    return ml(
        "SVMClassifier",
        X,
        outputs=2,
        classlabels_ints=list(range(5, 5 + classes)),
        coefficients=numbers((classes - 1) * 2 * classes),
        support_vectors=numbers(2 * classes * 4),
        vectors_per_class=[1, 3, 2, 2][:classes],
        rho=numbers(pairs, -0.1, 0.1),
        kernel_type=kernel,
        kernel_params=[0.2, 0.1, 3.0],
        **chances,
    )


def linear(count, labels, **attributes):
    parameters = {"coefficients": numbers(4 * count), "intercepts": numbers(count)}
    return ml("LinearClassifier", X, outputs=2, classlabels_ints=labels, **parameters, **attributes)


CASES = [
    classifier(3, lambda tree: range(3), lambda weight: abs(weight) + 0.01),
    classifier(3, lambda tree: [tree % 3], post_transform="SOFTMAX", base_values=numbers(3)),
    classifier(2, lambda tree: [0], lambda weight: abs(weight) / 3.1),
    classifier(2, lambda tree: [0], post_transform="LOGISTIC", base_values=[0.1]),
    classifier(2, lambda tree: [0], post_transform="LOGISTIC"),
    classifier(2, lambda tree: [0], base_values=[0.1]),
    regressor(lambda tree: [tree % 3], aggregate_function="AVERAGE", base_values=numbers(3)),
    regressor(lambda tree: [tree % 2], aggregate_function="MIN"),
    regressor(lambda tree: [0, 2], aggregate_function="MAX", post_transform="SOFTMAX_ZERO"),
    linear(3, [7, 8, 9], post_transform="SOFTMAX"),
    linear(2, [7, 8], post_transform="LOGISTIC"),
    linear(1, [7, 8]),
    linear(1, [7, 8], post_transform="LOGISTIC"),
    ml("LinearRegressor", X, coefficients=numbers(8), intercepts=numbers(2), targets=2),
    ml(
        "LinearRegressor",
        X,
        coefficients=numbers(4, 0, 0.04),
        intercepts=[0.5],
        post_transform="PROBIT",
    ),
    svc(2, "RBF"),
    svc(2, "LINEAR", calibrated=True),
    svc(3, "POLY"),
    svc(4, "SIGMOID", calibrated=True),
    ml("SVMRegressor", X, coefficients=numbers(4), rho=[0.5], one_class=1, kernel_params=[0.0] * 3),
    ml(
        "SVMRegressor",
        X,
        coefficients=numbers(3),
        rho=[0.5],
        n_supports=3,
        support_vectors=numbers(12),
        kernel_type="RBF",
        kernel_params=[0.2, 0.0, 0.0],
    ),
    ml("Scaler", data(3, 4, dtype=np.int64), offset=numbers(4), scale=numbers(4, 1, 2)),
    *(
        ml("Normalizer", given([[1, -4], [0, 0], [-2, -1]], "f"), norm=n)
        for n in ("MAX", "L1", "L2")
    ),
    ml("Binarizer", X, threshold=0.5),
    ml(
        "Imputer",
        Data(EDGES.reshape(5, 2)),
        imputed_value_floats=[7.0, 8.0],
        replaced_value_float=np.nan,
    ),
    ml("Imputer", given([[0, 3]]), imputed_value_int64s=[5], replaced_value_int64=3),
    ml("ArrayFeatureExtractor", given(["a", "b", "c"]), given([[2], [0]])),
    ml("FeatureVectorizer", data(2, 3), data(2, 1), inputdimensions=[2, 3]),
    ml("OneHotEncoder", NAMES, cats_strings=["a", "b"]),
    ml("OneHotEncoder", given([1.5, -2, 9], "f"), cats_int64s=[-2, 1]),
    ml("CategoryMapper", NAMES, cats_strings=["a", "b"], cats_int64s=[4, 5]),
    ml("CategoryMapper", given([5, 6]), cats_strings=["a", "b"], cats_int64s=[4, 5]),
    ml("LabelEncoder", NAMES, opset=1, classes_strings=["a", "b"]),
    ml("LabelEncoder", Data(EDGES), opset=4, keys_floats=[np.nan, 2.0], values_strings=["x", "y"]),
]


@pytest.mark.parametrize("subject", CASES, ids=str)
def test_against_onnx_runtime(subject):
    expected = subject.onnx_runtime()
    assert_matches(run_in_numpy(*subject.build("static")), expected)
    assert_matches(run_compiled(*subject.build("dynamic")), expected)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("depth", [0, 4, 30])
def test_every_comparison_at_every_edge(depth, dtype):
    rng = np.random.default_rng(depth)
    trees = [grow(rng, depth, list(TESTS), EDGES) for _ in range(60)]
    rows = rng.choice(EDGES, (200, 4)).astype(dtype)
    expected = np.array([[sum(walk(tree, row) for tree in trees)] for row in rows], np.float32)
    description = describe(trees, "target", lambda tree: [0])
    subject = ml("TreeEnsembleRegressor", Data(rows), n_targets=1, **description)
    for run in (run_in_numpy, run_compiled):
        np.testing.assert_array_equal(run(*subject.build("dynamic")), [expected])


def test_any_number_of_rows():
    description = describe(TREES, "target", lambda tree: [0, 1])
    subject = ml("TreeEnsembleRegressor", data(2051, 4), n_targets=2, **description)
    (expected,), (model, feeds) = subject.onnx_runtime(), subject.build("dynamic")
    prepared = backend.prepare(model)
    for count in (0, 1, 1024, 1025, 2051):
        assert_matches(prepared.run([feeds["x0"][:count]]), [expected[:count]])


def test_membership():
    members = [-1, 0, 2, np.inf]
    subject = ml(
        "TreeEnsemble",
        Data(EDGES[:, None]),
        opset=5,
        n_targets=1,
        tree_roots=[0],
        nodes_featureids=[0],
        nodes_modes=numpy_helper.from_array(np.array([6], np.uint8)),
        nodes_splits=numpy_helper.from_array(np.zeros(1, np.float32)),
        nodes_missing_value_tracks_true=[1],
        membership_values=numpy_helper.from_array(np.array([*members, np.nan], np.float32)),
        nodes_trueleafs=[1],
        nodes_falseleafs=[1],
        nodes_truenodeids=[1],
        nodes_falsenodeids=[0],
        leaf_targetids=[0, 0],
        leaf_weights=numpy_helper.from_array(np.array([0, 1], np.float32)),
    )
    (result,) = run_in_numpy(*subject.build("dynamic"))
    np.testing.assert_array_equal(result.ravel(), np.isin(EDGES, members) | np.isnan(EDGES))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            {"nodes_truenodeids": [1, 1, 0, 0, 0], "nodes_modes": ["BRANCH_LT"] * 2 + ["LEAF"] * 3},
            "cycle",
        ),
        ({"nodes_truenodeids": [9, 0, 0, 0, 0]}, "does not have"),
        ({"nodes_featureids": [0]}, "differ in length"),
        ({"target_ids": [0, 0, 1]}, "out of range"),
    ],
)
def test_a_broken_tree_is_refused(change, message):
    tree = (0, "LT", 0.0, 0, (1, "LT", 0.0, 0, 1.0, 2.0), 3.0)
    description = describe([tree], "target", lambda tree: [0]) | change
    with pytest.raises(CompileError, match=message):
        run_in_numpy(*ml("TreeEnsembleRegressor", X, n_targets=1, **description).build("static"))


def test_too_few_features_are_an_error():
    description = describe(TREES, "target", lambda tree: [0])
    subject = ml("TreeEnsembleRegressor", data(5, 2), n_targets=1, **description)
    with pytest.raises(CheckFailed, match="feature 3"):
        run_in_numpy(*subject.build("dynamic"))


def test_zip_map_gives_a_tensor_and_says_so():
    model, feeds = ml("ZipMap", X, classlabels_strings=list("abcd")).build("dynamic")
    (note,) = elaboration.elaborate(model).diagnostics
    assert (note.severity, note.code) == ("note", "map-as-tensor")
    assert "'a', 'b', 'c', 'd'" in note.message
    assert_matches(run_in_numpy(model, feeds), [X.array])
