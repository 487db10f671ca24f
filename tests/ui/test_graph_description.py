"""The graph that the compiler describes for the page."""

import json
from importlib.resources import files

import onnx

from onnxkiln import Options
from onnxkiln.driver.build import build
from onnxkiln.driver.request import Request
from onnxkiln.reports.graph_description import describe_graph

HEADER = '<ir_version: 10, opset_import: ["" : 21]>\n'


def describe(model):
    found = []

    def on_module(stage, module, diagnostics):
        if stage == "inferred":
            found.append(describe_graph(module, diagnostics))

    if isinstance(model, str):
        model = onnx.parser.parse_model(HEADER + model)
    build(Request(model, Options(emit="inferred"), on_module=on_module), None)
    return json.loads(json.dumps(found[0], allow_nan=False))


def test_nodes_carry_their_edges_types_attributes_and_documentation():
    graph = describe("""g (float[n, 2] x) => (float[n, 2] y) <float top = {inf}> {
        [clip] c = Clip(x, , top)
        [leak] y = LeakyRelu<alpha = 0.1>(c)
    }""")
    x, top, clip, leak, y = graph["nodes"]
    assert (x["kind"], x["dims"]) == ("input", ["n", "2"])
    assert (top["kind"], top["attributes"]) == ("constant", {"value": "inf"})
    assert (clip["inputs"], clip["outputs"]) == ([[0, 0], None, [1, 0]], ["f32[n, 2]"])
    assert leak["attributes"] == {"alpha": "0.1"}
    assert (y["kind"], y["node"], y["inputs"]) == ("output", "y", [[3, 0]])
    assert [name for name, _ in graph["operators"]["Clip"]["inputs"]] == ["input", "min", "max"]


def test_only_the_cause_fails_though_others_have_its_name():
    graph = describe("""g (float[2] a, float[3] b) => (float[?] y) {
        [same] fine = Neg(a)
        [same] sum = Add(fine, b)
        [same] y = Abs(sum)
    }""")
    states = [node.get("state") for node in graph["nodes"]]
    assert states == [None, None, None, "failed", "blocked", "blocked"]


def test_each_use_of_an_unknown_operator_fails_though_one_error_covers_them():
    graph = describe("""g (float[2] x) => (float[2] y) {
        a = Mystery(x)
        b = Mystery(x)
        y = Add(a, b)
    }""")
    assert [node.get("state") for node in graph["nodes"][1:4]] == ["failed", "failed", "blocked"]


def test_a_subgraph_refers_to_its_owner_and_to_outer_values():
    graph = describe("""g (bool c, float[2] x) => (float[2] y) {
        [choose] y = If<
            then_branch = a () => (float[2] p) { [fine] p = Abs(x) },
            else_branch = b () => (float[2] q) { [wrong] q = Not(x) }
        >(c)
    }""")
    nodes = {node["node"]: node for node in graph["nodes"]}
    assert graph["graphs"][nodes["wrong"]["graph"]] == {"name": "else_branch", "owner": 2}
    assert nodes["wrong"]["inputs"] == [[1, 0]]
    states = [nodes[name].get("state") for name in ("choose", "fine", "wrong")]
    assert states == ["failed", None, "failed"]


def test_the_alexnet_example_is_valid():
    text = (files("onnxkiln_service.ui") / "static/examples/alexnet.onnxtxt").read_bytes()
    *_, softmax, _ = describe(text)["nodes"]
    assert softmax["outputs"] == ["f32[batch, 1000]"]


def test_values_keep_their_names_and_each_call_holds_its_function():
    graph = describe("""g (int64 n, float[2] x, bool[2] b) => (float[2] y, float[2] z) {
        [loop] y = Loop<body = b (int64 i, bool go, float[2] sum) => (bool go, float[2] more) {
            [fine] more = Twice(sum)
        }>(n, , x)
        [wrong] z = Twice(b)
    }
    <domain: "", opset_import: ["" : 21]> Twice (a) => (c) { [add] c = Add(a, a) }""")
    body = [node for node in graph["nodes"] if node["path"] == ["loop", "body"]]
    assert [node["node"] for node in body] == ["i", "go", "sum", "fine", "go", "more"]
    assert body[3]["names"] == ["more"]
    adds = [(node["path"], node.get("state")) for node in graph["nodes"] if node["node"] == "add"]
    assert adds == [(["loop", "body", "fine", "Twice"], None), (["wrong", "Twice"], "failed")]
