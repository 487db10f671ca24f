"""Faults as exported models have them: far from their cause, several at once, in named sizes."""

import json

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import onnxkiln
from onnxkiln import ir
from onnxkiln.diagnostics import Report, from_json, render, to_json
from onnxkiln.diagnostics.model import Source
from onnxkiln.diagnostics.wording import failure_prefix, profile_label
from onnxkiln.frontend.explain.size_origins import SizeOrigins
from onnxkiln.prims.evaluate import CheckFailed
from support.elaboration import elaborate, errors, only_error, run, text_model, wording


def model(graph, **weights):
    proto = onnx.parser.parse_model(text_model(graph))
    for name, shape in weights.items():
        proto.graph.initializer.append(numpy_helper.from_array(np.ones(shape, "f"), name))
    return proto


def warnings(graph, **options):
    return [d for d in elaborate(graph, **options).diagnostics if d.severity == "warning"]


TORCH = "/env/lib/site-packages/torch/nn/modules/linear.py"
PACKAGE = "/env/lib/site-packages/zoo/blocks.py"
TRACEBACK = f"""File "/home/me/repo/src/net.py", line 41, in forward
    return self.block(x)
  File "{PACKAGE}", line 7, in forward
    return self.fc(x) + pos
  File "{TORCH}", line 134, in forward
    return F.linear(input, self.weight, self.bias)"""
OWN = Source("/home/me/repo/src/net.py", 41, "return self.block(x)")
SOURCE = Source(PACKAGE, 7, "return self.fc(x) + pos", "block.fc", OWN)


def exported(size=8):
    proto = model(
        f"g (float[N,12] x, float[{size}] pos) => (float[] y) {{ [add] y = Add (x, pos) }}"
    )
    for key, value in ("stack_trace", TRACEBACK), ("name_scopes", "['', 'block.fc', 'add']"):
        proto.graph.node[0].metadata_props.add(key=f"pkg.torch.onnx.{key}", value=value)
    return proto


def test_every_format_leads_to_the_users_own_line(tmp_path):
    error = only_error(exported())
    assert error.location.source == from_json(to_json(error)).location.source == SOURCE
    (tmp_path / "src").mkdir()
    (tmp_path / "src/net.py").touch()
    reports = [Report("m.onnx", [error], checkout=tmp_path)]
    text = render(reports, "text")
    assert f"--> {PACKAGE}:7" in text and "7 | return self.fc(x) + pos" in text
    assert "in module block.fc" in text and "net.py:41" in text and "Add (x, pos)" in text
    assert TORCH not in text and "!kiln" not in text
    assert render(reports, "github").startswith("::error file=src/net.py,line=41,")
    (sarif,) = json.loads(render(reports, "sarif"))["runs"]
    place = sarif["results"][0]["locations"][0]["physicalLocation"]
    assert (place["artifactLocation"]["uri"], place["region"]["startLine"]) == ("src/net.py", 41)
    assert {"fullDescription", "help"} <= sarif["tool"]["driver"]["rules"][0].keys()


@pytest.mark.parametrize(
    ("doc_string", "source"),
    [
        (f"{TORCH}(134): forward\n/a/net.py(4): forward\n", Source("/a/net.py", 4, None, "l")),
        (
            '  File "n.py", line 4\n  def f(x):\n    x + 1\n    ~~~ <--- HERE\n',
            Source("n.py", 4, "x + 1", "l"),
        ),
        ("adds the bias (3): see the paper", None),
    ],
)
def test_the_older_exporters_doc_strings(doc_string, source):
    proto = model('g (float[2] x, float[3] b) => (float[] y) { ["/l/Add"] y = Add (x, b) }')
    proto.graph.node[0].doc_string = doc_string
    assert only_error(proto).location.source == source


@pytest.mark.parametrize("stage", ["imported", "inferred", "tensor", "fused"])
def test_dumps_keep_the_source(stage, tmp_path):
    onnxkiln.compile(exported(12), emit=stage).save(path := tmp_path / "dump.mlir")
    module = onnxkiln.frontend.read_model(path)
    places = [each for op in module.entries[0].body.walk() for each in op.loc.leaves()]
    (place, *_) = added = [each for each in places if each.node == "add"]
    assert {each.source for each in added} == {SOURCE}
    assert ir.print_module(module) == path.read_text()
    assert failure_prefix(place).startswith(f"Add 'add' ({PACKAGE}:7, in module block.fc: ")
    assert profile_label("map", place).split("\n\t")[0] == "map\nadd"


HEADS = """g (float[batch,seq,384] x) => (float[] y)
    <int64[1] zero = {0}, int64[1] two = {2}, int64 size = {33}, int64[1] heads = {%d}> {
    all = Shape (x)  lead = Slice (all, zero, two)  last = Unsqueeze (size, zero)
    shape = Concat <axis = 0> (lead, heads, last)
    [q] a = Reshape (x, shape)  [k] b = Reshape (x, shape)  [v] c = Reshape (x, shape)
    y = Sum (a, b, c) }"""


def test_a_reshape_that_no_input_passes_names_its_constant_once():
    error = only_error(model(HEADS % 12))
    assert error.location.node == "q" and "only an empty input" in error.message
    assert "33 comes from Constant 'size'" in wording(error)
    assert "2 other nodes: 'k', 'v'" in wording(error)


def test_a_size_is_traced_to_the_constant_of_an_earlier_reshape():
    graph = """g (float[2,64] x) => (float[] y) <int64[3] split = {2,-1,16}> {
        h = Reshape (x, split)  r = Relu (h)  y = MatMul (r, w) }"""
    assert "comes from Constant 'split'" in wording(only_error(model(graph, w=[32, 4])))


def test_a_type_is_traced_to_its_cast():
    graph = """g (float16[4] x, bool[4] mask) => (float[] y) {
        [widen] m = Cast <to = 1> (mask)  n = Neg (m)  y = Mul (x, n) }"""
    text = wording(only_error(model(graph)))
    assert "f32 comes from Cast 'widen'" in text and "f16 is the type of input 'x'" in text


CNN = """g (float[%s] x) => (float[] y) {
    [a] p = Conv (x, u)  r = Relu (p)  [b] q = Conv (r, v)  [c] s = Conv (q, w)
    f = Flatten (s)  [d] y = MatMul (f, m) }"""
RIGHT = {"u": [8, 3, 1, 1], "v": [8, 8, 1, 1], "w": [8, 8, 1, 1], "m": [8 * 36, 2]}


def test_every_broken_weight_is_found():
    broken = {"u": [8, 4, 1, 1], "v": [8, 9, 1, 1], "w": [8, 9, 1, 1], "m": [77, 2]}
    found = errors(model(CNN % "1,3,6,6", **broken))
    assert [each.location.node for each in found] == ["a", "b", "c", "d"]


def test_a_transposed_weight_is_one_error_and_two_wrong_ones_are_two():
    graph = "g (float[1,8] x) => (float[] y) { h = MatMul (x, v)  y = MatMul (h, w) }"
    assert len(errors(model(graph, v=[4, 8], w=[4, 2]))) == 1
    assert len(errors(model(graph, v=[9, 8], w=[9, 8]))) == 2


def test_channels_last_is_told_as_such():
    error = only_error(model(CNN % "1,6,6,3", **RIGHT))
    assert "wrong order" in error.help and error.options == (("shape", "x:1,3,6,6"),)
    error = only_error(model(CNN % "N,3,6,6", **RIGHT), shape={"x": [1, 6, 6, 3]})
    assert "wrong order" in error.help


def test_the_cure_for_patches_is_a_whole_number_of_them():
    graph = """g (float[1,3,%s] x) => (float[] y) <int64[2] flat = {1,-1}> {
        p = Conv <strides = [14,14]> (x, w)  f = Reshape (p, flat)  y = Add (f, pos) }"""
    weights = {"w": [1, 3, 14, 14], "pos": [256]}
    assert only_error(model(graph % "256,256", **weights)).options == (("shape", "x:1,3,224,224"),)
    named = model(graph % "H,W", **weights)
    named.graph.value_info.append(onnx.helper.make_tensor_value_info("p", 1, [1, 1, 16, 16]))
    error = only_error(named, dim={"H": 256, "W": 256})
    assert error.options == (("dim", "H=224"), ("dim", "W=224"))


def test_a_slope_on_the_wrong_axis_is_no_reason_to_resize():
    error = only_error(model("g (float[1,8,6,6] x) => (float[] y) { y = PRelu (x, s) }", s=[8]))
    assert "[8, 1, 1]" in error.help and not error.options


def test_operators_are_spoken_of_in_their_own_terms():
    graph = "g (int8[7,5] x) => (float[] y) { y = DequantizeLinear (x, s) }"
    error = only_error(model(graph, s=[7]))
    assert "`axis` is 1" in error.message and "`axis` set to 0" in error.help
    graph = "g (float[1,6,4,4] x) => (float[] y) { y = Conv <group = 2> (x, w) }"
    assert "group = 2" in wording(only_error(model(graph, w=[4, 2, 1, 1])))
    graph = "g (float[2] x) => (float[] y) { a = Nope (x)  y = Concat (a, x) }"
    assert "poison" not in wording(errors(model(graph))[1])
    graph = "g (float[2] x) => (float[] y) { y = com.microsoft.nchwc.Conv (x) }"
    assert "ORT_ENABLE_EXTENDED" in only_error(model(graph)).help


def test_a_size_that_tracing_baked_in_is_a_warning():
    graph = """g (float[batch,seq,8] x) => (float[] y) <int64[1] two = {2}> {
        rest = Shape <start = 1> (x)  s = Concat <axis = 0> (two, rest)  y = Reshape (x, s) }"""
    (warning,) = warnings(model(graph))
    assert warning.message == "`batch` can only be 2, because of this Reshape"


def test_sizes_pinned_twice_over_are_an_error_but_an_empty_cache_is_none():
    graph = "g (float[1,K] x) => (float[] y, float[] z) { y = MatMul (x, v)  z = MatMul (x, w) }"
    assert "needs `K` to be 3" in only_error(model(graph, v=[3, 1], w=[4, 1])).message
    graph = """g (float[past] cache, float[seq] x) => (float[] y) {
        all = Concat <axis = 0> (cache, x)  y = MatMul (all, x) }"""
    assert [each.message[:20] for each in warnings(model(graph))] == ["`past` can only be 0"]


def test_a_branch_that_misfits_the_given_sizes_refuses_at_run_time():
    graph = """g (bool wide, float[1,K] x) => (float[] y) { y = If (wide) <
        then_branch = a () => (float[] p) { [big] p = MatMul (x, v) },
        else_branch = b () => (float[] q) { q = MatMul (x, w) }> }"""
    proto = model(graph, v=[8, 1], w=[4, 1])
    (warning,) = warnings(proto, dim={"K": 4})
    assert (warning.code, warning.location.node) == ("branch-misfit", "big")
    dump = ir.print_module(elaborate(proto, dim={"K": 4}).inferred)
    for source, options in (proto, {"dim": {"K": 4}}), (dump, {}):
        assert run(source, False, [[1, 2, 3, 4]], **options)[0].tolist() == [[10]]
        with pytest.raises(CheckFailed, match="then_branch does not fit"):
            run(source, True, [[1, 2, 3, 4]], **options)
    assert errors(proto, dim={"K": 5})


def test_names_are_cleaned_and_string_data_keeps_its_bytes():
    proto = model("g () => (string[1] y) { [NAME] y = Identity (s) }")
    proto.graph.initializer.add(name="s", data_type=8, dims=[1], string_data=[b"a\xff"])
    content = proto.SerializeToString().replace(b"NAME", b"NAM\xff")
    assert run(content)[0][0].encode(errors="surrogateescape") == b"a\xff"
    dump = ir.print_module(elaborate(content).inferred).replace("NAM\\5Cxff", "NAM\\FF")
    assert elaborate(dump).inferred.entries[0].body.ops[1].loc.node == "NAM\\xff"


def test_a_narrow_layer_before_a_residual_connection_is_one_error():
    graph = """g (float[1, 3, 8, 8] x) => (float[] y) {
        a = Conv(x, narrow, bias)  b = Conv(a, w)  y = Add(a, b) }"""
    error = only_error(model(graph, narrow=[20, 3, 1, 1], bias=[20], w=[24, 24, 1, 1]))
    assert "weight 'narrow'" in wording(error) and "1 other node" in wording(error)


def test_only_the_first_users_of_a_wrong_weight_are_traced(monkeypatch):
    traced, explain = [], SizeOrigins.explain
    monkeypatch.setattr(SizeOrigins, "explain", lambda *a: traced.append(1) or explain(*a))
    nodes = (f"y{i + 1} = Relu(y{i})  z{i} = Add(y{i + 1}, w)" for i in range(200))
    graph = f"g (float[N, 4] y0) => (float[] y200) {{ {' '.join(nodes)} }}"
    assert "199 other nodes" in wording(only_error(model(graph, w=[3])))
    assert len(traced) < 50


def test_the_sizes_come_before_the_paths():
    first, *_, last = only_error(exported()).notes
    assert first.message.startswith("operand types") and "net.py:41" in last.message
