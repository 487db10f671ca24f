"""A dump written as ONNX computes, in ONNX Runtime, what the model did."""

import numpy as np
import onnx
import onnxruntime
import pytest

from onnxkiln import frontend, ir

MODEL = """<ir_version: 10, opset_import: ["" : 21, "mine" : 1], metadata_props: ["a" : "b"]>
g (float[n, 2] x, bool c) => (float[n, 2] y, float[n, 2] again, float[n, 2] x, string[1] s)
    <int64 three = {3}, float top = {2.5}, string[1] s = {"é"}> {
  t = mine.Leaky(x)
  u = Clip(t, , top)
  y = Loop<body = b (int64 i, bool go, float[n, 2] v) => (bool go, float[n, 2] w) {
    w = If<
      then_branch = p () => (float[n, 2] sum) { sum = Add(v, t) },
      else_branch = q () => (float[n, 2] less) { less = mine.Leaky<slope = 2.0>(v) }
    >(c)
  }>(three, , u)
  again = Identity(y)
}
<domain: "mine", opset_import: ["" : 21]>
Leaky <slope: float = 0.25> (x) => (y) { y = LeakyRelu<alpha: float = @slope>(x) }"""


def run(model, c):
    inputs = {"x": np.float32([[-4, 1], [3, -0.5]]), "c": np.array(c)}
    return onnxruntime.InferenceSession(model.SerializeToString()).run(None, inputs)


@pytest.mark.parametrize("c", [False, True])
def test_subgraphs_functions_and_facts_survive(c):
    model = onnx.parser.parse_model(MODEL)
    dump = ir.print_module(frontend.elaborate(frontend.read_model(model)).inferred)
    exported = frontend.export_model(frontend.read_model(dump.replace("2.0 : f32", "2.0").encode()))
    onnx.checker.check_model(exported, full_check=True)
    for ours, theirs in zip(run(exported, c), run(model, c), strict=True):
        np.testing.assert_array_equal(ours, theirs)
    assert exported.graph.input == model.graph.input
    assert exported.metadata_props == model.metadata_props


def test_a_dump_takes_a_changed_library_and_else_keeps_its_own_copy():
    model, library = MODEL.split('<domain: "mine"')
    library = f'<domain: "mine"{library}'

    def read(text, library):
        module = frontend.read_model(text.encode(), functions=[library.encode()])
        return ir.print_module(module)

    edited = read(model, library).replace("onnx.LeakyRelu", "onnx.Elu")
    assert "onnx.Elu" in read(edited, f"# moved down\n{library}")
    changed = read(edited, library.replace("LeakyRelu", "Celu"))
    assert "onnx.Celu" in changed and "onnx.Elu" not in changed


def test_a_classifier_still_gives_maps():
    text = """<ir_version: 10, opset_import: ["" : 21, "ai.onnx.ml" : 3]>
    g (float[n, 2] x) => (seq(map(string, float)) y) {
      y = ai.onnx.ml.ZipMap<classlabels_strings = ["no", "yes"]>(x)
    }"""
    exported = frontend.export_model(
        frontend.elaborate(frontend.read_model(text.encode())).inferred
    )
    session = onnxruntime.InferenceSession(exported.SerializeToString())
    assert session.run(None, {"x": np.float32([[1, 2]])}) == [[{"no": 1, "yes": 2}]]
