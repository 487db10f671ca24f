"""Each error is marked where it is, with the sizes that it speaks of."""

import re
from pathlib import Path

import numpy as np
import onnx
import pytest
from playwright.sync_api import expect

from support.page import (
    HEADER,
    button,
    choose,
    expect_status,
    marked,
    node,
    open_tab,
    paste,
    start_new_job,
)

EXPORTED = Path(__file__).parent / "data/torch_functions.onnxtxt"


def compile_with(page, model, **shapes):
    """With weights of these shapes, in place of any that it has by those names."""
    kept = [each for each in model.graph.initializer if each.name not in shapes]
    added = [onnx.numpy_helper.from_array(np.ones(s, "f"), name) for name, s in shapes.items()]
    model.graph.ClearField("initializer")
    model.graph.initializer.extend(kept + added)
    choose(page, {"net.onnx": model.SerializeToString()})


def parsed(graph):
    return onnx.parser.parse_model(HEADER + graph)


def operand_types(page):
    return page.locator(".inspector h3:text-is('Inputs') + dl code")


@pytest.mark.firefox
def test_an_error_in_an_exporters_function_marks_the_node_and_its_call(page):
    compile_with(page, onnx.parser.parse_model(EXPORTED.read_text()), **{"onnx::MatMul_14": [7, 4]})
    expect(page.locator(".problem")).to_have_count(1)
    expect(page.locator(".trail")).to_contain_text("/1/Block: Block")
    expect(page.locator(".node.failed.selected .subtitle")).to_have_text("MatMul_0")
    expect(operand_types(page)).to_have_text(["f32[5, 3]", "f32[7, 4]"])
    expect(page.locator(".edge text", has_text="[5, 3]")).to_be_visible()
    button(page, "main graph").click()
    expect(page.locator(".node.failed .subtitle")).to_have_text(["/1/Block"])

    node(page, "/0/Block").click()
    button(page, "Open Block").click()
    node(page, "MatMul_0").click()
    expect(operand_types(page)).to_have_text(["f32[5, 2]", "f32[2, 3]"])
    expect(page.locator(".node.failed")).to_have_count(0)


def test_a_narrow_layer_before_a_residual_connection_is_one_error(page):
    graph = """g (float[1, 3, 8, 8] x) => (float[] y) {
        a = Conv(x, narrow, bias)  b = Conv(a, w)  y = Add(a, b) }"""
    compile_with(page, parsed(graph), narrow=[20, 3, 1, 1], bias=[20], w=[24, 24, 1, 1])
    expect(page.locator(".problems h2")).to_have_text("1 error")
    expect(page.locator(".problem")).to_contain_text("weight 'narrow'")


def test_the_second_error_of_a_path_has_its_sizes_in_the_graph_and_the_text(page):
    graph = """g (float[2, 4] x) => (float[] y) {
        [one] a = MatMul(x, u)  r = Relu(a)  [two] b = MatMul(r, v)  [three] y = MatMul(b, w) }"""
    compile_with(page, parsed(graph), u=[3, 5], v=[6, 7], w=[8, 3])
    expect(page.locator(".problem")).to_have_count(3)
    page.locator(".problem .summary").nth(1).click()
    expect(page.locator(".node.failed.selected .subtitle")).to_have_text("two")
    expect(operand_types(page)).to_have_text(["f32[2, 5]", "f32[6, 7]"])
    expect(marked(page, "error")).to_contain_text("(tensor<2x5xf32>, tensor<6x7xf32>)")


@pytest.mark.parametrize("form", ["binary", "text"])
def test_of_namesakes_only_the_faulty_one_is_marked_and_chosen(page, form):
    graph = """g (float[2, 4] x, float[4, 5] u, float[5, 7] v, float[8, 3] w) => (float[] y) {
        [n] a = MatMul(x, u)
        [n] b = MatMul(a, v)
        [n] d = MatMul(b, w)
        [n] y = Relu(d) }"""
    compile_with(page, parsed(graph)) if form == "binary" else paste(page, HEADER + graph)
    expect(page.locator(".node.failed")).to_have_count(1)
    page.locator(".node.input").first.click()
    page.locator(".problem .summary").click()
    expect(page.locator(".node.failed.selected")).to_be_visible()
    expect(operand_types(page)).to_have_text(["f32[2, 7]", "f32[8, 3]"])
    expect(marked(page, "error")).to_have_text([re.compile("tensor<2x7xf32>, tensor<8x3xf32>")])
    page.locator(".line", has_text="tensor<2x5xf32>, tensor<5x7xf32>").click()
    expect(operand_types(page)).to_have_text(["f32[2, 5]", "f32[5, 7]"])
    expect(marked(page)).to_have_count(1)


def test_errors_in_namesakes_and_in_calls_of_one_name_each_go_to_their_own(page):
    graph = """g (float[2, 4] x) => (float[] y) {
        [n] a = MatMul(x, u)  [n] b = MatMul(a, v)  [n] c = mine.F(b, w)  [n] y = mine.F(c, z) }
    <domain: "mine", opset_import: ["" : 21]> F (a, w) => (b) {
        [m] t = Neg(a)  [m] b = MatMul(t, w) }"""
    compile_with(page, parsed(graph), u=[3, 5], v=[6, 7], w=[7, 9], z=[8, 3])
    for position, sizes in enumerate([("2, 4", "3, 5"), ("2, 5", "6, 7"), ("2, 9", "8, 3")]):
        page.locator(".problem .summary").nth(position).click()
        expect(operand_types(page)).to_have_text([f"f32[{each}]" for each in sizes])
        expect(marked(page, "error")).to_have_text([re.compile("onnx.MatMul")])


def test_the_sizes_come_before_the_exporters_paths(page):
    model = parsed("g (float[n, 12] x, float[8] pos) => (float[] y) { [add] y = Add(x, pos) }")
    trace = 'File "/repo/net.py", line 41, in forward\n    return self.block(x)\n'
    trace += '  File "/env/site-packages/zoo/blocks.py", line 7, in forward\n    return x + pos'
    model.graph.node[0].metadata_props.add(key="pkg.torch.onnx.stack_trace", value=trace)
    compile_with(page, model)
    expect(page.locator(".notes li").first).to_contain_text("f32[n, 12]")
    expect(page.locator(".notes li").last).to_contain_text("net.py:41")
    expect(page.locator(".inspector")).to_contain_text(re.compile(r"f32\[8\].*blocks.py:7", re.S))


def test_a_function_that_is_defined_twice_is_an_error(page):
    function = '<domain: "mine", opset_import: ["" : 21]> A (a) => (b) { b = Neg(a) }\n'
    graph = "g (float[2] x) => (float[2] y) { y = mine.A(x) }\n"
    paste(page, HEADER + graph + function + function.replace("Neg", "Abs"))
    expect(page.locator(".problem")).to_contain_text("'A' is defined twice")


def test_a_failed_verify_leads_to_the_first_node_that_differs(page):
    # Only the approximation of Erf is not exact. The nodes share a name.
    body = "[n] a = Neg(x) [n] b = Erf(a) [n] y = Abs(b)"
    paste(page, f"{HEADER}g (float[4000] x) => (float[4000] y) {{ {body} }}")
    button(page, "Sizes and target").click()
    page.get_by_label("Tolerance").fill("1e-12")
    start_new_job(page, button(page, "Compile again"))
    expect_status(page, "failed")
    expect(page.locator(".node.failed .title")).to_have_text(["Erf"])
    expect(page.locator(".node.selected .title")).to_have_text(["Erf"])
    expect(page.locator(".verdict")).to_contain_text(re.compile(r"first node to differ.*b\[\d+\]"))

    node(page, "x").click()
    open_tab(page, "Profile")
    page.locator(".reports").get_by_role("button", name="Erf n").click()
    expect(page.locator(".inspector h2")).to_have_text("Erf")
