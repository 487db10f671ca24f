"""The page, driven in Chromium as a user would, against a real server."""

import re
import subprocess
import sys
import zipfile
from itertools import pairwise

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from playwright.sync_api import expect

from support.programs import require_program
from support.server import Server, clean_environment

HEADER = '<ir_version: 10, opset_import: ["" : 21, "mine" : 1]>\n'
SMALL = f"""{HEADER}g (float[n, 4] x) => (float[n, 4] y) {{
  [flip] t = Neg(x)
  [squash] y = Softmax<axis = 1>(t)
}}"""
BRANCHES = f"""{HEADER}g (bool c, float[2, 11] x, float[13, 4] w) => (float[?, ?] y) {{
  [choose] y = If<
    then_branch = a () => (float[?, ?] p) {{ [keep] p = Abs(x) }},
    else_branch = b () => (float[?, ?] q) {{
      [product] q = MatMul(x, w)
    }}
  >(c)
}}"""


def binary(text):
    return onnx.parser.parse_model(text).SerializeToString()


def button(page, name):
    return page.get_by_role("button", name=name).first


def open_tab(page, name):
    page.get_by_role("tab", name=name).click()


def node(page, name):
    return page.locator(".node").filter(has=page.locator(f'title:text-is("{name}")'))


def marked(scope, kind="marked"):
    return scope.locator(f".line.{kind}:visible")


def expect_status(page, status):
    expect(page.locator(".title-bar .chip")).to_have_text(status)


def choose(page, files):
    page.locator("input[type=file]").first.set_input_files(
        [{"name": name, "mimeType": "", "buffer": content} for name, content in files.items()]
    )


def paste(page, text):
    page.get_by_label("Model text").fill(text)
    button(page, "Compile text").click()


def start_new_job(page, control):
    job = re.search(r"jobs/\w+", page.url)[0]
    control.click()
    expect(page).not_to_have_url(re.compile(job))
    expect(page).to_have_url(re.compile("jobs/"))


def download(page, name, folder):
    with page.expect_download() as started:
        button(page, name).click()
    path = folder / started.value.suggested_filename
    started.value.save_as(path)
    return path


def test_an_error_is_traced_and_cured_with_one_click(page):
    button(page, "Concat mismatch").click()
    expect(page.locator(".problem")).to_contain_text("26 and 27")
    page.reload()
    expect(page.locator(".node.failed.selected")).to_contain_text("join_skip")
    expect(page.locator(".node.blocked .title")).to_have_text(["Relu", "Sigmoid", "mask"])
    lit = ["image", "Relu", "MaxPool", "Tanh", "Resize"]
    expect(page.locator(".node.traced .title")).to_have_text(lit)
    expect(page.locator(".edge.traced", has_text="[batch, 3, 32, 26]")).to_have_count(1)
    expect(marked(page, "error")).to_contain_text("Concat<axis = 1>")
    page.get_by_label("Stage", exact=True).select_option("imported")
    expect(marked(page, "error")).to_contain_text('"onnx.Concat"')

    button(page, "comes from Resize").click()
    expect(page.locator(".inspector h2")).to_have_text("Resize")
    expect(marked(page).last).to_contain_text('"onnx.Resize"')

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
    node(page, "keep").click()
    expect(marked(page)).to_contain_text('"onnx.Abs"')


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
    page.get_by_label("Find a node").fill("softm")
    page.keyboard.press("Enter")
    inspector = page.locator(".inspector")
    for shown in ("f32[n, 4]", "axis1", "Softmax, version 13", "normalized exponential"):
        expect(inspector).to_contain_text(shown)
    canvas = page.locator(".canvas")
    expect(page.locator(".node.selected")).to_contain_text("squash")
    canvas.press("ArrowUp")
    expect(inspector.locator("h2")).to_have_text("Neg")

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


def test_text_is_mended_and_an_unknown_operator_defined_in_the_editor(page):
    paste(page, SMALL.replace("Neg(x)", "mine.Flip(x;"))
    expect(marked(page, "error")).to_contain_text("mine.Flip")
    page.locator(".pane").get_by_role("button", name="Edit").click()
    expect(page.get_by_text("Line 3, column 1")).to_be_visible()
    page.get_by_label("Model text").fill(SMALL.replace("Neg", "mine.Flip"))
    page.keyboard.press("Control+Enter")

    button(page, "Define it").click()
    library = page.get_by_label("Function library")
    expect(library).to_have_value(re.compile("Flip"))
    library.fill(library.input_value().replace("Identity", "Not"))
    start_new_job(page, button(page, "Compile"))
    expect(page.locator(".problem")).to_contain_text("Not")
    expect(page.locator(".node.failed")).to_contain_text("mine.Flip")
    expect(marked(page, "error")).to_contain_text("mine.Flip")

    open_tab(page, "Edit")
    library.fill(library.input_value().replace("Not", "Neg"))
    button(page, "Compile").click()
    expect_status(page, "succeeded")


def test_a_dump_is_edited_and_compiled(page):
    choose(page, {"model.onnx": binary(SMALL)})
    open_tab(page, "Edit")
    text = page.get_by_label("Model text")
    text.fill(text.input_value().replace("onnx.Neg", "onnx.Abs"))
    button(page, "Compile").click()
    expect(page.locator(".title-bar h1")).to_have_text("edited.mlir")
    expect_status(page, "succeeded")
    open_tab(page, "Graph")
    expect(node(page, "flip")).to_contain_text("Abs")


def test_sizes_and_target_change_without_an_upload(page):
    paste(page, SMALL)
    button(page, "Sizes and target").click()
    page.get_by_label("n", exact=True).fill("many")
    button(page, "Compile again").click()
    expect(page.get_by_role("alert")).to_contain_text("'many' is not a size")
    button(page, "Close").click()
    page.get_by_label("n", exact=True).fill("7")
    page.get_by_role("combobox", name="Target").select_option("aarch64")
    with page.expect_request(lambda request: "from=" in request.url) as sent:
        button(page, "Compile again").click()
    assert sent.value.post_data is None
    expect(page.locator(".facts")).to_contain_text("aarch64")
    expect(page.locator("table")).to_contain_text("f32[7, 4]")


def test_the_snippets_run_as_they_are(page, tmp_path):
    choose(page, {"it's small.onnx": binary(SMALL)})
    (tmp_path / "it's small.onnx").write_bytes(binary(SMALL))
    library = download(page, "it_s_small.so", tmp_path).read_bytes()
    with zipfile.ZipFile(download(page, "Bundle", tmp_path)) as bundle:
        bundle.extract("model.h", tmp_path)
    assert download(page, "Python wheel", tmp_path).match("it_s_small-0+h*-py3-none-*.whl")
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])

    def snippet(title):
        page.get_by_role("button", name=title, exact=True).click()
        button(page, "Copy").click()
        expect(button(page, "Copy")).not_to_have_attribute("aria-busy", "true")
        return page.evaluate("navigator.clipboard.readText()")

    def run(*command):
        return subprocess.check_output(command, cwd=tmp_path, env=clean_environment(), text=True)

    assert run(sys.executable, "-c", snippet("Python")) == "[(1, 4)]\n"
    (tmp_path / "main.c").write_text(snippet("C"))
    run(require_program("cc"), "main.c", "./it_s_small.so")
    assert run("./a.out") == "4 elements\n"
    require_program("curl")
    (tmp_path / "it_s_small.so").unlink()
    run("sh", "-ec", snippet("curl"))
    assert (tmp_path / "it_s_small.so").read_bytes() == library


def test_the_profile_leads_to_the_nodes(page):
    button(page, "Custom operator").click()
    open_tab(page, "Profile")
    button(page, "Verify and profile").click()
    expect(page.locator(".reports .chip")).to_have_text("matches")
    page.locator(".kernels button").filter(has=page.locator('[title*="mean"]')).first.click()
    expect(page.locator(".node.selected", has_text="ReduceMean")).to_be_visible()


def test_data_files_are_dropped_with_the_model_or_added_later(page, tmp_path):
    model = onnx.parser.parse_model(SMALL.replace("Neg(x)", "Add(x, w)"))
    model.graph.initializer.append(numpy_helper.from_array(np.ones(4, np.float32), "w"))
    external = {"save_as_external_data": True, "location": "w.bin", "size_threshold": 0}
    onnx.save(model, tmp_path / "m.onnx", **external)
    page.locator("input[type=file]").first.set_input_files(tmp_path / "m.onnx")
    with page.expect_file_chooser() as chooser:
        button(page, "Choose the data files").click()
    chooser.value.set_files(tmp_path / "w.bin")
    expect_status(page, "succeeded")

    page.get_by_role("link", name="Jobs").click()
    expect(page.locator(".drop-zone")).to_be_visible()
    files = [[name, list((tmp_path / name).read_bytes())] for name in ("w.bin", "m.onnx")]
    dragged = page.evaluate_handle(
        """files => {
            const transfer = new DataTransfer();
            for (const [name, bytes] of files)
                transfer.items.add(new File([Uint8Array.from(bytes)], name));
            return transfer;
        }""",
        files,
    )
    page.locator(".drop-zone").dispatch_event("drop", {"dataTransfer": dragged})
    expect_status(page, "succeeded")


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


def test_what_cannot_be_shown_says_why(page, server):
    choose(page, {"model.onnx": b"\x00\x01 not a model"})
    expect(page.locator(".problem.error")).to_be_visible()
    expect(page.get_by_text("There is no graph to draw")).to_be_visible()
    address = page.url
    page.once("dialog", lambda dialog: dialog.accept())
    button(page, "Delete").click()
    expect(page.locator(".drop-zone")).to_be_visible()
    page.goto(address)
    expect(page.get_by_text("Job not found")).to_be_visible()

    page.route("**/v1/jobs?*", lambda route: route.abort(), times=1)
    page.get_by_role("link", name="See the recent jobs").click()
    expect(page.get_by_role("alert")).to_contain_text("cannot be reached")
    server.submit(SMALL, emit="imported")
    button(page, "Try again").click()
    expect(page.locator(".job-row").first).to_be_visible()


def test_it_fits_a_narrow_window_and_keeps_its_theme(page):
    def background():
        return page.evaluate("getComputedStyle(document.body).backgroundColor")

    light = background()
    button(page, "Dark theme").click()
    page.set_viewport_size({"width": 360, "height": 700})
    page.reload()
    button(page, "Light theme").wait_for()
    assert background() != light
    paste(page, SMALL)
    for name in ("Result", "Graph", "Stages", "Profile", "Edit"):
        open_tab(page, name)
        expect(page.locator(".spinner:visible")).to_have_count(0)
        for part in ("body", "main"):
            assert page.locator(part).evaluate("part => part.scrollWidth") <= 360, name


def test_a_token_is_asked_for(page, tmp_path):
    token = "a-token-for-this-test"
    with Server(tmp_path / "data", tokens=token) as guarded:
        page.goto(guarded.url)
        for attempt in ("wrong", token):
            page.get_by_label("API token").fill(attempt)
            page.keyboard.press("Enter")
            shown = "No jobs yet" if attempt == token else "refused that token"
            expect(page.get_by_text(shown)).to_be_visible()
        page.reload()
        paste(page, BRANCHES)
        expect(page.locator(".node.failed")).to_be_visible()
        expect(page.locator(".token-function").first).to_be_visible()


def test_a_running_job_shows_its_stage_and_is_cancelled(page):
    # Each layer has a size of its own, so that this is thousands of kernels: minutes of work.
    layers = "\n".join(
        f"c{b} = Concat<axis = 0>(v{a}, v0) v{b} = Softmax(c{b})" for a, b in pairwise(range(4000))
    )
    choose(page, {"slow.onnx": binary(f"{HEADER}g (float[1] v0) => (float[?] v3999) {{{layers}}}")})
    expect(page.locator(".steps .done").first).to_have_text("imported")
    page.locator("main").get_by_role("button", name="Cancel").click()
    expect_status(page, "cancelled")
