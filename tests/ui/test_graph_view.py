"""The graph and the texts beside it, in a browser against a real server."""

import re
from itertools import pairwise

import onnx
import pytest
from playwright.sync_api import expect

from support.page import (
    BRANCHES,
    HEADER,
    SMALL,
    binary,
    button,
    choose,
    expect_status,
    marked,
    node,
    open_tab,
    paste,
)
from support.server import wait_until


def test_an_error_is_traced_and_cured_with_one_click(page):
    button(page, "Concat mismatch").click()
    expect(page.locator(".problem")).to_contain_text("26 and 27")
    page.reload()
    expect(page.locator(".node.failed.selected")).to_contain_text("join_skip")
    expect(page.locator(".node.blocked .title")).to_have_text(["Relu", "Sigmoid", "mask"])
    lit = ["image", "Constant", "MaxPool", "Resize"]
    expect(page.locator(".node.traced .title")).to_have_text(lit)
    expect(page.locator(".edge.traced", has_text="[batch, 3, 32, 26]")).to_have_count(1)
    expect(page.get_by_label("Stage", exact=True)).to_have_value("inferred")
    expect(marked(page, "error")).to_contain_text('"onnx.Concat"')
    page.get_by_label("Stage", exact=True).select_option("source")
    expect(marked(page, "error")).to_contain_text("Concat<axis = 1>")
    page.locator(".inspector dd button").first.click()
    expect(page.locator(".node.traced .title")).to_have_text(lit)

    button(page, "comes from Resize").click()
    page.reload()
    expect(page.locator(".inspector h2")).to_have_text("Resize")
    expect(marked(page).last).to_contain_text("Resize<")

    button(page, "Apply shape").click()
    expect_status(page, "succeeded")
    page.get_by_role("link", name="Jobs").click()
    expect(page.locator(".job-row .chip").nth(0)).to_have_text("succeeded")
    expect(page.locator(".job-row").nth(1)).to_contain_text("26 and 27")


def test_an_error_in_a_branch_opens_that_subgraph(page):
    choose(page, {"model.onnx": binary(BRANCHES)})
    expect(page.locator(".trail")).to_contain_text("else_branch")
    expect(page.locator(".node.outside.traced .title")).to_have_text(["x", "w"])
    expect(marked(page, "error")).to_contain_text('"onnx.MatMul"')
    button(page, "main graph").click()
    node(page, "choose").click()
    button(page, "Open then_branch").click()
    expect(page.locator(".trail")).to_contain_text("then_branch")
    page.reload()
    node(page, "keep").click()
    expect(marked(page)).to_contain_text('"onnx.Abs"')
    page.reload()
    expect(page.locator(".node.selected")).to_contain_text("keep")


def test_stages_mark_what_a_node_became_and_where_a_line_came_from(page):
    button(page, "Dynamic Reshape").click()
    open_tab(page, "Stages")
    left, right = (page.locator(".split .pane").nth(side) for side in (0, 1))
    left.locator(".line", has_text="onnx.Softmax").click()
    expect(marked(left).locator(".token-function")).to_have_text('"onnx.Softmax"')
    for stage in ("tensor", "fused", "loops", "llvm", "asm"):
        right.get_by_label("Stage", exact=True).select_option(stage)
        expect(marked(right.get_by_label(f"The {stage} text")).first).to_be_visible()
    right.get_by_label("Find in text").fill('"scores"')
    right.locator(".line.cursor", has_text="scores").click()
    expect(marked(left).filter(has_text="onnx.MatMul")).to_have_count(1)
    expect(marked(left).filter(has_text="onnx.Shape")).to_have_count(0)


def test_the_graph_is_searched_and_walked_from_the_keyboard(page):
    paste(page, SMALL)
    page.get_by_role("tab", name="Result").press("ArrowRight")
    page.get_by_label("Find a node").fill("y softm")
    page.keyboard.press("Enter")
    inspector = page.locator(".inspector")
    for shown in ("f32[n, 4]", "axis1", "Softmax, version 13", "normalized exponential"):
        expect(inspector).to_contain_text(shown)
    canvas = page.locator(".canvas")
    expect(page.locator(".node.selected")).to_contain_text("squash")
    page.keyboard.press("ArrowUp")
    expect(inspector.locator("h2")).to_have_text("Neg")
    expect(inspector).to_contain_text("Used by 1 nodeSoftmax squash")

    before = node(page, "flip").bounding_box()
    canvas.press("+")
    zoomed = node(page, "flip").bounding_box()
    assert zoomed["width"] > 1.2 * before["width"]
    canvas.hover(position={"x": 20, "y": 20})
    page.mouse.down()
    canvas.hover(position={"x": 70, "y": 20})
    page.mouse.up()
    assert node(page, "flip").bounding_box()["x"] == pytest.approx(zoomed["x"] + 50, abs=1)


def test_a_large_model_shows_a_neighbourhood_and_a_window_of_its_text(page):
    chain = "\n".join(f"[step{b}] v{b} = Neg(v{a})" for a, b in pairwise(range(3000)))
    text = f"{HEADER}g (float[3] v0, float[4] z) => (float[?] y) {{ {chain} y = Add(v2999, z) }}"
    choose(page, {"chain.onnx": binary(text)})
    expect(page.locator(".node.failed")).to_be_in_viewport()
    expect(marked(page, "error")).to_contain_text("onnx.Add")
    page.get_by_label("Find a node").fill("step1500")
    page.keyboard.press("Enter")
    expect(page.locator(".graph .count")).to_have_text("41 of 3,003 nodes")
    button(page, "Fit the graph").click()
    page.locator(".badge.more").first.click()
    expect(page.locator(".graph .count")).to_have_text("61 of 3,003 nodes")
    expect(marked(page)).to_contain_text('"step1500"')
    assert page.locator(".line").count() < 300
    page.locator(".lines").press("End")
    expect(page.locator(".line.cursor")).to_be_in_viewport()
    expect(page.locator(".line.cursor")).to_have_text("}")


def test_names_stay_text(page):
    name = '<img src=x> loc("é\\'
    model = onnx.parser.parse_model(SMALL.replace("axis = 1", "axis = 5"))
    model.graph.node[1].name = name
    choose(page, {"<b>m.onnx": model.SerializeToString()})
    expect(page.locator(".problem .place")).to_contain_text(name)
    page.locator(".line", has_text="onnx.Neg").click()
    expect(page.locator(".inspector .name")).to_have_text("flip")
    page.locator(".line", has_text="onnx.Softmax").click()
    expect(page.locator(".inspector .name")).to_have_text(name)
    expect(page.locator("main img, h1 b")).to_have_count(0)


def test_each_edge_is_drawn_with_its_whole_numbers(page):
    shape = "number_of_pictures, height_of_the_picture, width_of_the_picture"
    paste(
        page,
        f"""{HEADER}g (float[{shape}, 65] x) => (float[?] y) <int64[2] cut = {{32, 33}}> {{
        a, b = Split<axis = 3>(x, cut)
        y = Add(a, b)
    }}""",
    )
    for size in (32, 33):
        expect(page.locator(".edge text", has_text=re.compile(f"….*, {size}]"))).to_be_visible()
    expect(page.locator(".node.constant.traced")).to_contain_text("cut")


def test_nodes_in_functions_are_found_and_followed(page):
    text = f"""{HEADER}g (float[2] x) => (float[2] y) {{
        [outer] y = mine.Outer(x)
    }}
    <domain: "mine", opset_import: ["" : 21]> Inner (a) => (b) {{
        [deep] b = Not(a)
    }}
    <domain: "mine", opset_import: ["mine" : 1]> Outer (a) => (b) {{
        [nested] b = mine.Inner(a)
    }}"""
    paste(page, text)
    expect(page.locator(".node.failed.selected")).to_contain_text("deep")
    page.locator(".notes button", has_text="Inner").click()
    expect(marked(page)).to_contain_text('"nested"')
    page.get_by_label("Stage", exact=True).select_option("source")
    expect(marked(page)).to_contain_text("[nested]")

    choose(page, {"sound.onnx": binary(text.replace("Not", "Exp"))})
    expect_status(page, "succeeded")
    open_tab(page, "Graph")
    page.get_by_label("Find a node").fill("exp inner")
    page.keyboard.press("Enter")
    expect(page.locator(".trail")).to_contain_text("nested: Inner")
    page.locator(".line", has_text="onnx.Outer").click()
    page.get_by_label("Stage", exact=True).select_option("asm")
    expect(marked(page).filter(has_text='"deep"').first).to_be_visible()
    page.get_by_label("Stage", exact=True).select_option("inferred")
    page.get_by_label("Find in text").fill("OUTPUT_names")
    match = (
        "[...CSS.highlights.get('match')].map((it) => [`${it}`, it.getBoundingClientRect().right])"
    )
    found, right = wait_until(lambda: page.evaluate(match))[0]
    assert found == "output_names" and 0 < right < 1400


def test_after_fit_a_chosen_node_can_be_read_and_its_panel_starts_at_the_top(page):
    users = " ".join(f"[use{n}] u{n} = Neg(t)" for n in range(49))
    chain = " ".join(f"[step{b}] v{b} = Relu(v{a})" for a, b in pairwise(range(120)))
    ports = "(float[3] v0, float[4] z) => (float[?] y)"
    paste(page, f"{HEADER}g {ports} {{ [fan] t = Abs(z) {users} {chain} y = Add(v119, z) }}")

    def is_readable():
        selected = page.locator(".node.selected")
        expect(selected).to_be_in_viewport()
        return selected.bounding_box()["height"] > 20

    button(page, "Fit the graph").click()
    page.locator(".problem .summary").click()
    wait_until(is_readable)
    button(page, "Fit the graph").click()
    page.get_by_label("Find a node").fill("fan")
    page.get_by_role("option").filter(has_text="fan").click()
    wait_until(is_readable)
    inspector = page.locator(".inspector")
    button(page, "Show all 49").click()
    inspector.get_by_role("button", name="use48").click()
    expect(inspector.locator(".name")).to_have_text("use48")
    assert inspector.evaluate("it => it.scrollTop") == 0


def test_touching_a_search_result_does_not_choose_it_yet(page):
    paste(page, SMALL)
    open_tab(page, "Graph")
    page.get_by_label("Find a node").fill("flip")
    result = page.locator("#node-results").get_by_role("option").first
    result.dispatch_event("pointerdown", {"pointerType": "touch"})
    expect(result).to_be_visible()
    expect(page.locator(".node.selected")).to_have_count(0)


def test_a_pane_scrolls_back_after_a_search(page):
    paste(page, SMALL)
    open_tab(page, "Stages")
    pane = page.locator(".split .pane").first
    pane.locator(".line").first.wait_for()
    pane.get_by_label("Find in text").fill("output_names")
    wait_until(lambda: pane.locator(".lines").evaluate("it => it.scrollLeft"))
    pane.get_by_label("Find in text").fill("")
    assert pane.locator(".lines").evaluate("it => it.scrollLeft") == 0


def test_a_value_that_a_branch_takes_from_outside_stays_in_the_address(page):
    paste(page, BRANCHES)
    node(page, "w").click()
    expect(page).to_have_url(re.compile("nodes="))
    page.reload()
    expect(page.locator(".trail")).to_contain_text("else_branch")
    expect(page.locator(".node.outside.selected .title")).to_have_text("w")
